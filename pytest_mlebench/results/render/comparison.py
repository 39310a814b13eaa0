"""A comparison as a document, as CSV and as JSON."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from pytest_mlebench.records.report import Tier
from pytest_mlebench.records.storage import FORMAT_VERSION
from pytest_mlebench.results.model import format_score
from pytest_mlebench.results.notes import in_suite
from pytest_mlebench.results.render.document import Block, Passage, Table
from pytest_mlebench.results.render.spreadsheet import as_csv
from pytest_mlebench.results.render.tables import standing_table
from pytest_mlebench.results.statistics.comparison import Change, Comparison
from pytest_mlebench.results.statistics.pairing import Gap, Performance
from pytest_mlebench.support.text import counted, one_line
from pytest_mlebench.support.units import format_dollars, format_duration

_LONGEST_SETTING = 40
_MOST_SIDES_AS_COLUMNS = 2
_MOST_FILES = 12


def comparison_document(comparisons: Sequence[Comparison]) -> list[Block]:
    """Differing conditions come first, since they may explain all that follows."""
    first = comparisons[0]
    blocks: list[Block] = []
    if not first.is_ranked:
        blocks.append(Passage("", [f"A: {first.a.name}", f"B: {first.b.name}"], marker=""))
    if first.conditions:
        blocks.append(conditions_table(first))
    for comparison in comparisons:
        if comparison.is_ranked:
            blocks.append(sides_table(comparison))
        else:
            blocks += [*verdicts(comparison), sides_table(comparison), *changes(comparison)]
            blocks.append(_from_a_to_b(comparison))
        blocks += [standing_table(found, name) for name, found in comparison.leaderboard.items()]
    if first.settings:
        blocks.append(settings_table(first))
    blocks += _changed_files(first)
    if notes_of(comparisons):
        blocks.append(Passage("", notes_of(comparisons), "Note: "))
    return blocks


def notes_of(comparisons: Sequence[Comparison]) -> list[str]:
    return list(dict.fromkeys(note for comparison in comparisons for note in comparison.notes))


def measure_name(tier: Tier | None) -> str:
    if tier == "bronze":
        return "Any medal"
    return f"Reaching {tier or 'the tier'}"


def verdicts(comparison: Comparison) -> list[Passage]:
    """For two sides, each measure's gap and what it means."""
    b = comparison.b
    lines = _gap_lines(b.tier)
    if b.tier.difference and comparison.seeds_to_settle:
        estimate = "About"
        if b.tier.a.sem is None or b.tier.b.sem is None:
            estimate = "At least"
        lines.append(
            f"{estimate} {comparison.seeds_to_settle} seeds of each agent would settle a gap of "
            "this size."
        )
    title = f"{measure_name(comparison.tier)}, {_scope(comparison)}"
    passages = [Passage(title, lines, is_section=True)]
    if b.percentile:
        passages.append(Passage("Leaderboard percentile", _gap_lines(b.percentile)))
    if comparison.breakage:
        passages.append(Passage("Valid submissions", [comparison.breakage]))
    return passages


def changes(comparison: Comparison) -> list[Passage]:
    """The competitions in which B reached the tier more often than A, and less often."""

    def listed(verb: str, found: Sequence[Change]) -> Passage:
        lines = ["{}/{} -> {}/{}  {}".format(*c.a, *c.b, c.competition_id) for c in found]
        return Passage(f"B {verb} {counted(len(found), 'competition')}", lines)

    return [listed("won", comparison.won), listed("lost", comparison.lost)]


