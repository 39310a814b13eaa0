"""Another package's launcher, whose machine sees nothing of pytest's but a store."""

import json
import os

import pytest

from tests.project import require

_LAUNCHER = """
import os, subprocess
from pytest_mlebench import Launcher

class Elsewhere(Launcher):
    shares_disk = False

    def __init__(self, settings):
        self.settings, self.processes = settings, {}

    def store(self, run_dir):
        return self.settings["store"]

    def start(self, job):
        hide = 'mount -t tmpfs none "$0" && cd / && exec "$@"'
        self.processes[job.name] = subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", hide, self.settings["hidden"], *self.command(job)],
            env={"PATH": os.environ["PATH"], **self.variables(job), **self.own_folders()},
        )

    def own_folders(self):
        disk = self.settings["disk"]
        return {"XDG_CACHE_HOME": disk, "PYTEST_MLEBENCH_LEASE_DIR": f"{disk}/leases"}

    def is_running(self, job):
        return job.name in self.processes and self.processes[job.name].poll() is None

    def end(self, jobs, *, patience_sec):
        for job in filter(self.is_running, jobs):
            self.processes[job.name].kill()
"""


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_it_gives_the_local_scores(project, tmp_path_factory):
    require("bubblewrap")
    if os.geteuid():
        pytest.skip("needs root, to hide a folder")
    site, store, disk = map(tmp_path_factory.mktemp, ("site", "store", "disk"))
    (site / "theirs.py").write_text(_LAUNCHER)
    (site / "theirs-1.dist-info").mkdir()
    (site / "theirs-1.dist-info/METADATA").write_text("Name: theirs\nVersion: 1\n")
    points = "[pytest_mlebench.launchers]\nelsewhere = theirs:Elsewhere\n"
    (site / "theirs-1.dist-info/entry_points.txt").write_text(points)
    project.env |= {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(project.root / "cache")}
    selection = "--mle-competition=starter-rodent-weights"
    if os.environ.get("MLEBENCH_TEST_WHOLE_SUITE"):
        selection = "--mle-split=starter"
    options = (selection, "--mle-agent=baseline", "--mle-runtime=bubblewrap", "--mle-cpus=1")

    locally = project.start(*options, "--mle-run-dir=local")
    settings = f"store={store},disk={disk},hidden={project.root}"
    elsewhere = project.run(*options, f"--mle-launcher=elsewhere,{settings}").cases
    scores = {name: case.properties["score"] for name, case in elsewhere.items()}
    local = project.finish(locally).cases
    assert all(scores.values())
    assert scores == {name: case.properties["score"] for name, case in local.items()}
    for result in project.run_dir.glob("*/seed-0/result.json"):
        assert os.path.getsize(json.loads(result.read_text())["submission_path"])
    assert not [path for path in store.rglob("*") if path.is_file()]
