"""pytest's own CPU time as the plan grows, with a launcher whose attempts are stand-ins.

They come and go through a store of their own, 500 at a time, as they do on Ray.

Run: python -m benchmarks.dispatch [ATTEMPTS...]
"""

import os
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.workload import Workload
from pytest_mlebench import Job, Launcher
from pytest_mlebench.attempts.channel import Channel
from pytest_mlebench.attempts.state import blank_result
from pytest_mlebench.catalogue.competition import load_competition
from pytest_mlebench.records.addresses import open_store

COUNTS = (500, 1000, 2000)
ATTEMPT_SEC = 2


class StandIns(Launcher):
    shares_disk = False
    max_jobs = 500

    def __init__(self, settings: object) -> None:
        self._ends: dict[str, float] = {}

    def start(self, job: Job) -> None:
        result = blank_result(job, load_competition(Path(job.competition_dir)))
        Channel(open_store(job.store), job.attempt).send_result(result)
        self._ends[job.name] = time.monotonic() + ATTEMPT_SEC

    def is_running(self, job: Job) -> bool:
        return time.monotonic() < self._ends.get(job.name, 0)

    def end(self, jobs: Sequence[Job], *, patience_sec: float) -> None:
        self._ends.clear()


def install_launcher(site: Path) -> None:
    record = site / "stand_ins-1.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: stand-ins\nVersion: 1\n")
    points = "[pytest_mlebench.launchers]\nstand-ins = benchmarks.dispatch:StandIns\n"
    (record / "entry_points.txt").write_text(points)
    os.environ["PYTHONPATH"] = os.pathsep.join([str(site), str(Path.cwd())])
    os.environ["PYTEST_MLEBENCH_REHEARSE"] = "never"


def measure(root: Path) -> None:
    install_launcher(root / "site")
    load = Workload(root, "true", {"toy": 60})
    for count in map(int, sys.argv[1:] or COUNTS):
        process = load.start(str(count), f"--mle-seeds={count}", "--mle-launcher=stand-ins")
        usage = os.wait4(process.pid, 0)[2]
        if len(load.spans(str(count))) != count:
            raise SystemExit(f"some of the {count} attempts have no result")
        cpu_sec = usage.ru_utime + usage.ru_stime
        print(f"{count} attempts: {cpu_sec:.1f} s of CPU, {cpu_sec / count * 1000:.1f} ms each")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder))
