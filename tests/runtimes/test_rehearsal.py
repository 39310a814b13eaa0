"""The rehearsal, as a run makes it. Those with cards or on Slurm are tested with these."""

import subprocess
from pathlib import Path

import pytest

from pytest_mlebench.running.startup import rehearsal_agent
from tests.project import SUBMIT_PERFECT, require


@pytest.fixture
def project(project):
    require("bubblewrap")
    del project.env["PYTEST_MLEBENCH_REHEARSE"]
    project.options.append("--mle-runtime=bubblewrap")
    project.toy()
    return project


def test_a_long_run_is_rehearsed_and_keeps_nothing_of_it(project):
    project.agent(SUBMIT_PERFECT)
    ran = project.run()
    assert (ran.outcomes, ran.output.count("rehearsing")) == ({"toy-seed0": "passed"}, 1)
    assert not list(project.run_dir.glob(".rehearsal*"))
    assert list(project.run_dir.rglob("result.json")) == [project.attempt() / "result.json"]


def test_a_python_that_does_not_start_is_a_usage_error_of_a_long_run_only(project):
    project.agent(SUBMIT_PERFECT, 'network = "none"\n[environment]\nPYTHONHOME = "/absent"')
    ran = project.run()
    assert (ran.code, "python does not start" in ran.output) == (4, True)
    assert project.run("--mle-time-limit=1h").code == 0


def test_a_folder_of_the_users_in_tmp_is_not_taken_for_a_fault(tmp_path):
    """A Python that is installed under /tmp shows there in a host environment."""
    (tmp_path / "trial").mkdir()
    script = Path(rehearsal_agent.__file__).with_name("start.sh")
    env = dict.fromkeys(["DATA_DIR", "SUBMISSION_DIR", "HOME", "TMPDIR"], str(tmp_path))
    done = subprocess.run(["/bin/sh", script], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
