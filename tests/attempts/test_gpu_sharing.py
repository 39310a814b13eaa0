"""Shares of a GPU, and strangers on one. The driver is a stand-in, with two GPUs of 80 GiB."""

import json
import os
import subprocess
import sys

import pytest

from pytest_mlebench.attempts.hardware import gpu_watch, leases
from pytest_mlebench.attempts.hardware.gpu_use import GpuUse
from pytest_mlebench.attempts.hardware.leases import Lease, lease_gpus
from pytest_mlebench.attempts.hardware.variables import GPU_SHARE_SCRIPT, share_variables
from pytest_mlebench.records.environment import Gpu
from pytest_mlebench.records.result import Resources
from pytest_mlebench.records.run import Conditions
from pytest_mlebench.results.gpu_use import overstep_in_words
from pytest_mlebench.support.errors import MleBenchError
from tests.project import SUBMIT_PERFECT, wait_until
from tests.runtimes.driver import TAKE_IN_SHELL, give_device_files, install_driver, stranger

GIB = 1 << 30
GPU = Gpu(name="0", uuid="GPU-a", minor=0, memory_bytes=80 * GIB)
STRANGER = 1  # This process exists, and is no child of ours.


@pytest.fixture
def driver(project):
    project.options.append("--mle-runtime=process")
    project.toy()
    return install_driver(project)


@pytest.fixture
def held(monkeypatch, tmp_path):
    """The GiB that each pid holds on `GPU`. Those under None are not listed."""
    monkeypatch.setenv("PYTEST_MLEBENCH_LEASE_DIR", str(tmp_path))
    gibibytes = {}

    def read(*_):
        listed = {pid: size * GIB for pid, size in gibibytes.items() if pid}
        used = sum(gibibytes.values()) * GIB
        return GpuUse(80 * GIB, used, 50, listed, frozenset(listed), lists_processes=True)

    monkeypatch.setattr(leases.GpuReader, "__enter__", lambda self: self)
    monkeypatch.setattr(leases.GpuReader, "read", read)
    return gibibytes


def give_up():
    raise TimeoutError


def room(gibibytes=None):
    return leases.look_for_room([GPU], gibibytes and gibibytes * GIB)[0][:2]


def test_shares_of_any_sizes_fill_a_gpu_and_keep_whole_leases_out(held):
    with lease_gpus([GPU], 1, give_up, 24 * GIB), lease_gpus([GPU], 1, give_up, 40 * GIB):
        held[os.getpid()] = 30  # A neighbour's use is within what it was promised.
        assert [room(16), room(17), room()] == [(1, 5), (0, 4), (0, 1)]
        held[STRANGER] = 10
        assert room(16) == (0, 4)
    held.clear()
    with lease_gpus([GPU], 1, give_up):
        assert room(16) == (0, 5)


def test_shares_spread_over_the_gpus(held):
    pool = [GPU, Gpu(name="1", uuid="GPU-b", memory_bytes=80 * GIB)]
    with lease_gpus(pool, 1, give_up, GIB) as one, lease_gpus(pool, 1, give_up, GIB) as other:
        assert one.gpus + other.gpus == tuple(pool)


@pytest.mark.parametrize(
    ("others", "is_whole"), [({STRANGER: 8}, True), ({STRANGER: 9}, False), ({None: 10}, False)]
)
def test_a_gpu_is_whole_if_nine_tenths_are_free(held, monkeypatch, others, is_whole):
    held |= others
    assert room() == (is_whole, is_whole)
    if not is_whole:
        monkeypatch.setattr(leases, "_STRANGER_PATIENCE_SEC", 0)
        with pytest.raises(MleBenchError, match="GPU 0 is in use by"), lease_gpus([GPU], 1, list):
            pass


@pytest.mark.parametrize("pid", [None, 2**22 + 1], ids=["unlisted", "another namespace's"])
def test_an_agent_is_never_its_own_stranger_where_pids_do_not_match(held, monkeypatch, pid):
    monkeypatch.setattr(gpu_watch, "sees_every_process", lambda: False)
    monkeypatch.setattr(gpu_watch, "_UNLISTED_SEC", 0)
    with gpu_watch.GpuWatch(Lease((GPU,)), os.getpid(), give_up) as watch:
        held[pid] = 79
        watch.sample()
    assert (watch.usage().peak_bytes, watch.evidence([]).intruder) == (79 * GIB, None)


def test_a_strangers_load_and_memory_are_not_the_agents(held, monkeypatch):
    monkeypatch.setattr(gpu_watch, "sees_every_process", lambda: True)
    held[STRANGER] = 2
    with gpu_watch.GpuWatch(Lease((GPU,)), os.getpid(), give_up) as watch:
        pass
    assert watch.usage() == (None, 0, False)


def test_an_overstep_counts_though_it_was_over_between_two_readings(held):
    with lease_gpus([GPU], 1, give_up, 24 * GIB) as lease:
        for free_gibibytes, was_short in ((30, False), (3, True)):
            with gpu_watch.GpuWatch(lease, os.getpid(), give_up) as watch:
                leases.report_overstep(GPU, free_gibibytes * GIB)
            assert watch.evidence([]).was_short == was_short