def sides_table(comparison: Comparison) -> Table:
    """A row for each side. A column that no side has a figure for is left out."""
    tier = f"{comparison.tier or 'tier'} %"
    if comparison.tier == "bronze":
        tier = "medal %"
    sides = comparison.sides
    columns = [("", [side_label(comparison, place) for place in range(len(sides))])]
    for name, gaps in (
        (tier, [side.tier for side in sides]),
        ("percentile", [side.percentile for side in sides if side.percentile]),
    ):
        if not gaps:
            continue
        columns.append((name, [_rate(gap) for gap in gaps]))
        columns.append(("gap", ["", *map(_marked, gaps[1:])]))
        if gaps[-1] is comparison.tested(sides[-1]):
            columns.append(("elsewhere", ["", *map(_interval, gaps[1:])]))
    if any(side.elapsed_sec for side in sides):
        columns.append(("time", [_cell(side.elapsed_sec, format_duration) for side in sides]))
    if any(side.cost_usd for side in sides):
        columns.append(("cost", [_cell(side.cost_usd, format_dollars) for side in sides]))

    title = "Side by side"  # It follows the verdicts, whose title gives the scope.
    if comparison.is_ranked and comparison.tested(sides[0]) is sides[0].tier:
        title = f"Ranked by {measure_name(comparison.tier).lower()}, {_scope(comparison)}"
    elif comparison.is_ranked:
        title = f"Ranked by percentile, {_scope(comparison)}"
    caption = (
        "Gaps are to the first row, in points; * marks one that is significant on these "
        "competitions. Elsewhere is the 95% interval of the gap on others like them."
    )
    if any(side.tier.b.sem is not None for side in sides):
        caption = f"Mean ± standard error across seeds. {caption}"
    if comparison.comparisons > 1:
        caption += f" Both are corrected for {comparison.comparisons} comparisons (Bonferroni)."
    if any(side.cost_usd for side in sides):
        caption += " Time and model cost are per attempt."
    elif any(side.elapsed_sec for side in sides):
        caption += " Time is per attempt."
    rows = [list(row) for row in zip(*(cells for _, cells in columns), strict=True)]
    return Table(title, [name for name, _ in columns], rows, caption)


def side_label(comparison: Comparison, place: int) -> str:
    return f"{side_mark(comparison, place)}. {comparison.sides[place].name}"


def side_mark(comparison: Comparison, place: int) -> str:
    """A side's rank, or else A or B."""
    if comparison.is_ranked:
        return str(place + 1)
    return "AB"[place]


def conditions_table(comparison: Comparison) -> Table:
    caption = "A gap may come from these, and not from the agent."
    return _differences("Conditions that differ", comparison.conditions, comparison, caption)


def settings_table(comparison: Comparison) -> Table:
    return _differences("Settings that differ", comparison.settings, comparison)


def scores_table(comparison: Comparison) -> Table:
    """A row for each competition, and a column for each side."""
    rows = []
    for id_ in comparison.a.by_competition:
        rows.append([id_, *(_in_brief(side.by_competition[id_]) for side in comparison.sides)])
    labels = [side_label(comparison, place) for place in range(len(comparison.sides))]
    caption = "The attempts that reach the tier, the median score, and the mean percentile."
    return Table("By competition", ["Competition", *labels], rows, caption)


def comparison_csv(comparisons: Sequence[Comparison]) -> str:
    """`sides_table` in plain numbers, followed by each competition's rate of reaching the tier."""
    ids = [id_ for comparison in comparisons for id_ in comparison.a.by_competition]
    rows = []
    for comparison in comparisons:
        for side in comparison.sides:
            rates = {id_: 100 * found.rate for id_, found in side.by_competition.items()}
            rows.append(
                {
                    "side": side.name,
                    "suite": comparison.suite,
                    "in_mle_bench": comparison.in_mle_bench,
                    "competitions": comparison.competitions,
                    "tier": comparison.tier,
                    **_gap_columns("rate", side.tier, is_first=side is comparison.a),
                    **_gap_columns("percentile", side.percentile, is_first=side is comparison.a),
                    "elapsed_sec": side.elapsed_sec,
                    "cost_usd": side.cost_usd,
                    **dict.fromkeys(ids),
                    **rates,
                }
            )
    return as_csv(rows)


def comparison_json(comparisons: Sequence[Comparison]) -> dict[str, Any]:
    """What `compare --json` prints: the first suite's comparison, with any other inside it."""
    first, *others = map(_suite_json, comparisons)
    return {
        "format_version": FORMAT_VERSION,
        **first,
        "other_suites": others,
        "outside_mle_bench": next(iter(others), None),
    }


def _suite_json(comparison: Comparison) -> dict[str, Any]:
    content = msgspec.structs.asdict(comparison)
    if not comparison.is_ranked:
        a, b = comparison.a.by_competition, comparison.b.by_competition
        content = {
            **msgspec.structs.asdict(comparison.b.tier),
            "percentile": comparison.b.percentile,
            "regression": comparison.regression,
            "won": comparison.won,
            "lost": comparison.lost,
            "by_competition": {id_: {"a": a[id_], "b": b[id_]} for id_ in a},
            **content,
        }
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(content))
    return plain


def _gap_columns(measure: str, gap: Gap | None, *, is_first: bool) -> dict[str, object]:
    names = ["", "_sem", "_gap", "_p_value", "_significant", "_gap_low", "_gap_high"]
    columns: dict[str, object] = dict.fromkeys(measure + name for name in names)
    if gap is None:
        return columns
    values = [gap.b.mean, gap.b.sem]
    if not is_first:
        values += [gap.difference, gap.p_value, gap.significant, *gap.interval]
    return columns | dict(zip(columns, values, strict=False))


