"""`mle.sandbox`. Its isolation is tested with every other attempt's, in `test_contract.py`."""

import os
import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import pytest_mlebench as mle
from pytest_mlebench.attempts.visits.steps import MAX_OUTPUT_BYTES
from pytest_mlebench.running.sandboxes import MAX_READ_BYTES
from pytest_mlebench.runtimes.registry import load_runtime
from tests.project import require, wait_until
from tests.toys import make_toy, toy_submission


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    require("bubblewrap")
    root = tmp_path_factory.mktemp("toy")
    make_toy(root)
    places = {"competitions_dir": str(root / "competitions"), "data_dir": str(root / "data")}
    return places | {"gpus": "none", "runtime": "bubblewrap", "network": "none"}


@pytest.fixture(scope="module")
def box(toy):
    with mle.sandbox("toy", **toy) as box:
        yield box


def nap():
    """A number of seconds by which a `sleep` can be found."""
    return f"9{secrets.randbelow(10**8)}"


def sleepers(seconds):
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", seconds]]


def test_a_rollout_is_an_ordinary_attempt(toy):
    earlier = set(psutil.Process().children())  # Those of other tests may end meanwhile.
    with mle.sandbox("toy", time_limit="10m", seed=7, **toy) as box:
        assert "Time: 10m" in box.instructions
        assert box.description.startswith("# Odd or even")
        assert 500 < box.seconds_left <= 600
        assert "is not a file" in box.validate()
        box.write("short.csv", "id,label\n100,0\n")
        box.write("validate_submission.sh", "exit 0")
        assert "rows" in box.validate("short.csv")
        box.write("submission/submission.csv", toy_submission(wrong=2))
        step = box.run("echo seed $SEED; echo oh >&2; exit 3")
        assert (step.output, step.exit_code, step.timed_out) == ("seed 7\noh\n", 3, False)
        assert box.validate() is None
        result = box.finish()
        assert (result.score, result.medal, result.cause) == (0.9, "silver", None)
        assert (result.on_host, result.entered, result.exit_code) == (True, False, 0)
        assert (box.finish(), box.seconds_left) == (result, 0)
        assert "exit 3\nseed 7\noh\n" in (box.folder / "logs/console.log").read_text()
        with pytest.raises(mle.MleBenchError, match="is finished"):
            box.run("true")
    assert not box.folder.exists()
    assert set(psutil.Process().children()) <= earlier


def test_a_timeout_ends_the_command_with_its_daemons_and_nothing_else(box):
    kept, ended = nap(), nap()
    box.run(f"(until [ -e go ]; do sleep 0.05; done; echo later; sleep {kept}) &")
    script = f"trap '' TERM; (setsid sleep {ended} &); echo begun; sleep {ended}"
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(box.run, script, timeout=2)
        wait_until(lambda: len(sleepers(ended)) == 2 or running.done())
    step = running.result()
    assert (step.output, step.exit_code, step.timed_out) == ("begun\n", 137, True)
    wait_until(lambda: not sleepers(ended), 5)
    box.run("touch go")
    wait_until(lambda: sleepers(kept))
    wait_until(lambda: "\nlater\n" in (box.folder / "console.log").read_text())


def test_any_command_gives_a_step(box):
    flood = box.run("echo first; head -c 3000000 /dev/zero; echo last").output
    assert (flood[:5], flood[-5:]) == ("first", "last\n")
    assert f"left out {3_000_011 - MAX_OUTPUT_BYTES:,} bytes" in flood
    assert box.run("yes", timeout=0.2).timed_out
    assert box.run(r"cat; printf 'é\377'").output == "é\ufffd"
    assert box.run("kill -9 -1; kill -9 $$").exit_code == 137
    assert box.run("echo \0").exit_code == box.run("--help").exit_code == 127
    assert "Put it in a file" in box.run("#" * 200_000).output
    assert box.run("#" * 100_000 + "\npwd").output == "/home\n"