def test_pytorch_is_told_its_share_as_cuda_starts_and_the_pythons_own_hook_still_runs(tmp_path):
    (tmp_path / "ours").mkdir()
    (tmp_path / "ours" / GPU_SHARE_SCRIPT.name).write_text(GPU_SHARE_SCRIPT.read_text())
    (tmp_path / "sitecustomize.py").write_text("print('own')")
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "__init__.py").write_text("from torch import cuda")
    (tmp_path / "torch" / "cuda.py").write_text(
        "queued = []; _lazy_call = queued.append; set_per_process_memory_fraction = print"
    )
    env = share_variables(Conditions(runtime="", gpu_memory_bytes=21 * GIB), [GPU])
    assert env["XLA_PYTHON_CLIENT_MEM_FRACTION"] == "0.250000"
    env["PYTHONPATH"] = f"{tmp_path / 'ours'}:{tmp_path}"
    program = "import torch; print('imported'); torch.cuda.queued[0]()"
    output = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
    assert output.split() == ["own", "imported", "0.25"]


def test_three_share_a_gpu_and_one_that_oversteps_loses_its_largest_process(project, driver):
    give_device_files(project)
    project.agent(
        TAKE_IN_SHELL
        + f"""grep Hardware /home/instructions.txt; echo $PYTHONPATH; ls ${{PYTHONPATH%:*}}
        touch $CODE_DIR/here; until [ -x $DATA_DIR/test.csv ]; do sleep 0.05; done
        case $SEED in
          0) take 3 2 || exit;;  # With more, the two that overstep could leave it short.
          1) take 10 600 & take 15 600; [ $? = 137 ] && kill -0 $! || exit 1;;
          2) take 25 600 || exit;;
        esac {SUBMIT_PERFECT}""",
        'network = "none"\nenvironment = { PYTHONPATH = "/mine" }',
    )
    options = ("--mle-gpus=0", "--mle-gpu-memory=24G", "--mle-runtime=bubblewrap", "--mle-seeds=3")
    process = project.start(*options, "-n", "auto")
    wait_until(lambda: process.poll() or len([*project.run_dir.glob("*/*/code/here")]) == 3)
    (project.root / "data/toy/prepared/public/test.csv").chmod(0o755)
    ran = project.finish(process)
    results = [project.result(seed=seed) for seed in range(3)]
    assert [(r["score"], r["cause"], r["notes"], r["retries"]) for r in results] == [
        (1, None, [], 0),
        (1, None, ["gpu-memory-kill"], 0),
        (None, "gpu-memory", ["gpu-memory-kill"], 0),
    ]
    resources = results[0]["resources"]
    assert resources["gpu_memory_bytes"] == 24 * GIB
    assert resources["peak_gpu_memory_bytes"] == 3 * GIB + (500 << 20)
    assert "24 GiB of a shared Stand-in GPU" in project.log()
    assert "/.mle/gpu-share:/mine\nsitecustomize.py" in project.log()
    assert "3 attempts to run, 3 at a time: at most 24.0 GPU hours" in ran.output
    record = json.loads((project.run_dir / "run.json").read_text())
    assert record["conditions"]["gpu_memory_bytes"] == 24 * GIB
    message = " ".join(ran.cases["toy-seed2"].message.split())
    assert "for exceeding its 24 GiB of the GPU. It had reached 25.5 GiB" in message
    assert "try --mle-gpu-memory=30G, with 2 on a GPU" in message
    page = (project.run_dir / "report.html").read_text()
    assert ("24 GiB of 1 x Stand-in" in page, "3.5 GiB on the GPU" in page) == (True, True)


def test_an_overstep_that_no_share_would_hold_is_sent_to_a_whole_gpu():
    resources = Resources(gpu_size_bytes=80 * GIB, peak_gpu_memory_bytes=41 * GIB)
    assert overstep_in_words(resources, 40 * GIB).endswith("to give it a whole GPU")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--mle-gpus=0", "--mle-gpu-memory=81G"], "the largest GPU has 80 GiB"),
        (["--mle-gpus=none", "--mle-gpu-memory=8G"], "each attempt has 0"),
    ],
)
def test_a_share_that_cannot_be_given_is_a_usage_error(project, driver, options, words):
    project.agent(SUBMIT_PERFECT)
    ran = project.run(*options)
    assert (ran.code, words in ran.output) == (4, True)


def test_a_strangers_gpu_is_passed_over_or_refused(project, driver):
    project.agent(TAKE_IN_SHELL + f"take 10 1.5 {SUBMIT_PERFECT}")
    (driver / "load").write_text("20")
    with stranger(project, 78) as process:
        who = f"(pid {process.pid}) with 78.5 GiB"
        refused = project.run("--mle-gpus=0")
        ran = project.run("--mle-gpus=auto")
    assert (refused.code, who in refused.output) == (4, True)
    assert (ran.code, who in ran.output, project.result()["gpus"]) == (0, True, ["1"])
    summary = " ".join(ran.output.split())
    assert "busy 20% of the time" in summary
    assert "--mle-gpu-memory=13G" in summary


@pytest.mark.parametrize(
    ("script", "faults", "notes"),
    [("take 1 0", [], ["gpu-intruder"]), ("take 10 0", ["gpu-taken"], [])],
    ids=["unharmed", "goes on with less"],
)
def test_a_stranger_who_comes_later_is_a_fault_if_the_agent_ran_short(
    project, driver, script, faults, notes
):
    go = project.root / "go"
    project.agent(
        TAKE_IN_SHELL + f"touch $CODE_DIR/here; until [ -e {go} ]; do sleep 0.05; done\n"
        f"{script} {SUBMIT_PERFECT}"
    )
    process = project.start("--mle-gpus=0")
    wait_until(lambda: process.poll() or (project.attempt() / "code" / "here").exists())
    with stranger(project, 76):
        go.touch()
        log = project.root / f"{process.stem}.log"
        wait_until(lambda: process.poll() is not None or "waiting: GPU 0 is in" in log.read_text())
    assert project.finish(process).code == 0
    result = project.result()
    assert ([fault["cause"] for fault in result["earlier_faults"]], result["notes"]) == (
        faults,
        notes,
    )
