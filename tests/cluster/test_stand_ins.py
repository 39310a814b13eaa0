"""Slurm's programs are stand-ins here, since a real controller cannot fail on cue."""

import os
import subprocess

import pytest

from pytest_mlebench.attempts.retries import MAX_TRIES
from pytest_mlebench.attempts.state import AttemptState
from pytest_mlebench.records.environment import Environment
from pytest_mlebench.records.folder import AttemptFolder
from pytest_mlebench.records.job import AgentLaunch, Job, Setup
from pytest_mlebench.records.run import Conditions, PlannedAttempt
from pytest_mlebench.running.driver import Driver, Outcome, Standing
from pytest_mlebench.running.launchers import slurm, slurm_job
from tests.project import wait_until
from tests.toys import make_toy

# `away` fails both programs, and `refusing` only sbatch. A job's name is in its script.
PROGRAMS = {
    "squeue": 'echo "$@" >> asked; [ ! -e away ] && cat queue',
    "scancel": 'echo "$@" >> cancelled',
    "sbatch": "echo >> calls; [ ! -e away ] && [ ! -e refusing ] || exit 1\n"
    'sed -n "s/^#SBATCH --job-name=/7 /p" "$1" >> queue; echo Submitted batch job 7',
    "srun": "",
}


@pytest.fixture
def settings():
    return {}


@pytest.fixture
def drivers(tmp_path, monkeypatch, settings):
    pytest.importorskip("submitit")
    for name, script in PROGRAMS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\ncd {tmp_path}\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "queue").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(slurm, "_SBATCH_BACKOFF_SEC", 0)
    setup = Setup(
        session_id="session",
        run_dir=str(tmp_path / "run"),
        data_dir="",
        agent=AgentLaunch(folder=""),
        conditions=Conditions(runtime="process"),
        environment=Environment(python=()),
    )
    toy, launcher = make_toy(tmp_path).competition, slurm.SlurmLauncher(settings)
    plan = (
        PlannedAttempt(
            competition_id="toy", seed=n, complexity="low", category="", time_limit_sec=9
        )
        for n in range(2)
    )
    jobs = [Job(setup=setup, planned=p, competition_dir=str(toy.folder)) for p in plan]
    return [Driver(job, launcher) for job in jobs]


def advance(driver):
    """One round of the dispatcher's, taken when the test says."""
    standing = driver.look()
    if standing is Standing.READY and driver.launcher.has_room():
        standing = driver.start()
    return standing.result if isinstance(standing, Outcome) else None


def test_an_outage_during_a_submission_ends_no_attempt(drivers, tmp_path):
    queued, unlucky = drivers
    assert advance(queued) is None
    (tmp_path / "away").touch()
    for _ in range(2 * MAX_TRIES):
        assert (advance(unlucky), advance(queued)) == (None, None)
    (tmp_path / "away").unlink()
    wait_until(lambda: advance(unlucky) or unlucky.state.job().tries == 2)
    assert [driver.state.result() for driver in drivers] == [None, None]
    assert len((tmp_path / "queue").read_text().splitlines()) == 2


def test_a_refused_submission_is_tried_a_bounded_number_of_times(drivers, tmp_path):
    (tmp_path / "refusing").touch()
    result = wait_until(lambda: advance(drivers[0]))
    assert "sbatch failed" in result.fault.message
    assert result.retries + 1 == (tmp_path / "calls").read_text().count("\n") == MAX_TRIES


@pytest.mark.parametrize("settings", [{"clusters": "far"}])
def test_another_cluster_is_asked_and_told(drivers, tmp_path):
    (tmp_path / "queue").write_text("CLUSTER: far\n")
    advance(drivers[0])
    drivers[0].abandon("enough")
    assert all("--clusters=far" in line for line in (tmp_path / "asked").read_text().splitlines())
    assert (tmp_path / "cancelled").read_text().splitlines()[-1] == "--clusters=far 7"


@pytest.mark.parametrize(("settings", "tries"), [({}, 1), ({"result-wait": "0.01s"}, 2)])
def test_a_job_that_left_the_queue_is_lost_only_after_a_wait(drivers, tmp_path, tries):
    driver, queue, asked = drivers[0], tmp_path / "queue", tmp_path / "asked"
    advance(driver)
    queue.write_text(queue.read_text().replace("\n", " CG\n"))
    asked.write_text("")
    wait_until(lambda: advance(driver) or asked.read_text().count("\n") == 2)
    assert (driver.state.job().tries, driver.state.result()) == (tries, None)


@pytest.mark.parametrize(
    ("resources", "gpus"),
    [
        ("(null)", 0),
        ("gpu:4", 4),
        ("gpu:a100:8(S:0-1),shard:a100:64(S:0-1)", 8),
        ("gpu:2080:2(S:0,1),gpu:1g.10gb:7,mps:200", 9),
        ("gpumem:no_consume:80G,vgpu:2", 0),
    ],
)
def test_a_nodes_gpus_are_counted(resources, gpus):
    assert slurm._count_gpus(resources) == gpus


def test_a_job_that_is_ready_too_late_starts_no_agent(project):
    project.toy()
    project.agent(f"echo >> {project.root}/starts")
    project.run("--mle-runtime=process")
    state = AttemptState(AttemptFolder(project.attempt()))
    for path in (state.folder.result_file, state.ungraded_file):
        path.unlink()
    job = state.job()
    command = [project.python, "-m", slurm_job.__name__, job.store, job.attempt, job.token, "0"]
    subprocess.run(command, env=project.env, check=True)
    assert "before the agent's time limit" in state.result().fault.message
    assert (project.root / "starts").read_text() == "\n"
