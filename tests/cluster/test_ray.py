"""Against a real Ray cluster and a real S3 server, which `cloud.py` starts."""

import contextlib
import json
import os
import random
import secrets
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from pytest_mlebench.catalogue.data import CompetitionData
from pytest_mlebench.catalogue.registry import Catalogue
from pytest_mlebench.running.remote.saves import interval_sec
from tests.cluster.cloud import ADDRESS, BUCKET, CLIENT_ADDRESS, HEAD, Cloud, why_unavailable
from tests.project import SUBMIT_PERFECT, require, wait_until
from tests.runtimes.driver import install_driver

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(1800),
    pytest.mark.xdist_group("ray"),
    pytest.mark.skipif(bool(why_unavailable()), reason=why_unavailable() or ""),
]
_IS_WHOLE = bool(os.environ.get("MLEBENCH_TEST_WHOLE_SUITE"))
_WHOLE_ONLY = pytest.mark.skipif(not _IS_WHOLE, reason="set MLEBENCH_TEST_WHOLE_SUITE")


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    require("bubblewrap")
    with Cloud(hidden=tmp_path_factory.getbasetemp()) as cloud:
        yield cloud


@pytest.fixture
def remote(project, cloud):
    """A project whose runs go to the cluster and into the bucket."""
    place = f"{BUCKET}/{secrets.token_hex(4)}"
    project.run_url, project.data_url = f"{place}/run", f"{place}/data"
    project.env |= cloud.variables | {"XDG_CACHE_HOME": str(project.root / "cache")}
    project.on_ray = [f"--mle-launcher=ray,address={ADDRESS}", f"--mle-run-dir={project.run_url}"]
    project.options += ["--mle-cpus=1", "--mle-memory=2G"]
    return project


