"""`--mle-prepare`: attempts start while other competitions still download."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import psutil
import pytest

from tests.preparing.pictures import assert_whole, host
from tests.project import SUBMIT_SAMPLE, Project, wait_until


@pytest.fixture
def project(kaggle, tmp_path):
    project = Project(tmp_path)
    (tmp_path / "to_the_mock.py").write_text(kaggle.redirection)
    project.agent(SUBMIT_SAMPLE)
    project.options += ["-p", "to_the_mock", "--mle-competitions-dir=competitions"]
    project.options += ["--mle-prepare", "--mle-runtime=process", "--mle-tier=valid"]
    return project


def watch_downloads(kaggle, hold=None):
    """The order of the downloads, and the event that lets the one named `hold` go on."""
    order, release = [], threading.Event()

    def on_storage(name):
        order.append(name)
        if name == hold:
            release.wait(90)

    kaggle.on_storage = on_storage
    return order, release


def has_ended(project, name, seed=0):
    return (project.attempt(name, seed) / "result.json").exists()


def interrupt_unnoticed(process):
    """A Ctrl-C that wakes no main thread, like one that comes just as that thread begins to wait.

    Linux hands a signal to the thread whose id it was sent to.
    """
    time.sleep(0.5)  # so that the main thread is in its wait
    others = {thread.id for thread in psutil.Process(process.pid).threads()} - {process.pid}
    os.kill(min(others), signal.SIGINT)


@pytest.mark.parametrize("workers", ["0", "2"])
def test_no_attempt_waits_for_anothers_download(project, kaggle, workers):
    large = host(kaggle, project.root, "a-large", padding=500_000)
    large.competition.folder.joinpath("description.md").write_text("# Large\n")
    host(kaggle, project.root, "b-small")
    host(kaggle, project.root, "c-refused")
    kaggle.refusals["c-refused"] = [403]
    order, release = watch_downloads(kaggle, hold="a-large")
    process = project.start("-n", workers, "--mle-seeds=2")
    wait_until(lambda: has_ended(project, "b-small") and has_ended(project, "b-small", 1))
    assert not large.is_prepared
    release.set()
    ran = project.finish(process)
    assert order == ["b-small", "a-large"]
    assert Counter(ran.outcomes.values()) == {"passed": 4, "skipped": 2}
    assert ran.output.index("competitions/c-refused/rules") < ran.output.index("downloading")
    assert "a-large: ready; descriptions: packaged text" in ran.output
    assert_whole(large)
    assert (project.run_dir / "a-large/description.md").read_text() == "# Large\n"
    assert json.loads((project.run_dir / "a-large/data.json").read_text())["public"]


def test_python_and_sweeps_share_the_downloads(project, kaggle):
    host(kaggle, project.root, "a-large", padding=500_000)
    host(kaggle, project.root, "b-small")
    project.agent(SUBMIT_SAMPLE, name="other")
    order, release = watch_downloads(kaggle, hold="a-large")
    script = """
import to_the_mock, pytest_mlebench as mle
run = mle.run(sweep={"agent": ["agent", "other"]}, competitions_dir="competitions", gpus="none",
              data_dir="data", run_dir="run", runtime="process", prepare=True)
assert [result.valid_submission for result in run.results] == [True] * 4
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=project.root, env=project.env) as run:
        wait_until(lambda: len(list(project.run_dir.glob("*/b-small/*/result.json"))) == 2)
        release.set()
    assert (run.returncode, order) == (0, ["b-small", "a-large"])


def test_a_late_failure_is_an_error_and_ctrl_c_does_not_wait(project, kaggle):
    host(kaggle, project.root, "good")
    host(kaggle, project.root, "damaged", padding=100_000)
    host(kaggle, project.root, "stalled", padding=500_000)
    whole, kaggle.files["damaged"] = kaggle.files["damaged"], bytes(len(kaggle.files["damaged"]))
    _, release = watch_downloads(kaggle, hold="stalled")
    process = project.start()
    wait_until(lambda: has_ended(project, "damaged") and has_ended(project, "good"))
    interrupt_unnoticed(process)
    ran = project.finish(process)
    assert ran.code == pytest.ExitCode.INTERRUPTED
    assert project.result("good")["valid_submission"]
    assert "its data could not be prepared" in project.result("damaged")["fault"]["message"]
    release.set()
    kaggle.files["damaged"] = whole
    assert list(project.run("--mle-resume").outcomes.values()) == ["passed"] * 3


def test_ctrl_c_does_not_wait_for_the_first_download(project, kaggle):
    host(kaggle, project.root, "stalled")
    order, release = watch_downloads(kaggle, hold="stalled")
    process = project.start()
    wait_until(lambda: order)
    interrupt_unnoticed(process)
    assert project.finish(process).code == pytest.ExitCode.INTERRUPTED
    release.set()


def test_no_data_at_all_is_one_usage_error(project, kaggle):
    host(kaggle, project.root, "damaged")
    kaggle.files["damaged"] = b"no zip"
    ran = project.run()
    assert ran.code == pytest.ExitCode.USAGE_ERROR
    assert "none of the chosen competitions is prepared" in ran.output
    assert not project.run_dir.exists()


def test_a_random_order_governs_the_downloads(project, kaggle):
    for n in range(4):
        host(kaggle, project.root, f"c{n}", padding=n * 10_000)
    order, _ = watch_downloads(kaggle)
    assert project.run("--mle-stop-early", "--mle-fail-under=1").code == 0
    plan = json.loads((project.run_dir / "run.json").read_text())["plan"]
    assert order == [planned["competition_id"] for planned in plan]