def test_files_are_read_and_written_as_the_agent(box, toy):
    content = os.urandom(300_000)
    box.write("-a b/$(c).bin", content)
    assert box.read("/home/-a b/$(c).bin", binary=True) == content
    box.write("empty", "")
    assert box.read("empty") == ""
    assert box.run("stat -c %U empty").output == "nonroot\n"
    answers = f"{toy['data_dir']}/toy/prepared/private/answers.csv"
    assert os.path.exists(answers)
    box.run(f"ln -s {answers} link; mkfifo pipe; truncate -s {MAX_READ_BYTES + 1} large")
    reasons = {"link": "no such file", answers: "no such", "pipe": "regular", "large": "64 MiB"}
    for path, reason in reasons.items():
        with pytest.raises(mle.MleBenchError, match=reason):
            box.read(path)
    for path in ("data/train.csv", "link", "pipe", "/usr/new"):
        with pytest.raises(mle.MleBenchError, match=f"cannot write {path}"):
            box.write(path, content)


def test_the_cap_holds_whatever_the_owner_does(toy):
    with mle.sandbox("toy", time_limit=1, **toy) as box:
        assert box.run("sleep 600", timeout="1h").timed_out
        wait_until((box.folder / "result.json").exists)
        late = box.run("echo late")
        assert (late.output, late.timed_out) == ("the attempt has reached its time limit.\n", True)
        with pytest.raises(mle.MleBenchError, match="time limit"):
            box.write("submission/submission.csv", toy_submission())
        result = box.finish()
    assert (result.timed_out, result.cause, result.fault) == (True, "time-limit", None)


def test_threads_share_a_run_folder_and_a_lost_supervisor_is_a_fault(toy, tmp_path):
    def rollout(number):
        with mle.sandbox("toy", run_dir=tmp_path, **toy) as box:
            box.write("mine", str(number))
            assert box.read("mine") == str(number)
            if number == 0:
                psutil.Process(box._state.heartbeat().pid).kill()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(rollout, range(3)))
    results = mle.load_run(tmp_path).results
    assert [result.seed for result in results] == [0, 1, 2]
    assert sorted(result.cause for result in results) == ["machine", *["no-submission"] * 2]
    with pytest.raises(mle.MleBenchError, match="has seed 1"):
        mle.sandbox("toy", run_dir=tmp_path, seed=1, **toy)


@pytest.mark.parametrize("runtime", ["docker", "bubblewrap"])
def test_no_sandbox_outlives_its_owner(toy, runtime, tmp_path):
    require(runtime)
    seconds = nap()
    options = toy | {"runtime": runtime, "run_dir": str(tmp_path / f"run{seconds}")}
    # The fork has every descriptor of its parent's, and lives on.
    script = f"""
import os, sys, pytest_mlebench as mle
box = mle.sandbox("toy", **{options!r})
box.run("setsid sleep {seconds} &")
if os.fork():
    print("forked", flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    def containers():
        name = {"name": f"mle-run{seconds}-toy-seed0"}
        return runtime == "docker" and load_runtime(runtime).api.containers(all=True, filters=name)

    with subprocess.Popen([sys.executable, "-c", script], **pipes) as owner:
        assert owner.stdout.readline()
        wait_until(lambda: sleepers(seconds))
        assert bool(containers()) == (runtime == "docker")
        owner.kill()
        scratch = tmp_path / f"run{seconds}/toy/seed-0/.scratch"
        wait_until(lambda: not (sleepers(seconds) or scratch.exists() or containers()), 30)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 3}, "seeds: this is an option of a whole run"),
        ({"seed": -1}, "seed: expected a whole number"),
        ({"time_limt": 3}, "Did you mean 'time_limit'"),
        ({"time_limit": "soon"}, "time_limit: 'soon' is not a positive duration"),
    ],
)
def test_a_bad_option_starts_nothing(toy, options, message):
    with pytest.raises(mle.MleBenchError, match=message):
        mle.sandbox("toy", **toy | options)
