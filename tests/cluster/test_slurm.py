"""Against a real Slurm: run these under `.ci/with-slurm`."""

import contextlib
import json
import os
import re
import secrets
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.project import SUBMIT_PERFECT, require, wait_until
from tests.runtimes.driver import install_driver

pytestmark = [
    pytest.mark.xdist_group("slurm"),  # the cluster has room for one test at a time
    pytest.mark.skipif(
        not os.environ.get("MLEBENCH_TEST_SLURM"), reason="needs the cluster of .ci/with-slurm"
    ),
]


def slurm(*command):
    return subprocess.check_output(command, text=True)


def jobs(*filters):
    """Ids by name."""
    listing = slurm("squeue", "-h", "-o", "%j %i", *filters)
    return dict(line.split() for line in listing.splitlines())


@pytest.fixture
def cluster(project):
    wait_until(lambda: not jobs())  # the last test's may be winding down
    project.options += ["--mle-slurm=partition=main", "--mle-runtime=process", "--mle-gpus=auto"]
    project.toy()
    (project.root / "hold").touch()
    project.agent(
        f"echo $SEED >> {project.root}/starts\n"
        f"while [ -e {project.root}/hold ]; do sleep 0.1; done\n"
        f'[ -n "$OWN_TOKEN" ] || exit 1 {SUBMIT_PERFECT}',
        toml='network = "none"\nsecrets = ["OWN_TOKEN"]',
    )
    project.env["OWN_TOKEN"] = secrets.token_hex(12)
    (project.root / "starts").touch()
    project.starts = lambda: sorted((project.root / "starts").read_text().split())
    yield project
    (project.root / "hold").unlink(missing_ok=True)


def test_a_job_cancelled_from_outside_is_retried(cluster):
    process = cluster.start()
    wait_until(cluster.starts)
    (job_id,) = wait_until(lambda: [i for name, i in jobs().items() if name.endswith("toy-seed-0")])
    subprocess.run(["scancel", job_id], check=True)
    wait_until(lambda: len(cluster.starts()) == 2)
    (cluster.root / "hold").unlink()
    assert cluster.finish(process).code == 0
    assert cluster.result()["retries"] == 1
    files = [path for path in cluster.run_dir.rglob("*") if path.is_file()]
    assert not [path for path in files if cluster.env["OWN_TOKEN"].encode() in path.read_bytes()]


def test_killing_pytest_and_resuming_submits_nothing_twice(cluster):
    options = ("--mle-seeds=4", "--mle-time-limit=2m", "-n", "2")
    first = cluster.start(*options)
    # Three run and one queues. submitit puts this file in place last.
    wait_until(lambda: len(list(cluster.run_dir.glob("*/*/.state/slurm/*_submitted.pkl"))) == 4)
    os.killpg(first.pid, signal.SIGKILL)
    first.wait()
    second = cluster.start(*options, "--mle-resume")
    wait_until(lambda: "to run" in second.stem.with_suffix(".log").read_text())
    (cluster.root / "hold").unlink()
    assert cluster.finish(second).code == 0
    assert cluster.starts() == ["0", "1", "2", "3"]
    assert len(list(cluster.run_dir.rglob("*_log.out"))) == 4


def test_an_interrupt_cancels_only_this_runs_jobs(cluster):
    submit = ["sbatch", "--parsable", "--hold", "-J", "decoy", "-o", os.devnull, "--wrap=true"]
    decoy = subprocess.check_output(submit, text=True).strip()
    try:
        process = cluster.start("--mle-seeds=4")
        wait_until(lambda: len(cluster.starts()) == 3)
        process.send_signal(signal.SIGINT)
        assert cluster.finish(process).code == pytest.ExitCode.INTERRUPTED
        wait_until(lambda: jobs() == {"decoy": decoy})
    finally:
        subprocess.run(["scancel", decoy], check=True)
    (cluster.root / "hold").unlink()
    assert cluster.run("--mle-seeds=4", "--mle-resume").code == 0
    assert [cluster.result(seed=seed)["retries"] for seed in range(4)] == [0] * 4


@pytest.mark.parametrize(
    ("partition", "reason"), [("absent", "invalid partition"), ("short", "partition allows 15.")]
)
def test_a_job_that_would_never_run_is_one_usage_error(cluster, partition, reason):
    ran = cluster.run(f"--mle-slurm=partition={partition}", "--mle-gpus=none")
    assert (ran.code, reason in ran.output.lower()) == (4, True)


