"""The manual as a reader follows it. tests/examples.py says how a page's blocks are run."""

import csv
import importlib
import random
import re
import runpy
import shlex
import shutil
import sys
import tomllib
from dataclasses import replace

import pytest
import yaml
from PIL import Image

import pytest_mlebench
from pytest_mlebench import cli
from tests.authoring.suites import dojo_task
from tests.conftest import CHECKOUT
from tests.examples import Block, Newcomer, Reader, blocks, read
from tests.project import require, why_unavailable

PAGES = sorted(str(page.relative_to(CHECKOUT)) for page in CHECKOUT.glob("docs/**/*.md"))
TUTORIAL = "docs/tutorial.md"
ALL_BLOCKS = [block for page in ["README.md", *PAGES] for block in blocks(page)]
ALL_TEXT = "\n".join(read(page) for page in ["README.md", *PAGES])

# These tests share the tutorial's runs, so they go to one worker.
after_the_tutorial = pytest.mark.xdist_group("manual")


def has_examples(page):
    runnable = [block for block in blocks(page) if block.language in ("sh", "python")]
    return any(not block.is_left_out for block in runnable)


def write_churn_table(file):
    chance = random.Random(0)
    with file.open("w", newline="") as stream:
        table = csv.writer(stream)
        table.writerow(["id", "months", "fee", "churned"])
        for customer in range(200):
            months, fee = chance.uniform(1, 60), chance.uniform(10, 90)
            churned = chance.gauss(fee - months, 30) > 20
            table.writerow([customer, f"{months:.2f}", f"{fee:.2f}", int(churned)])


def write_pet_photos(folder):
    chance = random.Random(0)
    for animal, brightness in (("cat", 110), ("dog", 140)):
        (folder / animal).mkdir(parents=True)
        for number in range(20):
            shade = chance.randrange(-20, 20) + brightness
            pixels = bytes(shade + chance.randrange(-60, 60) for _ in range(64))
            Image.frombytes("L", (8, 8), pixels).save(folder / animal / f"{number}.jpg")


@pytest.fixture(scope="module")
def tutorial_reader(tmp_path_factory):
    if why_unavailable("docker"):
        require("bubblewrap")
    reader = Reader(tmp_path_factory.mktemp("tutorial"))
    reader.follow(TUTORIAL)
    return reader


@pytest.fixture
def reader(tutorial_reader, tmp_path):
    """A reader who has the tutorial's agent and runs, and some data and tasks of their own."""
    for name in ("my-agent", "runs"):
        shutil.copytree(tutorial_reader.folder / name, tmp_path / name)
    write_churn_table(tmp_path / "churn.csv")
    write_pet_photos(tmp_path / "pets")
    dojo_task(tmp_path / "MLE-Dojo", "bioresponse")
    (tmp_path / "MLE-Dojo" / ".venv").symlink_to(sys.prefix)
    return Reader(tmp_path)


@after_the_tutorial
@pytest.mark.timeout(900)
def test_the_tutorial_exits_and_prints_as_it_says(tutorial_reader):
    assert (tutorial_reader.folder / "runs" / "after" / "report.html").exists()
    assert tutorial_reader.misquotes == []


@after_the_tutorial
@pytest.mark.timeout(900)
@pytest.mark.parametrize("page", [p for p in PAGES if p != TUTORIAL and has_examples(p)])
def test_a_pages_examples_exit_and_print_as_it_says(reader, page):
    reader.follow(page)
    assert reader.misquotes == []


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.xdist_group("installed")  # Groups start first, so no worker ends alone on this.
def test_the_readme_and_the_tutorial_install_and_run_from_a_fresh_checkout(tmp_path):
    reader = Newcomer(tmp_path)
    for block in blocks("README.md"):
        if not block.is_left_out:
            reader.take(block)
    assert reader.misquotes == []
    # The baseline gives the same scores on every machine, but for changes in its libraries.
    row = re.compile(r"^(starter-[a-z-]+) +([\d.]+) ", re.MULTILINE)
    quoted = {name: float(score) for name, score in row.findall(read("README.md"))}
    printed = {name: float(score) for name, score in row.findall(reader.output)}
    assert len(printed) == 5
    assert printed == pytest.approx(quoted, rel=0.002)

    install, first_commands = blocks(TUTORIAL)[:2]
    reader.take(replace(install, text=install.text + first_commands.text))
    assert all(name in reader.output for name in quoted)


