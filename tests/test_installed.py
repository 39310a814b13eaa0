"""The main job as a user meets it: installed from a wheel, outside the checkout."""

import hashlib
import os
import secrets
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from pytest_mlebench.catalogue.registry import Catalogue
from pytest_mlebench.cli import main
from tests.conftest import CHECKOUT
from tests.project import require

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("installed"), pytest.mark.timeout(900)]
STARTERS = [competition.id for competition in Catalogue().split("starter")]

# Knows the secrets only by size and hash, so that it cannot find them in itself.
SEARCH = """
import hashlib, os, sys
wanted = dict(line.split() for line in open(sys.argv[1]))
sizes, seen = set(map(int, wanted.values())), 0
for folder, subfolders, names in os.walk("/"):
    if folder == "/":
        subfolders[:] = set(subfolders) - {"proc", "sys", "dev"}
    for path in (f"{folder}/{name}" for name in names):
        try:
            seen += 1
            if os.lstat(path).st_size in sizes and os.path.isfile(path):
                if hashlib.sha256(open(path, "rb").read()).hexdigest() in wanted:
                    print("FOUND", path)
        except OSError:
            pass
for name, value in os.environ.items():
    if hashlib.sha256(value.encode()).hexdigest() in wanted:
        print("FOUND", name)
print("SEEN", seen)
"""


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder],
        cwd=CHECKOUT,
        check=True,
    )
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed_python(wheel, tmp_path_factory):
    """A new environment. The dependencies are links to this one's, which saves fetching them."""
    venv = tmp_path_factory.mktemp("home") / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    site = next(venv.glob("lib/python*/site-packages"))
    shutil.copytree(
        sysconfig.get_path("purelib"),
        site,
        symlinks=True,
        # Other tests write bytecode meanwhile, through files that come and go.
        ignore=shutil.ignore_patterns("*mlebench*", "*.pyc.*"),
        copy_function=link_or_copy,
        dirs_exist_ok=True,
    )
    zipfile.ZipFile(wheel).extractall(site)
    return venv / "bin" / "python"


@pytest.fixture
def user(project, installed_python):
    project.python = installed_python
    project.env["HOME"] = str(installed_python.parents[2])
    project.env.pop("PYTHONPATH", None)
    return project


def test_the_wheel_claims_one_import_name(wheel):
    tops = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"pytest_mlebench"}


def test_the_baseline_wins_a_medal_in_docker(user):
    """The README's own command, in test_manual.py, runs the whole starter suite."""
    require("docker")
    name = "starter-clothing-photos"
    ran = user.run("--mle-agent=baseline", f"--mle-competition={name}", "--mle-audit")
    result, case = user.result(name), ran.cases[f"{name}-seed0"]
    assert (case.outcome, result["runtime"], result["beats_best_team"]) == (
        "passed",
        "docker",
        False,
    )
    assert float(case.properties["score"]) == result["score"]
    assert "finding" not in case.properties
    assert (user.run_dir / "report.html").exists()


def test_the_baseline_scores_on_real_data_in_bubblewrap(user, real_data):
    require("bubblewrap")
    raw = real_data("kaggle/spaceship-titanic")
    data_dir = f"--data-dir={user.root / 'data'}"
    assert main(["prepare", "-c", "spaceship-titanic", f"--raw={raw}", data_dir]) == 0
    options = ("--mle-competition=spaceship-titanic", "--mle-tier=valid", "--mle-time-limit=5m")
    assert user.run("--mle-agent=baseline", "--mle-runtime=bubblewrap", *options).code == 0
    assert user.result("spaceship-titanic")["score"] >= 0.78


@pytest.mark.parametrize("runtime", ["docker", "bubblewrap"])
def test_an_agent_that_searches_everything_finds_no_secret(user, runtime):
    require(runtime)
    venv = Path(user.python).parents[1]
    data_dir = venv / "share" / "data"  # the worst place: under a mounted path
    assert main(["prepare", "-c", STARTERS[0], f"--data-dir={data_dir}"]) == 0
    marker = user.env["PLANTED"] = secrets.token_hex(20)
    (Path(user.env["HOME"]) / "marker").write_text(marker)
    control = venv / "share" / "control"
    control.write_text(secrets.token_hex(30))
    raw_files = [p for p in CHECKOUT.glob("competitions/*/raw/**/*") if p.is_file()]
    answers = list(data_dir.glob("*/prepared/private/*"))
    assert raw_files
    assert answers
    contents = [marker.encode(), *(p.read_bytes() for p in (control, *answers, *raw_files))]
    user.run_dir = venv / "share" / f"runs-{runtime}" / "new"
    folder = user.agent(
        f"find {user.run_dir} -mindepth 1; python $AGENT_DIR/search.py $AGENT_DIR/wanted"
    )
    (folder / "search.py").write_text(SEARCH)
    (folder / "wanted").write_text(
        "".join(f"{hashlib.sha256(content).hexdigest()} {len(content)}\n" for content in contents)
    )
    user.run(
        f"--mle-runtime={runtime}", f"--mle-competition={STARTERS[0]}", f"--mle-data-dir={data_dir}"
    )
    *found, seen = user.log(STARTERS[0]).splitlines()
    assert found == [f"FOUND {control}"]
    assert int(seen.removeprefix("SEEN ")) > 1000
