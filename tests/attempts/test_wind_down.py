"""When an agent is stopped its work ends, but a script that hands in afterwards gets to finish."""

import json
import subprocess
import sys

import pytest

from pytest_mlebench.attempts.deadlines import Deadlines
from pytest_mlebench.attempts.lifeline import Lifeline
from pytest_mlebench.runtimes.inside import init
from pytest_mlebench.runtimes.inside.init import Order, Stop
from pytest_mlebench.runtimes.process import ChildContainer
from tests.gate.model_server import ModelServer
from tests.project import SUBMIT_PERFECT, SUBMIT_SAMPLE, require, wait_until

SEARCH = "sh -c 'touch ready; exec sleep 600'"
STUBBORN = """sh -c 'trap "" TERM; touch ready; exec sleep 600'"""
TIDY = """sh -c 'trap "sleep 0.3; echo saved; exit" TERM; touch ready; sleep 600 & wait'"""
AT_THE_LIMIT = Stop(grace_sec=1, wind_down_sec=60)


@pytest.fixture
def stopped(tmp_path):
    """Runs a script under the real init, and stops it once it has made the file `ready`."""

    def run(script, stop=AT_THE_LIMIT, *, finishes=False):
        (tmp_path / "expected.json").write_text(json.dumps([[], [], [], None]))
        lifeline = Lifeline(tmp_path)
        ids = subprocess.check_output("id -u; id -g", shell=True, text=True).split()
        container = ChildContainer([sys.executable, init.__file__, str(tmp_path), "0", *ids], {})
        order = Order(
            script=["-c", script],
            cwd=str(tmp_path),
            variables={"HOME": str(tmp_path)},
            must_read=[],
            limits={},
            cores=[],
            python_path=[],
            has_own_cgroup=False,
            has_memory_limit=False,
            finishes_when_stopped=finishes,
            deadline_sec=600,
            grace_sec=0,
            wind_down_sec=0,
        )
        try:
            lifeline.connect(container, lambda: None)
            with (tmp_path / "console").open("w") as console:
                lifeline.start_agent(order, [console.fileno()])
            wait_until((tmp_path / "ready").exists)
            lifeline.stop_agent(stop)
            report = lifeline.exit_report(90)
        finally:
            lifeline.close()
            container.remove()
        lines = (tmp_path / "console").read_text().splitlines()
        return [line for line in lines if "Terminated" not in line], report

    return run


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (f"timeout 600 {SEARCH}; echo $?", ["124"]),
        (f"trap 'echo exit' EXIT; timeout -s INT 1h {SEARCH}; echo $?", ["124", "exit"]),
        (f"set -o pipefail; timeout 600 {SEARCH} | cat | cat; echo $?", ["124"]),
        (f"exec > >(tee log) 2>&1; timeout 600 {SEARCH}; echo $?", ["124"]),
        (f"(timeout 600 {SEARCH}; echo $?) & wait; echo after", ["124", "after"]),
        (f"timeout --foreground -k 10 600 {TIDY}; echo $?", ["saved", "124"]),
        # Its own alarm is about to ring, and a second one would kill the search at once.
        (f"timeout --kill-after=60 1.5 {TIDY}; echo $?", ["saved", "124"]),
        (f"sleep 600 & timeout 600 {SEARCH}; wait $!; echo background $?", ["background 143"]),
    ],
)
def test_a_script_sees_its_timeout_run_out(stopped, script, expected):
    lines, report = stopped(script, Stop(grace_sec=20, wind_down_sec=60))

    assert (lines, report.was_stopped, report.exit_code) == (expected, True, 0)


@pytest.mark.parametrize("stop", [Stop(1, 4), Stop(0, 60)])
def test_work_that_ignores_the_signal_is_ended_in_time_for_the_script(stopped, stop):
    lines, report = stopped(f"timeout 600 {STUBBORN}; echo $?", stop)

    assert (lines, report.exit_code) == (["124"], 0)
    assert report.wind_down_sec < 30


def test_a_script_that_goes_on_is_ended_with_the_wind_down(stopped):
    script = f"trap '' TERM; timeout 600 {SEARCH}; while :; do sleep 0.1; done"

    _, report = stopped(script, Stop(1, 1.5))

    assert report.exit_code == 137
    assert 1.5 <= report.wind_down_sec < 10


@pytest.mark.parametrize(
    ("script", "finishes", "expected"),
    [
        (f"{SEARCH}; echo late", False, []),
        (f"trap 'echo trapped; exit' TERM; {SEARCH} & wait", False, ["trapped"]),
        # A program of the agent's stands between, so this is no script's search.
        (f'perl -e "system(qq(timeout 600 {SEARCH}))"; echo late', False, []),
        ("sh -c 'sleep 0.5; touch ready; exec sleep 600'; echo $?", True, ["143"]),
        # Its own timeout ran out a moment before the stop, and it is handing in.
        ("timeout 3 sleep 600; sh -c 'touch ready; exec sleep 1' && echo whole", True, ["whole"]),
    ],
)
def test_with_no_timeout_only_a_script_that_is_known_to_hand_in_is_spared(
    stopped, script, finishes, expected
):
    assert stopped(script, finishes=finishes)[0] == expected


@pytest.mark.parametrize(("limit", "expected"), [(5, 3), (600, 60), (86400, 300)])
def test_the_wind_down_is_a_tenth_of_the_limit_within_bounds(limit, expected):
    assert Deadlines(limit).wind_down_sec == expected


def test_a_spent_budget_lets_the_script_hand_in_but_call_no_model(stage, monkeypatch):
    require("bubblewrap")
    call = (
        'curl -s -o /dev/null -w "%{http_code}\\n" $OPENAI_BASE_URL/chat/completions '
        '-H "Authorization: Bearer $OPENAI_API_KEY" --json @call'
    )
    script = f"""
        echo '{{"model": "gpt-4o", "messages": [{{"role": "user", "content": "Go"}}]}}' > call
        timeout $TIME_LIMIT_SECS sh -c '{call} > /dev/null; sleep 600'
        echo $?; {call}; {SUBMIT_PERFECT}
    """
    with ModelServer(["Hello"]) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        stage.start(script, models=["gpt-4o"], runtime="bubblewrap", max_tokens=10)
        result = stage.result()

    assert (result.stop_reason, result.score, len(server.calls)) == ("budget", 1, 1)
    assert stage.project.log().split() == ["124", "402"]


def test_a_script_hands_in_after_its_search_has_passed_the_disk_limit(stage):
    require("bubblewrap")
    hoard = "for n in 1 2 3; do head -c 9M /dev/zero > /tmp/$n; done; sleep 600"
    script = f"{SUBMIT_SAMPLE} timeout 600 sh -c '{hoard}'; [ $? = 124 ] || exit {SUBMIT_PERFECT}"

    stage.start(script, runtime="bubblewrap", disk="20M")

    assert (stage.result().stop_reason, stage.result().score) == ("disk", 1)
