"""One short attempt on a run's real path, so that what would fail them all fails in minutes."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pytest_mlebench.attempts.hardware.gpu_watch import sees_every_process
from pytest_mlebench.catalogue.competition import Competition
from pytest_mlebench.records.addresses import open_store
from pytest_mlebench.records.job import AgentLaunch, Job, Setup
from pytest_mlebench.records.result import AttemptResult
from pytest_mlebench.records.run import PlannedAttempt
from pytest_mlebench.records.store import IN_TRANSIT
from pytest_mlebench.records.transit import Shipment
from pytest_mlebench.running.dispatcher import Dispatcher
from pytest_mlebench.running.driver import Driver
from pytest_mlebench.running.launchers.protocol import Launcher
from pytest_mlebench.running.startup.rehearsal_agent import kernels
from pytest_mlebench.runtimes.registry import load_runtime
from pytest_mlebench.support.errors import MleBenchError, unknown
from pytest_mlebench.support.files import remove_tree
from pytest_mlebench.support.signals import result_of
from pytest_mlebench.support.text import Say, tail

REHEARSE_VARIABLE = "PYTEST_MLEBENCH_REHEARSE"
_CHOICES = ("auto", "always", "never")
_LONG_RUN_SEC = 3600
_TIME_LIMIT_SEC = 300.0
_GPU_TIME_LIMIT_SEC = 1500  # Each of four kernels may take five minutes.
_AGENT = Path(kernels.__file__).parent


class Rehearsal(NamedTuple):
    result: AttemptResult
    working: tuple[str, ...]  # the kernels that ran on the GPU
    failures: tuple[str, ...]  # a sentence for each that did not, for the user and the agent


def is_worth_rehearsing(setup: Setup, total_time_limit_sec: float) -> bool:
    choice = os.environ.get(REHEARSE_VARIABLE) or "auto"
    if choice not in _CHOICES:
        raise unknown(f"value of {REHEARSE_VARIABLE}", choice, _CHOICES)
    if choice != "auto":
        return choice == "always"
    return any(gpu.uuid for gpu in setup.gpus) or total_time_limit_sec > _LONG_RUN_SEC


def rehearse(
    setup: Setup, planned: PlannedAttempt, competition: Competition, launcher: Launcher, say: Say
) -> Rehearsal:
    """Run a script in the agent's place, which calls no model. Raises MleBenchError if it fails."""
    if launcher.is_remote:
        say("rehearsing, which needs its place in the queue")
    elif setup.gpus:
        say("rehearsing, which needs a free GPU")
    else:
        say("rehearsing")
    result, output = _run(_job(setup, planned, competition), launcher, say)
    rehearsal = Rehearsal(
        result, _lines_after(kernels.WORKS, output), _lines_after(kernels.FAILS, output)
    )
    problem = _problem(setup, rehearsal, output)
    if problem:
        raise MleBenchError(
            f"the rehearsal failed, so no attempt was started: {problem}\n"
            f"`pytest-mlebench doctor --rehearse` tries it alone; {REHEARSE_VARIABLE}=never "
            "skips it."
        )
    for failure in rehearsal.failures:
        say(f"notice: {failure}")
    return rehearsal


def _job(setup: Setup, planned: PlannedAttempt, competition: Competition) -> Job:
    folder = Path(setup.run_dir, ".rehearsal")
    stand_in = replace(
        setup,
        run_dir=str(folder),
        agent=AgentLaunch(folder=str(folder / "agent"), variables=setup.agent.variables),
        conditions=replace(setup.conditions, descriptions="original"),
        is_one_at_a_time=False,
    )
    if setup.store:
        stand_in = replace(stand_in, store=f"{setup.store}/{IN_TRANSIT}/rehearsal")
    if setup.shipment:
        stand_in = replace(stand_in, shipment=_with_our_script(setup.shipment))
    time_limit_sec = _TIME_LIMIT_SEC
    if setup.conditions.gpus_per_attempt:
        # A cluster's queue may allow no longer a job than the attempts need.
        time_limit_sec = max(time_limit_sec, min(planned.time_limit_sec, _GPU_TIME_LIMIT_SEC))
    planned = replace(planned, time_limit_sec=time_limit_sec)
    return Job(setup=stand_in, planned=planned, competition_dir=str(competition.folder))


def _with_our_script(shipment: Shipment) -> Shipment:
    from pytest_mlebench.running.remote.shipping import ship_folder

    return replace(shipment, launch_files=ship_folder(open_store(shipment.store), _AGENT))


def _run(job: Job, launcher: Launcher, say: Say) -> tuple[AttemptResult, str]:
    """Return the result and the end of the console, and leave nothing behind."""
    folder = Path(job.setup.run_dir)
    # A retry would wait many minutes for a broken runtime, or hide a broken GPU.
    driver = Driver(job, launcher, retries=False)

    def clear() -> None:
        launcher.end([job], patience_sec=0)
        if launcher.shares_disk:
            load_runtime(job.setup.conditions.runtime).clear_leftovers()
        if job.is_away:
            store = open_store(job.store)
            for key in store.versions():
                store.delete(key)
        remove_tree(folder)

    if folder.exists() or job.is_away:  # An earlier run may have been killed as it rehearsed.
        clear()
    try:
        shutil.copytree(_AGENT, job.setup.agent.folder, ignore=shutil.ignore_patterns("__*"))
        with Dispatcher([], at_once=1, say=say) as dispatcher:
            result = result_of(dispatcher.submit(driver)).result
        assert result, "nothing signals a rehearsal to stop"
        return result, tail(driver.state.folder.console_log, lines=10).strip()
    finally:
        clear()


def _lines_after(prefix: str, output: str) -> tuple[str, ...]:
    lines = output.splitlines()
    return tuple(line.removeprefix(prefix) for line in lines if line.startswith(prefix))


def _problem(setup: Setup, rehearsal: Rehearsal, output: str) -> str | None:
    result = rehearsal.result
    if result.fault:
        return result.fault.message
    if result.evidence and result.evidence.gpu_memory.kills and result.exit_code != 0:
        return "PyTorch's smallest program does not fit in the share. Raise --mle-gpu-memory."
    if result.exit_code != 0:
        return output or f"it ended with {result.stop_reason}, and exit code {result.exit_code}."
    was_unseen = kernels.PYTORCH in rehearsal.working and not result.resources.peak_gpu_memory_bytes
    is_blind = setup.is_remote or not sees_every_process()
    if setup.conditions.gpu_memory_bytes and was_unseen and is_blind:
        return (
            "the driver does not show which process here holds GPU memory, so no share can be "
            "kept. Start this container with --pid=host, or leave out --mle-gpu-memory."
        )
    return None
