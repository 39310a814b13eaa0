"""24 items of very unequal length on 8 workers, beside xdist's own schedulers.

The agents only sleep, so the three runs overlap, each starting once the last is under way.
Run: python -m benchmarks.scheduling [SECONDS_OF_THE_LONGEST_ITEM]
"""

import argparse
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.workload import Workload
from pytest_mlebench.running.schedule import wall_time_sec

WORKERS = 8
HOURS = [24] * 3 + [16] * 2 + [12] * 3 + [8] * 3 + [4] * 3 + [2] * 4 + [1] * 6
SCHEDULERS = {"ours": (), "load": ("--dist=load",), "worksteal": ("--dist=worksteal",)}
OPTIONS = ("--mle-runtime=process", "-n", str(WORKERS))


def main(root: Path, longest_sec: float) -> None:
    hours = random.Random(0).sample(HOURS, len(HOURS))
    lengths = {
        f"c{n:02}-{h * longest_sec / 24:g}": h * longest_sec / 24 for n, h in enumerate(hours)
    }
    caps = {name: length + 30 for name, length in lengths.items()}
    load = Workload(root / "unequal", 'sleep "${COMPETITION_ID#*-}"', caps)
    ideal = wall_time_sec(lengths, WORKERS)
    print(f"ideal longest-first schedule: {ideal:.0f} s")
    with ThreadPoolExecutor(len(SCHEDULERS)) as pool:
        runs = {}
        for name, options in SCHEDULERS.items():
            runs[name] = pool.submit(load.seconds, name, *OPTIONS, *options)
            time.sleep(min(15, longest_sec))
        for name, run in runs.items():
            whole, spans = run.result(), load.spans(name)
            busy = max(end for _, end in spans) - spans[0][0]
            print(
                f"{name:<9}  whole command {whole:.0f} s, {whole / ideal:.3f} times the ideal; "
                f"first start to last end {busy / ideal:.3f}"
            )
    equal = Workload(root / "equal", "sleep 10", {f"c{n}": 60 for n in range(WORKERS)})
    equal.seconds("run", *OPTIONS)
    spans = equal.spans("run")
    print(f"8 items of 10 s on 8 workers all start within {spans[-1][0] - spans[0][0]:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("longest_sec", nargs="?", type=float, default=720)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), arguments.longest_sec)