def test_ci_runs_the_readmes_test_command():
    (command,) = [block.text for block in blocks("README.md") if "tox" in block.text]
    assert command.strip() in read(".ci/run")


def test_every_extra_that_is_named_exists():
    named = ",".join(re.findall(r"pip install (?:-e )?'\.\[([\w,]+)\]'", ALL_TEXT)).split(",")
    extras = tomllib.loads(read("pyproject.toml"))["project"]["optional-dependencies"]
    assert set(named) <= set(extras)


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("sh", "false\ntrue"),
        ("sh", "false | cat"),
        ("sh", "true    # exits 1"),
        ("python", "import no_such_module"),
    ],
)
def test_a_wrong_example_is_caught(tmp_path, language, text):
    with pytest.raises(AssertionError, match=r"page\.md:1"):
        Reader(tmp_path).take(Block("page.md:1", language, text, marker=""))


def test_a_quotation_may_differ_only_in_its_numbers(tmp_path):
    reader = Reader(tmp_path)
    reader.take(Block("page.md:1", "sh", "echo won 3 medals", marker=""))
    reader.take(Block("page.md:5", "text", "won 2.5 medals", marker=""))
    assert reader.misquotes == []
    reader.take(Block("page.md:9", "text", "lost 3 medals", marker=""))
    assert len(reader.misquotes) == 1


def test_no_command_hides_in_a_block_that_is_never_run():
    for block in ALL_BLOCKS:
        assert block.language not in ("bash", "shell", "console", "py", "pycon"), block.place
        assert block.marker in ("", "serves", "installs") or block.is_left_out, block.place
        if block.language == "":
            assert not re.search(r"^(\$ )?pytest", block.text, re.MULTILINE), block.place


def test_commands_that_need_an_account_are_at_least_well_formed():
    scripts = [b.text for b in ALL_BLOCKS if b.language == "sh" and b.is_left_out]
    lines = "".join(scripts).replace("\\\n", " ").splitlines()
    commands = [line for line in lines if line.startswith("pytest-mlebench ")]
    assert commands
    for command in commands:
        words = shlex.split(re.split(r" [>|] ", command)[0], comments=True)[1:]
        cli._parser(words[0]).parse_args(words)


def test_settings_files_can_be_read():
    for block in ALL_BLOCKS:
        if block.language == "toml":
            assert tomllib.loads(block.text), block.place
        if block.language == "yaml":
            assert list(yaml.safe_load_all(block.text)), block.place


def test_every_option_that_is_named_exists():
    option = re.compile(r"--mle-[a-z]+(?:-[a-z]+)*")
    assert set(option.findall(ALL_TEXT)) == set(option.findall(read("docs/reference.md")))


def test_the_reference_lists_every_variable():
    variable = re.compile(r"PYTEST_MLEBENCH_[A-Z_]+")
    in_the_code = set()
    for file in (CHECKOUT / "pytest_mlebench").rglob("*.py"):
        in_the_code.update(variable.findall(file.read_text(encoding="utf-8")))
    assert in_the_code == set(variable.findall(read("docs/reference.md")))


def test_every_module_and_script_that_is_named_exists():
    for module in re.findall(r"-m pydoc ([\w.]+\w)", ALL_TEXT):
        assert importlib.import_module(module).__doc__
    scripts = re.findall(r"\b(?:benchmarks|docs|tests)/[\w/]+\.py\b", ALL_TEXT)
    assert [script for script in scripts if not (CHECKOUT / script).exists()] == []


def test_every_page_that_the_code_names_exists():
    missing = []
    for folder in ("pytest_mlebench", "benchmarks"):
        for file in (CHECKOUT / folder).rglob("*.py"):
            named = re.findall(r"(?<![\w/])docs/[\w-]+\.md", file.read_text(encoding="utf-8"))
            missing += [f"{file}: {page}" for page in named if page not in PAGES]
    assert missing == []


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES if f"({page})" not in read("README.md")] == []


def test_the_python_page_names_the_whole_api():
    named = re.findall(r"(?:`|mle\.)(\w+)", read("docs/python.md").replace("`mle.", "`"))
    assert set(pytest_mlebench.__all__) <= set(named)


def test_the_reference_is_current():
    render = runpy.run_path(str(CHECKOUT / "docs" / "make_reference.py"))["render"]
    assert read("docs/reference.md") == render(), "Run: python docs/make_reference.py"


def test_the_manual_stays_short():
    assert len(PAGES) <= 16
    assert sum(len(read(page).split()) for page in PAGES) <= 28_000
