"""A run from no data against a throttled mock of Kaggle, beside preparing first.

Sixteen competitions of unequal size and length share four workers. The agents only sleep.
Run: python -m benchmarks.downloads [SECONDS_OF_THE_LONGEST_ITEM]
"""

import argparse
import heapq
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.workload import Workload
from tests.preparing.mock_kaggle import TOKEN, MockKaggle
from tests.preparing.pictures import host

WORKERS = 4
HOURS = [24] * 4 + [12] * 6 + [6] * 6
MEGABYTES = [0] * 6 + [1] * 4 + [2] * 3 + [4, 8, 12]  # beside 0.3 that each has
OPTIONS = ("-p", "to_the_mock", "--mle-runtime=process", "-n", str(WORKERS))


def ideal_sec(lengths: dict[str, float], arrivals: dict[str, float]) -> float:
    """Each free worker at once takes the longest item that has arrived, at no cost."""
    free, left = [0.0] * WORKERS, dict(lengths)
    while left:
        now = max(free[0], min(arrivals[name] for name in left))
        name = max((name for name in left if arrivals[name] <= now), key=left.__getitem__)
        heapq.heapreplace(free, now + left.pop(name))
    return max(free)


def measure(root: Path, longest_sec: float, *, prepares_first: bool) -> tuple[float, float]:
    """The whole wall time, and the ideal for the times at which the downloads ended."""
    kaggle, ended = MockKaggle(), {}
    load = Workload(root, 'sleep "${COMPETITION_ID#*-}"', {})
    (root / "to_the_mock.py").write_text(kaggle.redirection)
    shuffled = [h * longest_sec / 24 for h in random.Random(0).sample(HOURS, len(HOURS))]
    lengths = {f"c{n:02}-{length:g}": length for n, length in enumerate(shuffled)}
    for (name, length), size in zip(lengths.items(), MEGABYTES, strict=True):
        definition = host(kaggle, root, name, padding=size << 20).competition.folder
        definition /= "competition.toml"
        definition.write_text(f'time_limit = "{length + 10}"\n{definition.read_text()}')
    # All downloads together take one and a half times the longest item.
    kaggle.bytes_per_sec = speed = sum(map(len, kaggle.files.values())) / (1.5 * longest_sec)
    kaggle.on_storage = lambda name: ended.update(
        {name: time.perf_counter() - began + len(kaggle.files[name]) / speed}
    )
    began = time.perf_counter()
    if prepares_first:
        script = "import to_the_mock; from pytest_mlebench.cli import main; main()"
        command = [sys.executable, "-c", script, "prepare", "--data-dir=data"]
        command += ["--competitions-dir=competitions", *(f"-c{name}" for name in lengths)]
        subprocess.run(command, cwd=root, check=True, capture_output=True)
    load.seconds("run", *OPTIONS, "--mle-prepare")
    whole = time.perf_counter() - began
    load.spans("run")
    return whole, ideal_sec(lengths, ended)


def main(root: Path, longest_sec: float) -> None:
    os.environ.update(KAGGLE_API_TOKEN=TOKEN, no_proxy="127.0.0.1")
    with ThreadPoolExecutor(2) as pool:  # The runs mostly sleep, so they overlap.
        first = pool.submit(measure, root / "first", longest_sec, prepares_first=True)
        time.sleep(min(10, longest_sec))
        whole, ideal = measure(root / "during", longest_sec, prepares_first=False)
    print(f"ideal schedule for the arrival times: {ideal:.0f} s")
    for name, seconds in {"--mle-prepare": whole, "preparing first": first.result()[0]}.items():
        print(f"{name:<15}  {seconds:.0f} s, {seconds / ideal:.3f} times the ideal")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("longest_sec", nargs="?", type=float, default=120)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), arguments.longest_sec)
