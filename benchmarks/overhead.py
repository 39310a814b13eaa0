"""What the harness costs: per attempt, beside `docker run`, and in an unrelated pytest run.

Run: python -m benchmarks.overhead [PYTHON] [--attempts 20] [--rounds 3] [--pairs 40]

PYTHON has another version of this package, whose attempts are then timed in turn with ours.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.workload import Workload
from pytest_mlebench.runtimes.host_environment import describe_host_environment
from pytest_mlebench.runtimes.registry import load_runtime


def timed(command: list[str], folder: Path) -> float:
    variables = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, env=variables, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def per_attempt(root: Path, other_python: str | None, attempts: int, rounds: int) -> None:
    host = describe_host_environment(Path(sys.executable), ())
    image = str(load_runtime("docker").host_environment(host).image)
    bare_command = ["docker", "run", "--rm", "--network=none", "-v", "/usr:/usr:ro", image]
    scripts = {
        "no-op": "true",
        "no-op with a submission to grade": "cp $DATA_DIR/sample_* $SUBMISSION_DIR/submission.csv",
    }
    loads = {}
    for name, script in scripts.items():
        loads[name] = Workload(root / str(len(loads)), script, {"toy": 60})
        if other_python:
            other = Workload(root / str(len(loads)), script, {"toy": 60})
            other.python = other_python
            loads[f"{name}, in the other version"] = other
    options = ("--mle-runtime=docker", f"--mle-seeds={attempts}")
    bare: list[float] = []
    ours: dict[str, list[float]] = {name: [] for name in loads}
    for run in map(str, range(rounds)):
        bare += [timed([*bare_command, "bash", "-c", "true"], root) for _ in range(attempts)]
        for name, load in loads.items():
            ours[name].append(load.seconds(run, *options) / attempts)
            load.spans(run)
    print(f"bare docker run: {statistics.mean(bare):.3f} s")
    for name, times in ours.items():
        ratio = statistics.mean(times) / statistics.mean(bare)
        print(f"{name}: {statistics.mean(times):.3f} s per attempt, {ratio:.2f} times that")


def unrelated_run(root: Path, count: int) -> None:
    (root / "test_other.py").write_text("def test_sum():\n    assert 1 + 1 == 2\n")
    command = [sys.executable, "-m", "pytest", "-q", "test_other.py"]
    pairs = [
        (timed(command, root), timed([*command, "-p", "no:mlebench"], root)) for _ in range(count)
    ]
    added = statistics.median(on - off for on, off in pairs)
    without = statistics.median(off for _, off in pairs)
    print(f"an unrelated pytest run of {without * 1000:.0f} ms: {added * 1000:+.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", nargs="?")
    parser.add_argument("--attempts", type=int, default=20, help="in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pairs", type=int, default=40, help="of unrelated runs")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        per_attempt(Path(folder), given.python, given.attempts, given.rounds)
        unrelated_run(Path(folder), given.pairs)