@pytest.mark.parametrize(
    ("settings", "share", "asked"),
    [
        # Of 8,000 MiB, each supervisor gets 512, and a tenth and 1 GiB of the rest are kept back.
        ("", (1, 2560 << 20), "--mem=3328M"),
        (",mem-per-cpu=2G", (None, None), "--mem-per-cpu=2G"),
    ],
)
def test_attempts_with_a_gpu_share_their_node_evenly(cluster, settings, share, asked):
    install_driver(cluster)
    process = cluster.start(f"--mle-slurm=partition=gpu{settings}", "--mle-seeds=2")
    wait_until(lambda: len(cluster.starts()) == 2 or process.poll() is not None)
    (cluster.root / "hold").unlink()
    assert cluster.finish(process).code == 0
    conditions = json.loads((cluster.run_dir / "run.json").read_text())["conditions"]
    assert (conditions.get("cpus"), conditions.get("memory_bytes")) == share
    assert sorted(cluster.result(seed=seed)["gpus"] for seed in (0, 1)) == [["0"], ["1"]]
    assert asked in next(cluster.attempt().glob(".state/slurm/*.sh")).read_text()


def test_a_broken_node_fails_the_rehearsal_and_is_avoided_by_a_retry(project):
    require("bubblewrap")
    project.toy()
    project.agent(SUBMIT_PERFECT)
    # A container gets no variables, so the wrapper reads those of its supervisor.
    wrapper = project.root / "bwrap"
    wrapper.write_text(
        "#!/bin/sh\ngrep -qa SLURMD_NODENAME=node1 /proc/$PPID/environ && echo jam && exit 1\n"
        f'exec {shutil.which("bwrap")} "$@"\n'
    )
    wrapper.chmod(0o755)
    project.env["PATH"] = f"{project.root}:{project.env['PATH']}"
    project.options += ["--mle-runtime=bubblewrap", "--mle-slurm=exclude=node2"]
    wait_until(lambda: not jobs())  # Slurm then prefers node1.
    project.env["PYTEST_MLEBENCH_REHEARSE"] = "auto"
    ran = project.run()
    assert (ran.code, bool(re.search(r"(?s)rehearsal failed.*\bjam\b", ran.output))) == (4, True)
    wait_until(lambda: not jobs())
    project.env["PYTEST_MLEBENCH_REHEARSE"] = "never"
    assert (project.run().code, project.result()["retries"]) == (0, 1)
    scripts = (path.read_text() for path in project.attempt().glob(".state/slurm/*.sh"))
    assert any("--exclude=node2,node1" in script for script in scripts)


def see_run_folder_late(project, seconds):
    """pytest, but no job, sees the folder through a mount that caches lookups as NFS does."""
    caching = ",".join(f"{kind}_timeout={seconds}" for kind in ("negative", "entry", "attr"))
    project.run_dir.mkdir()
    script = project.root / "late-python"
    script.write_text(
        "#!/usr/bin/env -S unshare --mount sh\n"
        f"bindfs --multithreaded --enable-lock-forwarding -o {caching} run run || exit\n"
        f'{project.python} "$@"; code=$?; umount --lazy run; exit $code\n'
    )
    script.chmod(0o755)
    project.python = script


@contextlib.contextmanager
def a_node_goes_down(project):
    """As in a power cut: a running attempt's processes end unwarned, and its slurmd is silent."""

    def running():
        files = project.run_dir.glob("*/seed-0/.state/status.json")
        statuses = (json.loads(file.read_text()) for file in files)
        return next((status["pid"] for status in statuses if status["phase"] == "running"), None)

    supervisor = psutil.Process(wait_until(running))
    node = supervisor.environ()["SLURMD_NODENAME"]
    pid_file = Path(os.environ["SLURM_CONF"]).with_name(f"{node}.pid")
    daemon = psutil.Process(int(pid_file.read_text()))
    step = next(parent for parent in supervisor.parents() if parent.name() == "slurmstepd")
    daemon.suspend()
    try:
        for process in (step, *step.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        # The controller would do this by itself, after SlurmdTimeout.
        slurm("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")
        yield
    finally:
        daemon.resume()
        subprocess.run(["scontrol", "update", f"NodeName={node}", "State=RESUME"])


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_scores_are_the_local_ones_though_a_node_goes_down_and_results_are_late(project):
    options = ("--mle-agent=baseline", "--mle-split=starter", "--mle-runtime=bubblewrap")
    late_sec, launcher = 20, "--mle-slurm"
    if not os.environ.get("MLEBENCH_TEST_WHOLE_SUITE"):
        project.toy()
        project.agent(f"sleep 3 {SUBMIT_PERFECT}")
        options = options[-1:]
        late_sec, launcher = 3, "--mle-slurm=result-wait=5s"
    wait_until(lambda: not jobs())
    locally = project.start(*options, "--mle-run-dir=local")
    see_run_folder_late(project, late_sec)
    process = project.start(*options, launcher)
    with a_node_goes_down(project):
        on_slurm, local = project.finish(process).cases, project.finish(locally).cases
    assert all(case.properties["score"] for case in local.values())
    for name, case in local.items():
        assert on_slurm[name].properties | {"restarts": "0"} == case.properties
    results = [json.loads(path.read_text()) for path in project.run_dir.glob("*/*/result.json")]
    assert sum(result["retries"] for result in results) == 1
