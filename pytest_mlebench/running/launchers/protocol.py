"""What a launcher does, and how one is found: in the entry points `pytest_mlebench.launchers`."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import entry_points
from pathlib import Path
from typing import NamedTuple, TypeVar

from pytest_mlebench.attempts.hardware.host import Host
from pytest_mlebench.records.job import Job
from pytest_mlebench.records.run import Conditions
from pytest_mlebench.running.remote.survey import Machine
from pytest_mlebench.running.remote.variables import travelling_variables
from pytest_mlebench.support.errors import MleBenchError, unknown

T = TypeVar("T")

_DEFAULT_MAX_JOBS = 500


class GpuNode(NamedTuple):
    host: Host  # What its attempts may divide among them.
    gpus: int


class Launcher:
    """Runs `self.command(job)` on some machine. A subclass writes `start`, `is_running` and `end`.

    The command finds its job in the store, and its machine's GPUs by itself. `job.name` is the
    same for every try of an attempt, in this pytest or a later one, and differs from all others.
    `job.setup.conditions` says how many CPUs and GPUs and how much memory the attempt needs.
    """

    is_remote = True  # Whether attempts run on other machines than pytest's.
    # Whether those see pytest's files at the same paths. If not, they need only this package and
    # the store: the agent and the data travel through that, and keys through `variables`.
    shares_disk = True
    notices: Sequence[str] = ()  # For the user, once the run has been checked.
    max_jobs: int | None = None  # How many its own queue takes. With None, each worker runs one.

    def __init__(self, settings: Mapping[str, str]) -> None:
        """`settings` are the KEY=VALUE pairs of `--mle-launcher`."""
        if settings:
            raise MleBenchError(f"this launcher has no setting {min(settings)}.")

    def start(self, job: Job) -> None:
        """Start the command, or queue it. Raise MleBenchError or OSError if that fails."""
        raise NotImplementedError

    def is_running(self, job: Job) -> bool:
        """True from `start` until the command has ended, whichever pytest started it."""
        raise NotImplementedError

    def end(self, jobs: Sequence[Job], *, patience_sec: float) -> None:
        """End these commands by force, unless they end by themselves in time."""
        raise NotImplementedError

    def command(self, job: Job) -> list[str]:
        # -P keeps the working folder, which may be an agent's, off the import path.
        module = [sys.executable, "-P", "-m", "pytest_mlebench.running.supervise"]
        return [*module, job.store, job.attempt, job.token]

    def variables(self, job: Job) -> dict[str, str]:
        """What the command needs of pytest's environment. These are secrets: store or log none."""
        return travelling_variables(job)

    def store(self, run_dir: Path) -> str:
        """With no shared disk, the folder or URL that serves a run which is in no bucket."""
        return str(run_dir / ".store")

    def machines(self, survey: Callable[[], Machine], *, with_gpus: bool) -> list[Machine]:
        """With no shared disk, call `survey` on the machines that may run attempts.

        It can be pickled, but holds the bucket's credentials, so store it nowhere. By default
        pytest's own machine is taken to be like them.
        """
        return [survey()]

    def has_gpus(self) -> bool:
        """Whether the other machines have GPUs."""
        return False

    def gpu_nodes(self) -> list[GpuNode]:
        """With a shared disk, the kinds of machine that may run an attempt with a GPU.

        An attempt gets an even share of the poorest. With none, it gets what the cluster gives it.
        """
        return []

    def check(self, conditions: Conditions, time_limit_sec: float) -> None:
        """Raise MleBenchError if the longest attempt could not be started."""

    def has_room(self) -> bool:
        """Whether `start` may be called now."""
        return True


def load_launcher(name: str, settings: Mapping[str, str]) -> Launcher:
    known = entry_points(group="pytest_mlebench.launchers")
    if name not in known.names:
        raise unknown("launcher", name, known.names)
    launcher = known[name].load()(settings)
    if not isinstance(launcher, Launcher):
        raise MleBenchError(f"the launcher {name} must be a subclass of pytest_mlebench.Launcher.")
    return launcher


def parse_max_jobs(text: str | None) -> int:
    if text is None:
        return _DEFAULT_MAX_JOBS
    if not text.isdecimal() or not int(text):
        raise MleBenchError(f"max-jobs must be a positive number, not {text!r}.")
    return int(text)


def await_end(jobs: Sequence[T], is_running: Callable[[T], bool], wait_sec: float) -> list[T]:
    """Wait for these to end, and return those that still run after `wait_sec`."""
    deadline = time.monotonic() + wait_sec
    running = [job for job in jobs if is_running(job)]
    while running and time.monotonic() < deadline:
        time.sleep(0.02)
        running = [job for job in running if is_running(job)]
    return running
