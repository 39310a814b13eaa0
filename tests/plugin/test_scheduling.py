import contextlib
import fcntl
import json
import os
import pty
import shutil
import struct
import termios
from types import SimpleNamespace

import pytest

from pytest_mlebench.plugin.scheduler import OneAtATime
from tests.project import SUBMIT_PERFECT, wait_until


class Node:
    def __init__(self):
        self.sent = []
        self.shutting_down = False
        self.gateway = SimpleNamespace(id="gw")
        self.send_runtest_some = self.sent.extend

    def shutdown(self):
        self.shutting_down = True


@pytest.fixture
def started(pytester):
    """Items 0 to 3 are attempts of 1, 9, 3 and 5 hours; 4 to 7 are other tests."""
    hours = {"a": 1, "b": 9, "c": 3, "d": 5}
    config = pytester.parseconfig("--tx=2*popen")
    ordering = SimpleNamespace(
        priority=lambda id_: (-hours[id_],) if id_ in hours else None, turns_to_wait=lambda _: 0
    )
    scheduler = OneAtATime(config, None, ordering)
    nodes = [Node(), Node()]
    for node in nodes:
        scheduler.add_node(node)
        scheduler.add_node_collection(node, list("abcdwxyz"))
    scheduler.schedule()
    return scheduler, *nodes


def test_nothing_queues_behind_an_attempt(started):
    scheduler, first, second = started
    assert (first.sent, second.sent) == ([1], [3])
    for index in (3, 2, 0):
        scheduler.mark_test_complete(second, index)
    assert (first.sent, second.sent) == ([1], [3, 2, 0, 4, 5])


def test_a_dead_workers_attempt_goes_to_the_next_free_one(started):
    scheduler, first, second = started
    assert scheduler.remove_node(first) is None
    scheduler.mark_test_complete(second, 3)
    assert second.sent == [3, 1]


def test_as_many_items_as_workers_all_start_at_once(project):
    project.toy()
    project.agent(
        f"touch {project.root}/in-$SEED\n"
        f"until [ $(ls {project.root}/in-* | wc -l) = 4 ]; do sleep 0.1; done {SUBMIT_PERFECT}"
    )
    options = ("--mle-runtime=process", "--mle-seeds=4", "--mle-time-limit=60")
    assert project.run(*options, "-n", "4").code == 0


def test_recorded_durations_decide_the_order_unless_dist_is_given(project):
    for name in "abc":
        project.toy(name)
    project.agent(
        f"printf $COMPETITION_ID >> {project.root}/order; [ $COMPETITION_ID != c ] || sleep 1"
    )
    (project.root / "conftest.py").write_text(
        "import pytest\n"
        "@pytest.fixture(scope='session', autouse=True)\n"
        "def server():\n"
        "    open('order', 'a').write('<'); yield; open('order', 'a').write('>')\n"
    )
    for name, options in {"first": (), "second": (), "stock": ("--dist=load",)}.items():
        project.run("--mle-runtime=process", "-n", "1", f"--mle-run-dir={name}", *options)
    first, second, stock = (project.root / "order").read_text().strip("<>").split("><")
    project.run_dir = project.root / "first"
    longest_first = sorted("abc", key=lambda name: -project.result(name)["elapsed_sec"])
    assert (first, second, stock) == ("abc", "".join(longest_first), "abc")


def test_a_long_run_keeps_the_durations_that_others_recorded_meanwhile(project):
    project.toy()
    project.agent(SUBMIT_PERFECT, name="quick")
    project.agent(
        f"touch {project.root}/in; until [ -e {project.root}/go ]; do sleep 0.1; done", name="slow"
    )
    slow = project.start("--mle-runtime=process")
    wait_until((project.root / "in").exists)
    project.run("--mle-runtime=process", "--mle-agent=./quick", "--mle-run-dir=other")
    (project.root / "go").touch()
    project.finish(slow)
    recorded = json.loads((project.root / ".pytest_cache/v/mlebench/durations-v1").read_text())
    assert recorded.keys() == {"quick", "slow"}


def test_a_terminal_shows_a_live_table(project):
    project.toy()
    project.agent(
        f"printf 'epoch 7\\033[2J\\n'; until [ -e {project.root}/go ]; do sleep 0.1; done"
    )
    project.env |= {"TERM": "xterm", "CI": ""}
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    options = ("--mle-runtime=process", "--mle-gpus=3", "--mle-time-limit=2m", "--tb=no")
    process = project.start(*options, stdout=terminal)
    os.close(terminal)
    parts = (
        b"0 of 1 done, 0 medals so far",
        b"attempt    GPU",
        b"toy-seed0  3",
        b" of 2m  -",
        b"  epoch 7\\x1b[2J",
    )
    shown = b""
    with contextlib.suppress(OSError):  # which is how a terminal tells that the run has ended
        while piece := os.read(screen, 4096):
            shown += piece
            if all(part in shown for part in parts):
                (project.root / "go").touch()
    project.finish(process)
    os.close(screen)
    assert [part for part in parts if part not in shown] == []


def test_a_log_gets_a_plain_heartbeat(project):
    project.toy()
    project.agent(f"until [ -e {project.root}/go ]; do sleep 0.1; done")
    (project.root / "conftest.py").write_text(
        "from pytest_mlebench.plugin import progress\nprogress.HEARTBEAT_SEC = 0.2"
    )
    process = project.start("--mle-runtime=process")
    wait_until(lambda: "1 under way; toy-seed0" in process.stem.with_suffix(".log").read_text())
    (project.root / "go").touch()
    assert "\x1b" not in project.finish(process).output


def test_a_fault_that_awaits_its_next_try_is_not_counted_as_done(project):
    project.toy()
    project.agent(f"until [ -e {project.root}/go ]; do sleep 0.1; done")
    project.options += ["--mle-runtime=process", "--mle-seeds=2"]
    (project.root / "conftest.py").write_text(
        "from pytest_mlebench.plugin import progress\nprogress.HEARTBEAT_SEC = 0.2"
    )
    (project.root / "go").touch()
    project.run()
    (project.root / "go").unlink()
    for file in project.run_dir.glob("toy/*/result.json"):
        result = json.loads(file.read_text())
        fault = {"stage": "running", "message": "lost", "at": result["ended_at"]}
        file.write_text(json.dumps(result | {"fault": fault}))
        shutil.rmtree(file.parent / ".state")  # With it, the resume would only grade again.

    process = project.start("--mle-resume")
    log = process.stem.with_suffix(".log")
    wait_until(lambda: "1 under way; toy-seed" in log.read_text())
    said = log.read_text()
    (project.root / "go").touch()
    project.finish(process)
    assert "0 of 2 done, 0 medals so far, 0 errors, 1 under way" in said
