"""Run supervisors as Slurm jobs, through submitit."""

import contextlib
import math
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_mlebench.attempts.deadlines import Deadlines
from pytest_mlebench.attempts.hardware.host import Host
from pytest_mlebench.attempts.state import AttemptState
from pytest_mlebench.records.job import Job
from pytest_mlebench.records.run import Conditions
from pytest_mlebench.running.launchers.protocol import GpuNode, Launcher, await_end, parse_max_jobs
from pytest_mlebench.running.launchers.slurm_job import NFS_DELAY_SEC, bad_nodes_file, refresh
from pytest_mlebench.support.errors import MleBenchError, missing_extra
from pytest_mlebench.support.files import is_locked
from pytest_mlebench.support.units import parse_duration

_SETTINGS_OF_OURS = {"job-name", "output", "error", "array", "requeue", "wrap", "export"}
_GPU_SETTINGS = {"gres", "gpus", "gpus-per-node", "gpus-per-task"}
_SHARE_SETTINGS = {"cpus-per-task", "cpus-per-gpu", "mem", "mem-per-cpu", "mem-per-gpu"}
_SHARE_SETTINGS |= {"exclusive"}
_SHARE_VARIABLES = ("SBATCH_MEM_PER_", "SBATCH_CPUS_PER_GPU", "SBATCH_EXCLUSIVE")
_SUPERVISOR_MIB = 512
_SBATCH_BACKOFF_SEC = 20

_Parameters = dict[str, str | bool]  # These are sbatch's long options.


class _Listed(NamedTuple):
    job_id: str = ""  # Empty until a listing has shown the job.
    cluster: tuple[str, ...] = ()  # The flags that reach it, since ids repeat across clusters.


