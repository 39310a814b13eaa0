"""Break a run at a seeded moment, resume it, and count. MLEBENCH_RESUME_ROUNDS sets how often."""

import contextlib
import json
import os
import random
import signal
import subprocess
import time

import psutil
import pytest

from pytest_mlebench.attempts.state import AttemptState
from pytest_mlebench.records.folder import AttemptFolder
from pytest_mlebench.runtimes.docker_engine import OWNER_LABEL
from pytest_mlebench.runtimes.registry import load_runtime
from tests.project import SUBMIT_PERFECT, require, wait_until
from tests.seeds import SEED

SEEDS = 4
OPTIONS = ("--mle-runtime=docker", f"--mle-seeds={SEEDS}", "-n", "2")


def containers(project, **filters):
    found = load_runtime("docker").api.containers(filters={"label": OWNER_LABEL}, **filters)
    return [c["Id"] for c in found if c["Labels"][OWNER_LABEL].startswith(f"{project.root}/")]


def supervisors(project):
    processes = psutil.process_iter(["cmdline"])
    return [p for p in processes if str(project.run_dir) in (p.info["cmdline"] or ())]


def await_nothing_left(project):
    """A concurrent run may be removing the same container, and an engine under load is slow."""
    wait_until(lambda: not containers(project, all=True) and not supervisors(project), seconds=30)


def kill_a_worker(project, process):
    """All of them, so that one is the worker that waits for the held attempt."""
    held_attempt(project)
    for child in psutil.Process(process.pid).children():
        with contextlib.suppress(psutil.Error):
            if "-u" in child.cmdline():  # As execnet starts Python.
                child.kill()
    return lambda ran: "node down" in ran.output


def kill_the_controller(project, process):
    process.kill()
    return lambda ran: ran.code == -signal.SIGKILL


def kill_a_supervisor(project, process):
    psutil.Process(held_attempt(project).heartbeat().pid).kill()
    return lambda ran: has_met(project, "supervisor or its job was lost")


def interrupt(project, process):
    os.killpg(process.pid, signal.SIGINT)
    process.wait()
    return lambda ran: ran.code == pytest.ExitCode.INTERRUPTED


def remove_a_container(project, process):
    api, owner = load_runtime("docker").api, held_attempt(project).supervisor_lock
    (container,) = api.containers(filters={"label": f"{OWNER_LABEL}={owner}"})
    api.remove_container(container["Id"], force=True)
    return lambda ran: has_met(project, "the container ended before the agent did")


def fill_the_disk(project, process):
    filler = project.run_dir / "filler"
    subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "bs=4k"], capture_output=True)
    release(project)
    process.wait()
    filler.unlink()
    return lambda ran: "error" in ran.outcomes.values() or has_met(project, "was full")


def tear_a_result(project, process):
    release(project)
    process.wait()
    file = project.attempt(seed=1) / "result.json"
    file.write_bytes(file.read_bytes()[:200])
    return lambda ran: AttemptState(AttemptFolder(file.parent)).result() is None


def held_attempt(project):
    """The state of the one whose agent waits for `release`, so that each fault has its target."""
    (marker,) = wait_until(lambda: list(project.run_dir.glob("toy/seed-*/code/held")))
    return AttemptState(AttemptFolder(marker.parents[1]))


def release(project):
    (project.root / "data/toy/prepared/public/train.csv").chmod(0o755)


def has_met(project, words):
    faults = [f for seed in range(SEEDS) for f in project.result(seed=seed)["earlier_faults"]]
    return any(words in fault["message"] for fault in faults)


# Each returns a check of the broken run, that the fault has landed.
FAULTS = (
    *(kill_a_worker, kill_the_controller, kill_a_supervisor, interrupt),
    *(remove_a_container, fill_the_disk, tear_a_result),
)


@pytest.fixture
def small_disk(project):
    @contextlib.contextmanager
    def mounted():
        project.run_dir.mkdir()
        command = ["mount", "-t", "tmpfs", "-o", "size=8m", "none", project.run_dir]
        if subprocess.run(command, capture_output=True).returncode:
            pytest.skip("needs the right to mount a small disk")
        yield
        subprocess.run(["umount", "--lazy", project.run_dir], check=True)

    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(mounted())


def tokens(project, seed):
    """What each start of the agent wrote: in the attempt itself, then in tries set aside."""
    folder = project.attempt(seed=seed)
    return [
        p.read_text() for p in (*folder.glob("code/token"), *folder.glob("earlier*/*/code/token"))
    ]


@pytest.mark.parametrize("round_", range(int(os.environ.get("MLEBENCH_RESUME_ROUNDS", 4))))
def test_every_attempt_ends_exactly_once(project, small_disk, round_):
    require("docker")
    fault = FAULTS[(SEED + round_) % len(FAULTS)]
    if fault is fill_the_disk:
        small_disk()
        project.env["PYTEST_MLEBENCH_PATIENCE"] = "1s"  # Else the run waits for room.
    project.toy()
    generator = random.Random(SEED + round_)
    project.agent(
        f"""cat /proc/sys/kernel/random/uuid > $CODE_DIR/token
        until [ $SEED != {generator.randrange(SEEDS)} -o -x $DATA_DIR/train.csv ]; do
          touch $CODE_DIR/held; sleep 0.05
        done {SUBMIT_PERFECT}"""
    )
    process = project.start(*OPTIONS)
    held_attempt(project)
    time.sleep(generator.uniform(0, 1))
    has_landed = fault(project, process)
    release(project)
    assert has_landed(project.finish(process))
    if fault is interrupt:
        await_nothing_left(project)
    ended = [s for s in range(SEEDS) if (project.attempt(seed=s) / ".state/ungraded.json").exists()]
    before = {seed: tokens(project, seed) for seed in ended}

    ran = project.run(*OPTIONS, "--mle-resume")
    assert ran.outcomes == {f"toy-seed{seed}": "passed" for seed in range(SEEDS)}
    assert {seed: tokens(project, seed) for seed in ended} == before
    if fault in (kill_a_worker, kill_the_controller, tear_a_result):
        assert [len(tokens(project, seed)) for seed in range(SEEDS)] == [1] * SEEDS
    report = json.loads((project.run_dir / "grading_report.json").read_text())
    assert report["total_runs"] == report["total_gold_medals"] == SEEDS
    await_nothing_left(project)
    assert not list(project.run_dir.rglob(".scratch"))


def test_a_killed_supervisors_container_ends_and_only_it_is_cleared(project):
    require("docker")
    api = load_runtime("docker").api
    project.toy()
    project.agent("echo up; sleep 600")
    process = project.start("--mle-runtime=docker")
    log = project.attempt() / "console.log"
    wait_until(lambda: log.exists() and log.read_text())
    (ours,) = containers(project)
    decoy = api.create_container(api.inspect_container(ours)["Image"], "decoy")["Id"]
    try:
        process.kill()
        process.wait()
        supervisors(project)[0].kill()
        wait_until(lambda: not containers(project))
        project.agent("true")
        project.run("--mle-runtime=docker", "--mle-run-dir=another")
        await_nothing_left(project)
        assert api.inspect_container(decoy)["Id"] == decoy
    finally:
        api.remove_container(decoy)
