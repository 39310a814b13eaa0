"""Reports and comparisons as Markdown, CSV, LaTeX and plots."""

import csv
import io
import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from pytest_mlebench.records.result import Snapshot, Usage
from pytest_mlebench.records.run import AgentRecord
from tests.results.runs import (
    ALL,
    HOSTILE,
    LEAF,
    LOW,
    SPOOKY,
    change_record,
    medals,
    write_hostile_run,
    write_run,
)

LABELS = ["50% & $5_{x}", "[a]*^^M~#\\input{x}", "Plzeň 中文 😀 <|>", HOSTILE]
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Four labelled runs, of which the last is the best."""
    root = tmp_path_factory.mktemp("runs")
    snapshots = (Snapshot(elapsed_sec=30, file="", score=0.5, cost_usd=0.5),)
    for number, label in enumerate(LABELS, 1):
        marks = {id_: mark + "-" for id_, mark in medals(5 * number).items()}
        folder = write_run(
            root / str(number),
            marks,
            agent=AgentRecord(name="aide", digest=str(number)),
            cap=60 * number,
            usage=Usage(cost_usd=number),
            snapshots=snapshots,
        )
        change_record(folder, label=label)
    return sorted(root.iterdir())


def test_the_latex_compiles_with_no_package(tmp_path, command, runs):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex: install texlive-latex-base")
    whole = write_run(tmp_path / "whole", dict.fromkeys(ALL, "G-x")).path
    texts = [
        command("compare", *runs, "--latex"),
        command("compare", *runs[:2], "--latex"),
        command("compare", whole, "published:mars", "--latex"),
        command("report", whole, "--latex"),
        command("report", write_hostile_run(tmp_path / "hostile").path, "--latex"),
    ]
    for number, text in enumerate(texts):
        assert r"\begin{tabular}" in text
        (tmp_path / f"{number}.tex").write_text(text, encoding="utf-8")
    body = "".join(rf"\input{{{number}}}\clearpage" for number in range(len(texts)))
    document = rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document)
    words = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert "Float too large" not in done.stdout


def test_latex_keeps_text_as_text(command, runs):
    text = command("compare", *runs, "--latex")
    assert r"4. 50\% \& \$5\_\{x\} & 11.4 $\pm$ 11.4 & $-$34.1{*}" in text
    assert r"{[}a{]}{*}\textasciicircum{}\textasciicircum{}M" in text
    assert r"Plze\v{n} (U+4E2D)" in text


def test_a_papers_table_says_once_what_it_shows(tmp_path, command):
    folders = [write_run(tmp_path / marks, {"mine": marks}).path for marks in ("G-G", "--G")]
    text = command("compare", *folders, "--latex")
    (caption,) = [line for line in text.splitlines() if "Side by side" in line]
    assert caption.count("paired over 1 competition") == 1
    assert r"Mean $\pm$ standard error across seeds." in caption
    assert "% The leaderboard is machine-made in 1 competition" in text


def test_every_form_of_a_comparison_has_the_same_figures(command, runs):
    sides = json.loads(command("compare", *runs, "--json"))["sides"]
    rows = list(csv.DictReader(io.StringIO(command("compare", *runs, "--csv"))))
    assert [float(row["rate"]) for row in rows] == [side["tier"]["b"]["mean"] for side in sides]
    assert [row["side"][:5] for row in rows] == ["'=1+1", "Plzeň", "[a]*^", "50% &"]
    assert (rows[0][LOW[0]], rows[0][LOW[-1]], rows[0]["rate_gap"]) == ("50.0", "0.0", "")
    for form in ([], ["--markdown"], ["--latex"]):
        text = command("compare", *runs, *form)
        assert text.index("Conditions that differ") < text.index("Ranked by any medal")
        assert all(f"{side['tier']['b']['mean']:.1f} " in text for side in sides)


def test_a_comparison_in_markdown_keeps_text_as_text(command, runs):
    parser = pytest.importorskip("markdown_it").MarkdownIt("commonmark").enable("table")
    html = parser.render(command("compare", *runs[2:], "--markdown"))
    assert "| [a](b)</td>" in html
    assert not any(tag in html for tag in ("<img", "<script", "<a ", "<!--"))


def test_markdown_counts_the_errors(tmp_path, command):
    run = write_run(tmp_path / "run", {LEAF: "G-", SPOOKY: "Es"}).path
    assert "- 2 valid, 1 error, 1 skipped\n" in command("report", run, "--markdown")


def test_plots_are_written_as_files_that_stand_alone(tmp_path, command, runs):
    command("compare", *runs, "--figures", tmp_path / "plots")
    command("report", runs[0], "--figures", tmp_path / "plots")
    plots = {path.stem: ElementTree.parse(path) for path in (tmp_path / "plots").iterdir()}
    assert {
        *["any-medal-by-side", "any-medal-against-model-cost", "percentile-against-time"],
        *["any-medal-by-complexity", "pass-at-k", f"score-over-time-{LEAF}"],
    } < plots.keys()
    costs = plots["any-medal-against-model-cost"]
    assert len(costs.findall(f".//{SVG}circle")) == 4
    assert "50% & $5_{x}" in " ".join(text.text or "" for text in costs.iter(f"{SVG}text"))
    assert not any(plot.findall(f".//{SVG}script") for plot in plots.values())
    assert "takes a folder" in command("report", "--figures", runs[0], runs[1], status=2)