def command(project, *words):
    line = [sys.executable, "-m", "pytest_mlebench", *words]
    done = subprocess.run(line, cwd=project.root, env=project.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def copy_of_run(project):
    script = "import sys; from pytest_mlebench.records.mirror import local_copy as f; "
    line = [sys.executable, "-c", f"{script}print(f(sys.argv[1]))", project.run_url]
    return project.root / subprocess.check_output(line, env=project.env, text=True).strip()


def working(cloud, number):
    """The markers of the agents that are at work on a node."""
    return list(cloud.disk(number).glob("cache/*/tries/*/*/seed-*/code/working"))


def test_scores_are_the_local_ones(remote, request):
    names = ["starter-rodent-weights"]
    preparing = [["-c", names[0]]]
    if _IS_WHOLE:
        download = request.getfixturevalue("real_data")("kaggle/spaceship-titanic")
        preparing = [["--split", "starter"], ["-c", "spaceship-titanic", "--raw", download]]
        names = ["spaceship-titanic"]
        remote.options.append("--mle-split=starter")
    for words in preparing:
        for data_dir in (remote.data_url, remote.root / "data"):
            command(remote, "prepare", *words, "--data-dir", data_dir)
    remote.options += ["--mle-agent=baseline", f"--mle-competition={names[0]}"]
    locally = remote.start("--mle-runtime=bubblewrap")
    remote.env["PYTEST_MLEBENCH_REHEARSE"] = "always"
    on_ray = remote.run(*remote.on_ray, f"--mle-data-dir={remote.data_url}").cases
    scores = {name: case.properties["score"] for name, case in on_ray.items()}
    assert all(scores.values())
    assert scores == {n: c.properties["score"] for n, c in remote.finish(locally).cases.items()}

    remote.env["XDG_CACHE_HOME"] = str(remote.root / "another-machine")
    command(remote, "compare", remote.run_dir, remote.run_url)
    command(remote, "bundle", remote.run_url, "--output", "run.zip")
    command(remote, "verify", "run.zip", "--data-dir", "data")


def test_an_attempt_outlives_pytest_and_nothing_secret_is_stored(remote, cloud):
    remote.toy()
    remote.env["OWN_TOKEN"] = token = secrets.token_hex(16)
    remote.agent(
        """
        echo "$OWN_TOKEN" | tee "$CODE_DIR/token"; [ ${#OWN_TOKEN} = 32 ] || exit 1
        env; cat /proc/self/mountinfo; ls -R /.mle /home/agent
        touch "$CODE_DIR/working"
        until [ -e "$CODE_DIR/go" ]; do sleep 0.1; done
        """
        + SUBMIT_PERFECT,
        toml='network = "none"\nsecrets = ["OWN_TOKEN"]',
    )
    remote.options += [*remote.on_ray, "--mle-seeds=2"]
    first = remote.start()
    wait_until(lambda: len(working(cloud, 1) + working(cloud, 2)) == 2, 240)
    assert [] in (working(cloud, 1), working(cloud, 2)), "the seeds share a node, and its data"
    remote.env["XDG_CACHE_HOME"] = str(remote.root / "another-machine")
    rival = remote.run("--mle-resume")
    assert (rival.code, "another pytest run is using s3://" in rival.output) == (4, True)
    assert "2 running" in command(remote, "report", remote.run_url)

    os.killpg(first.pid, signal.SIGKILL)
    if _IS_WHOLE:  # Ray may take a minute and more to let a client in.
        remote.options.append(f"--mle-launcher=ray,address={CLIENT_ADDRESS}")
    second = remote.start("--mle-resume")
    log = second.stem.with_suffix(".log")
    wait_until(lambda: "to run" in log.read_text() or second.poll() is not None, 240)
    stored = cloud.bucket_content()
    for marker in working(cloud, 1) + working(cloud, 2):
        marker.with_name("go").touch()
    assert list(remote.finish(second).outcomes.values()) == ["passed"] * 2

    attempts = list(copy_of_run(remote).glob("toy/seed-*"))
    assert [json.loads((a / "result.json").read_text())["retries"] for a in attempts] == [0, 0]
    stored += cloud.bucket_content() + cloud.ray_logs()
    for secret in (token, cloud.credentials["AWS_SECRET_ACCESS_KEY"]):
        assert secret.encode() not in stored
    seen = (attempts[0] / "logs/console.log").read_text()
    assert "SUBMISSION_DIR=" in seen
    assert [
        word for word in ("AWS_", "s3://", remote.run_url.split("/")[3], ":8333") if word in seen
    ] == []


def test_a_runtime_that_does_not_isolate_is_refused(remote):
    remote.toy()
    ran = remote.run(*remote.on_ray, "--mle-agent=dummy", "--mle-runtime=process")
    assert (ran.code, "isolates nothing" in ran.output) == (4, True)


def test_the_75_do_not_run_on_cpus_unasked(remote):
    """The cluster may be one that starts its GPU nodes on demand."""
    data = CompetitionData(Catalogue().get("leaf-classification"), remote.root / "data")
    for file in (data.answers, data.sample_submission):
        file.parent.mkdir(parents=True)
        file.write_text("id\n1\n")
    remote.options += [*remote.on_ray, "--mle-agent=dummy", "--mle-gpus=auto"]
    ran = remote.run("--mle-competition=leaf-classification")
    assert (ran.code, "pass --mle-gpus-per-attempt=1" in ran.output) == (4, True)


def test_a_wrong_secret_for_the_bucket_is_named(remote):
    remote.toy()
    remote.env["AWS_SECRET_ACCESS_KEY"] = "wrong"
    ran = remote.run(*remote.on_ray, "--mle-agent=dummy")
    assert (ran.code, "refuses the credentials (403 Forbidden" in ran.output) == (4, True)
    line = [sys.executable, "-m", "pytest_mlebench", "report", remote.run_url]
    report = subprocess.run(line, env=remote.env, capture_output=True, text=True)
    assert "variables that begin with AWS_" in report.stderr


@_WHOLE_ONLY
def test_a_node_that_cannot_reach_the_bucket_is_left_out(remote, cloud):
    remote.toy()
    remote.agent(SUBMIT_PERFECT)
    remote.env["AWS_ENDPOINT_URL"] = remote.env["AWS_ENDPOINT_URL"].replace(
        "127.0.0.1", "localhost"
    )
    hosts = "echo 127.0.0.9 localhost > hosts && mount --bind hosts /etc/hosts"
    cloud.start_node(3, prelude=hosts)
    ran = remote.run(*remote.on_ray, "--mle-runtime=bubblewrap")
    cloud.kill_node(3)
    assert (ran.code, "left out. 127.0.1.3: it cannot reach s3://" in ran.output) == (0, True)


# It passes its connections on to the head's port for clients, as a user's tunnel does.
_TUNNEL = """
import asyncio, sys

async def copy(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()

async def serve(reader, writer):
    far_reader, far_writer = await asyncio.open_connection(sys.argv[1], 10001)
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

async def main():
    await (await asyncio.start_server(serve, "127.0.0.1", 10002)).serve_forever()

asyncio.run(main())
"""


@contextlib.contextmanager
def tunnel():
    with subprocess.Popen([sys.executable, "-c", _TUNNEL, HEAD]) as process:
        try:
            yield "ray://127.0.0.1:10002"
        finally:
            process.kill()


@_WHOLE_ONLY
def test_a_lost_connection_is_made_again_and_starts_no_cluster(remote, cloud):
    remote.toy()
    waiting = 'touch "$CODE_DIR/working"; until [ -e "$CODE_DIR/go" ]; do sleep 0.1; done'
    remote.agent(waiting + SUBMIT_PERFECT)
    remote.env["RAY_CLIENT_RECONNECT_GRACE_PERIOD"] = "1"
    with tunnel() as address:
        process = remote.start(*remote.on_ray, f"--mle-launcher=ray,address={address}")
        (marker,) = wait_until(lambda: working(cloud, 1) + working(cloud, 2), 240)
    time.sleep(45)
    children = [child.name() for child in psutil.Process(process.pid).children(recursive=True)]
    marker.with_name("go").touch()
    with tunnel():
        assert remote.finish(process).outcomes == {"toy-seed0": "passed"}
    assert children == []
    assert json.loads((copy_of_run(remote) / "toy/seed-0/result.json").read_text())["retries"] == 0


# Each step is a second's work, and is noted with the try that did it.
_COUNTING = """
touch "$CODE_DIR/steps" "$CODE_DIR/working"
while [ "$(wc -l < "$CODE_DIR/steps")" -lt "$MLE_ARG_STEPS" ]; do
  sleep 1; echo "${MLE_CONTINUED:-1}" >> "$CODE_DIR/steps"
done
"""


@pytest.mark.parametrize("ending", ["notice", "SIGTERM"])
def test_a_try_that_is_warned_loses_nothing(remote, cloud, ending):
    """Under the default time limit, no save falls due."""
    remote.toy()
    remote.agent(
        """
        [ -n "$MLE_CONTINUED" ] || { echo kept > ~/note; touch "$CODE_DIR/working"; sleep 600; }
        grep -q kept ~/note || exit 1
        """
        + SUBMIT_PERFECT,
        toml='network = "none"\ncontinues = true',
    )
    process = remote.start(*remote.on_ray)
    number = wait_until(lambda: next((n for n in (1, 2) if working(cloud, n)), None), 240)
    if ending == "notice":
        cloud.give_notice(number)
    else:
        process.terminate()
        assert remote.finish(process).code == pytest.ExitCode.INTERRUPTED
        assert not working(cloud, number)
        process = remote.start(*remote.on_ray, "--mle-resume")
    assert remote.finish(process).outcomes == {"toy-seed0": "passed"}
    result = json.loads((copy_of_run(remote) / "toy/seed-0/result.json").read_text())
    assert result["retries"] == {"notice": 1, "SIGTERM": 0}[ending]
    if ending == "notice":
        cloud.kill_node(number)
        cloud.start_node(number)


@_WHOLE_ONLY
def test_a_node_that_cannot_isolate_is_left_out(remote, cloud):
    remote.toy()
    remote.agent(SUBMIT_PERFECT)
    broken = cloud.root / "broken"
    broken.mkdir()
    (broken / "bwrap").symlink_to("/bin/false")
    cloud.start_node(3, variables={"PATH": f"{broken}:{os.environ['PATH']}"})
    ran = remote.run(*remote.on_ray, "--mle-runtime=bubblewrap", "--mle-seeds=6")
    cloud.kill_node(3)
    assert (ran.code, "a Ray node is left out. 127.0.1.3" in ran.output) == (0, True)
    assert not list(cloud.disk(3).glob("cache/*/tries"))


@_WHOLE_ONLY
def test_attempts_take_their_fractions_of_stand_in_gpus(remote, cloud):
    remote.toy()
    waiting = 'touch "$CODE_DIR/working"; until [ -e "$CODE_DIR/go" ]; do sleep 0.1; done'
    remote.agent(waiting + SUBMIT_PERFECT)
    node = SimpleNamespace(root=cloud.root, env={})
    install_driver(node)
    devices = (
        "mkdir dev && mount -t tmpfs none dev && mkdir -m 1777 dev/shm && cp -a /dev/null "
        "/dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev && for name in 0 1 ctl -uvm; "
        "do cp -a /dev/null dev/nvidia$name; done && mount --bind dev /dev"
    )
    cloud.start_node(4, "--num-gpus=2", "--num-cpus=8", variables=node.env, prelude=devices)
    options = ("--mle-gpus=auto", "--mle-gpu-memory=24G", "--mle-seeds=7", "--mle-memory=1G")
    process = remote.start(*remote.on_ray, *options)
    wait_until(lambda: len(working(cloud, 4)) == 6 or process.poll() is not None, 200)
    first_six = [marker.parents[1].name for marker in working(cloud, 4)]
    while process.poll() is None:
        for marker in working(cloud, 4):
            with contextlib.suppress(FileNotFoundError):
                marker.with_name("go").touch()
        time.sleep(0.2)
    cloud.kill_node(4)
    assert remote.finish(process).code == 0
    results = [copy_of_run(remote) / "toy" / seed / "result.json" for seed in first_six]
    assert sorted(json.loads(one.read_text())["gpus"][0] for one in results) == [*"000111"]


def test_each_attempt_is_graded_once_though_nodes_and_the_bucket_fail(remote, cloud):
    """The whole form kills a node about every minute, and pytest once."""
    steps, seeds, kills, away_sec = 20, 2, 1, 3
    if _IS_WHOLE:
        steps, seeds, kills, away_sec = 150, 6, 4, 30
    remote.toy()
    remote.agent(_COUNTING + SUBMIT_PERFECT, toml='network = "none"\ncontinues = true')
    limit_sec = 3 * steps + 60
    save_sec = interval_sec(limit_sec)
    remote.options += [*remote.on_ray, f"--mle-seeds={seeds}", f"--mle-agent-arg=steps={steps}"]
    remote.options.append(f"--mle-time-limit={limit_sec}")
    process = remote.start()
    done_when_killed = {}  # By the seed's folder and the try.

    def busy_node():
        for number in random.sample((1, 2), 2):
            # A try's folder may be filling from its save, or going.
            with contextlib.suppress(FileNotFoundError):
                texts = [m.with_name("steps").read_text() for m in working(cloud, number)]
                if texts and min(len(text.split()) for text in texts) > 3 * save_sec:
                    return number
        return None

    for kill in range(kills):
        number = wait_until(busy_node, 400)
        cloud.kill_node(number)
        for marker in working(cloud, number):
            tries = marker.with_name("steps").read_text().split()
            done_when_killed[marker.parents[1].name, tries[-1]] = tries.count(tries[-1])
        cloud.start_node(number)
        if kill == 0:
            cloud.kill_s3()
            time.sleep(away_sec)
            cloud.start_s3()
        if kill == 1:
            os.killpg(process.pid, signal.SIGKILL)
            process = remote.start("--mle-resume")
        if _IS_WHOLE:
            time.sleep(45)
    assert list(remote.finish(process).outcomes.values()) == ["passed"] * seeds

    run = copy_of_run(remote)
    assert json.loads((run / "grading_report.json").read_text())["total_runs"] == seeds
    lost = []
    for (seed, number), done in done_when_killed.items():
        result = json.loads((run / "toy" / seed / "result.json").read_text())
        kept = (run / "toy" / seed / "code/steps").read_text().split()
        assert len(kept) == steps <= result["elapsed_sec"] + 10 * result["retries"]
        assert result["elapsed_sec"] <= limit_sec
        lost.append(done - kept.count(number))
    print("steps lost to each kill:", lost)
    assert lost
    assert max(lost) <= save_sec + 2  # A save takes a moment itself.