class SlurmLauncher(Launcher):
    """Jobs are found by name, so one that was submitted as pytest died is not submitted again.

    It owns the last listing of the queue. An attempt counts as running while it is listed, while
    its supervisor holds its lock, and then for as long as its result may be on its way.

    `settings` are sbatch's long options, with `max-jobs` and `result-wait`; see docs/hardware.md.
    """

    def __init__(self, settings: Mapping[str, str]) -> None:
        self._settings = {key.replace("_", "-").lstrip("-"): v for key, v in settings.items()}
        self.max_jobs = parse_max_jobs(self._settings.pop("max-jobs", None))
        result_wait = self._settings.pop("result-wait", None) or str(NFS_DELAY_SEC)
        self._result_wait_sec = parse_duration(result_wait)
        taken = _SETTINGS_OF_OURS & self._settings.keys()
        if taken:
            raise MleBenchError(f"{min(taken)} is set by the plugin. Leave it out.")
        if any("\n" in key + value for key, value in self._settings.items()):
            raise MleBenchError("write the settings on one line, with commas between.")
        self._clusters = _cluster_flags(self._settings)
        self._lock = threading.RLock()
        self._began = time.monotonic()
        self._jobs: dict[str, _Listed] | None = None  # by name
        self._missed_since: dict[str, float] = {}
        self._next_listing = self._next_submission = 0.0

    def has_gpus(self) -> bool:
        flags = ["-o", "%G"]
        if self._settings.get("partition"):
            flags += ["-p", self._settings["partition"]]
        return any("gpu" in words[0] for _, words in self._rows("sinfo", *flags))

    def gpu_nodes(self) -> list[GpuNode]:
        """There are none if the user has told Slurm what a job gets, since ours could conflict."""
        is_in_variables = any(name.startswith(_SHARE_VARIABLES) for name in os.environ)
        if is_in_variables or _SHARE_SETTINGS & self._settings.keys():
            return []
        nodes = []
        for cpus, memory_mib, resources in self._partition_rows("%c %m %G"):
            gpus = _count_gpus(resources)
            attempts_mib = int(memory_mib) - gpus * _SUPERVISOR_MIB
            if gpus and attempts_mib > 0:  # A node whose memory Slurm was not told has 1 MiB.
                nodes.append(GpuNode(Host(int(cpus), attempts_mib << 20), gpus))
        return nodes

    def check(self, conditions: Conditions, time_limit_sec: float) -> None:
        """Whether Slurm would take the longest job."""
        if conditions.gpu_memory_bytes:
            raise MleBenchError(
                "--mle-gpu-memory cannot be used under Slurm, which gives a job whole GPUs. "
                "Leave it out."
            )
        try:
            import submitit  # noqa: F401
        except ImportError:
            raise missing_extra("--mle-slurm", "slurm") from None
        parameters = self.parameters(conditions, time_limit_sec)
        _try_submission(parameters)
        # That passes a job that is too long for its partition, and the job then queues for ever.
        if not {"time", "qos"} & self._settings.keys():
            limits = (_minutes(row[0]) for row in self._partition_rows("%l"))
            longest = max(limits, default=math.inf)
            if int(parameters["time"]) > longest:
                raise MleBenchError(
                    f"a job needs {parameters['time']} minutes, and the partition allows "
                    f"{longest:g}. Lower --mle-time-limit, or name another partition or a qos."
                )

    def _partition_rows(self, fields: str) -> list[list[str]]:
        """Ask about the named partitions, or else the default, which sinfo marks with a star."""
        named = self._settings.get("partition") or os.environ.get("SBATCH_PARTITION")
        listed = self._rows("sinfo", "--all", "--exact", "-o", f"%P {fields}")
        rows = [row for _, row in listed if len(row) == 1 + len(fields.split())]
        if named:
            return [row[1:] for row in rows if row[0].rstrip("*") in named.split(",")]
        return [row[1:] for row in rows if row[0].endswith("*")]

    def parameters(self, conditions: Conditions, time_limit_sec: float) -> _Parameters:
        # No requeue: a retry is ours to make, and to record.
        ours: _Parameters = {"nodes": "1", "no-requeue": True, "export": "ALL"}
        ours["time"] = str(math.ceil(Deadlines(time_limit_sec).batch_job_sec / 60))
        if conditions.gpus_per_attempt and not _GPU_SETTINGS & self._settings.keys():
            ours["gres"] = f"gpu:{conditions.gpus_per_attempt}"
        if conditions.cpus:
            ours["cpus-per-task"] = str(math.ceil(conditions.cpus))
        if conditions.memory_bytes:
            # The supervisor grades in the same job, and must outlive an agent at its limit.
            ours["mem"] = f"{math.ceil(conditions.memory_bytes * 1.1 / 2**20) + _SUPERVISOR_MIB}M"
        return ours | {key: value in ("", "true") or value for key, value in self._settings.items()}

    def has_room(self) -> bool:
        return time.monotonic() >= self._next_submission

    def start(self, job: Job) -> None:
        import submitit

        state = AttemptState.of(job)
        limit_sec = job.planned.time_limit_sec
        deadlines = Deadlines(limit_sec)
        spare_sec = deadlines.batch_job_sec - limit_sec
        spare_sec -= deadlines.allowance_sec + deadlines.wind_down_sec
        if "time" in self._settings:
            spare_sec = math.inf
        parameters = self.parameters(job.setup.conditions, limit_sec)
        if job.earlier_faults:
            parameters = _avoiding_bad_nodes(parameters, state)
        executor = submitit.SlurmExecutor(folder=state.path / "slurm")
        executor.update_parameters(
            job_name=job.name,
            wckey=None,
            use_srun=False,
            stderr_to_stdout=True,
            additional_parameters=parameters,
        )
        # By exec the job sheds submitit's signal handlers, which ignore SIGTERM and requeue.
        command = [sys.executable, "-P", "-m", "pytest_mlebench.running.launchers.slurm_job"]
        command += [job.store, job.attempt, job.token, str(spare_sec)]
        with self._lock:
            jobs = self._listing()
            self._missed_since.pop(job.name, None)
            try:
                submitted = executor.submit(os.execv, sys.executable, command)
            except RuntimeError as error:
                # It may be queued all the same, as when only sbatch's reply was lost. So it counts
                # as queued, with no id, until a listing says otherwise.
                jobs[job.name] = _Listed()
                self._next_submission = self._next_listing = time.monotonic() + _SBATCH_BACKOFF_SEC
                raise MleBenchError(f"sbatch failed: {error}") from None
            submitted.cancel_at_deletion(False)
            jobs[job.name] = _Listed()

    def is_running(self, job: Job) -> bool:
        with self._lock:
            if job.name in self._listing() or _holds_its_lock(job):
                self._missed_since.pop(job.name, None)
                return True
            return self._may_be_late(AttemptState.of(job), job.name)

    def _may_be_late(self, state: AttemptState, name: str) -> bool:
        """On NFS a job's files can show here well after the job has ended."""
        if not state.job_file.exists() or state.is_past_its_work():
            return False
        refresh(state)
        missed_since = self._missed_since.setdefault(name, time.monotonic())
        return time.monotonic() - missed_since < self._result_wait_sec

    def end(self, jobs: Sequence[Job], *, patience_sec: float) -> None:
        self._cancel(jobs, "--state=PENDING")
        await_end(jobs, _holds_its_lock, patience_sec)
        self._cancel(jobs)

    def _cancel(self, jobs: Sequence[Job], *filters: str) -> None:
        with self._lock, contextlib.suppress(MleBenchError):
            self._next_listing = 0
            listing = self._listing()
            ours = [listing[job.name] for job in jobs if job.name in listing]
            for cluster in self._clusters:
                ids = [one.job_id for one in ours if one.job_id and one.cluster == cluster]
                if ids:
                    _slurm("scancel", *cluster, *filters, *ids)

    def _rows(self, program: str, *flags: str) -> Iterator[tuple[tuple[str, ...], list[str]]]:
        """The words of each line that it prints, with the flags of the line's cluster."""
        for cluster in self._clusters:
            for line in _slurm(program, "-h", *cluster, *flags).splitlines():
                if line.strip() and not line.startswith("CLUSTER: "):
                    yield cluster, line.split()

    def _listing(self) -> dict[str, _Listed]:
        """One `squeue` serves every attempt, and grows rarer as the run goes on."""
        if self._jobs is None or time.monotonic() >= self._next_listing:
            try:
                rows = self._rows("squeue", "--all", f"--user={os.getuid()}", "-o", "%i %j %t")
                # A job on a node that does not answer can stay in CG, completing, for hours.
                self._jobs = {
                    words[1]: _Listed(words[0], cluster)
                    for cluster, words in rows
                    if words[1:] and words[-1] != "CG"
                }
            except MleBenchError:
                if self._jobs is None:
                    raise
                # Slurm's controller is away. Its jobs go on, so we assume that nothing changed.
            now = time.monotonic()
            self._next_listing = now + min(30, 0.5 + (now - self._began) / 60)
        return self._jobs