def _scope(comparison: Comparison) -> str:
    competitions = counted(comparison.competitions, "competition")
    return f"paired over {competitions} {in_suite(comparison.suite)}"


def _gap_lines(gap: Gap) -> list[str]:
    """The rates, whether the gap is real on these competitions, and what to expect on others."""
    chance = f"p = {gap.p_value:.2g}"
    if gap.significant and gap.difference > 0:
        verdict = f"B is significantly better than A on these competitions ({chance})."
    elif gap.significant:
        verdict = f"B is significantly worse than A on these competitions ({chance})."
    elif gap.difference == 0:
        verdict = "Not significant: the two are equal on these competitions."
    else:
        verdict = f"Not significant: the gap may be noise ({chance})."
    low, high = gap.interval
    return [
        f"A      {gap.a.in_words}",
        f"B      {gap.b.in_words}",
        f"B - A  {gap.difference:+.2f} points",
        verdict,
        f"On other competitions like these, expect {low:+.2f} to {high:+.2f} (95% interval).",
    ]


def _from_a_to_b(comparison: Comparison) -> Table:
    """Each competition's figures on both sides. The largest fall in percentile comes first."""
    if comparison.leaderboard:  # An entry has none of these figures.
        return scores_table(comparison)
    a, b = comparison.a.by_competition, comparison.b.by_competition
    ids = sorted(a, key=lambda id_: (b[id_].percentile or 0) - (a[id_].percentile or 0))
    columns: dict[str, tuple[str, Callable[[float], str]]] = {
        "median score": ("score", format_score),
        "percentile": ("percentile", "{:.0f}".format),
        "time": ("elapsed_sec", format_duration),
        "cost": ("cost_usd", format_dollars),
    }
    header = ["competition"]
    rows = [[id_] for id_ in ids]
    for name, (field, form) in columns.items():
        if any(getattr(side[id_], field) for side in (a, b) for id_ in ids):
            header.append(name)
            for id_, row in zip(ids, rows, strict=True):
                row.append(" to ".join(_cell(getattr(side[id_], field), form) for side in (a, b)))
    if len(header) == 1:
        return scores_table(comparison)
    return Table("By competition, from A to B", header, rows, labels=len(header))


def _changed_files(comparison: Comparison) -> list[Passage]:
    lines = []
    for place, side in enumerate(comparison.sides):
        files = side.changed_files or []
        names = [f"{file.path} ({file.change})" for file in files[:_MOST_FILES]]
        if len(files) > _MOST_FILES:
            names.append(f"and {len(files) - _MOST_FILES:,} more")
        if names:
            lines.append(f"{side_label(comparison, place)}: {', '.join(names)}")
    if not lines:
        return []
    return [Passage(f"The agent's files that differ from {side_label(comparison, 0)}", lines)]


def _differences(
    title: str, values: dict[str, list[str]], comparison: Comparison, caption: str = ""
) -> Table:
    """Two sides stand as columns. More would not fit, and so stand as rows."""
    places = range(len(comparison.sides))
    grid = [["", *(side_mark(comparison, place) for place in places)]]
    for name, texts in values.items():
        grid.append([name, *(one_line(text, _LONGEST_SETTING) for text in texts)])
    if len(places) > _MOST_SIDES_AS_COLUMNS:
        grid[0][1:] = [side_label(comparison, place) for place in places]
        grid = [list(column) for column in zip(*grid, strict=True)]
    return Table(title, grid[0], grid[1:], caption, labels=len(grid[0]))


def _rate(gap: Gap) -> str:
    if gap.b.sem is None:
        return f"{gap.b.mean:.1f}"
    return f"{gap.b.mean:.1f} ± {gap.b.sem:.1f}"


def _marked(gap: Gap) -> str:
    if gap.significant:
        return f"{gap.difference:+.1f}*"
    return f"{gap.difference:+.1f}"


def _interval(gap: Gap) -> str:
    return "{:+.1f} to {:+.1f}".format(*gap.interval)


def _in_brief(found: Performance) -> str:
    text = f"{found.wins}/{found.attempts}"
    if found.score is not None:
        text += f", {format_score(found.score)}"
    if found.percentile is not None:
        text += f" ({found.percentile:.0f})"
    return text


def _cell(value: float | None, form: Callable[[float], str]) -> str:
    if value is None:
        return "-"
    return form(value)