def _holds_its_lock(job: Job) -> bool:
    return is_locked(AttemptState.of(job).supervisor_lock)


def _try_submission(parameters: _Parameters) -> None:
    flags = []
    for name, value in parameters.items():
        if value is True:
            flags.append(f"--{name}")
        else:
            flags.append(f"--{name}={value}")
    _slurm("sbatch", "--test-only", *flags, "--wrap=true")


def _avoiding_bad_nodes(parameters: _Parameters, state: AttemptState) -> _Parameters:
    """A node that fails jobs at once is always free, and would use up every attempt's tries."""
    refresh(state)
    with contextlib.suppress(OSError, MleBenchError):  # There is no bad node, or no other.
        nodes = [str(parameters.get("exclude", "")), *bad_nodes_file(state).read_text().split()]
        avoiding = parameters | {"exclude": ",".join(filter(None, nodes))}
        _try_submission(avoiding)
        return avoiding
    return parameters


def _cluster_flags(settings: Mapping[str, str]) -> list[tuple[str, ...]]:
    """For each cluster to which sbatch may send a job, what points other commands at it."""
    given = settings.get("clusters") or settings.get("cluster")
    names = given or os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS")
    if names == "all":
        raise MleBenchError("name each cluster, as in clusters=a,b, and not `all`.")
    if not names:
        return [()]
    return [(f"--clusters={name}",) for name in names.split(",")]


def _count_gpus(resources: str) -> int:
    """From sinfo's `gpu:4`, or `gpu:a100:2(S:0,1),gpu:v100:2,shard:64`."""
    counts = re.findall(r"(?:^|,)gpu(?::[^:,(]+)*:(\d+)(?=[,(]|$)", resources)
    return sum(map(int, counts))


def _minutes(limit: str) -> float:
    """From sinfo's `infinite` or `[[days-]hours:]minutes:seconds`."""
    numbers = [int(number) for number in re.findall(r"\d+", limit)]
    if not numbers:
        return math.inf
    units = zip(reversed(numbers), (0, 1, 60, 1440), strict=False)
    return sum(number * unit for number, unit in units)


def _slurm(program: str, *arguments: str) -> str:
    if shutil.which(program) is None:
        raise MleBenchError(f"--mle-slurm needs Slurm's {program} on the PATH. Use a login node.")
    # A user's SQUEUE_STATES, SCANCEL_PARTITION and the like would hide jobs from us.
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    done = subprocess.run(
        [program, *arguments], env=variables, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise MleBenchError(f"{program} failed: {done.stderr.strip()[-500:]}")
    return done.stdout
