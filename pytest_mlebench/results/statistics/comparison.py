"""Any number of agents side by side, and the gate that fails one that has got worse."""

import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import msgspec

from pytest_mlebench.records.conditions import Difference, Stated, differences, within
from pytest_mlebench.records.report import Tier
from pytest_mlebench.records.run import Decision, PlannedAttempt
from pytest_mlebench.results.agent_changes import AgentChanges, FileChange
from pytest_mlebench.results.leaderboard import Standing, standing
from pytest_mlebench.results.load.merge import load_results
from pytest_mlebench.results.model import (
    ALPHA,
    Attempt,
    Measure,
    Results,
    by_competition,
    grouped,
    points,
)
from pytest_mlebench.results.notes import (
    incompleteness,
    on_identical_seeds,
    on_machine_made_leaderboards,
)
from pytest_mlebench.results.settings import AGENT_DIGEST, differing_settings
from pytest_mlebench.results.statistics.pairing import Gap, Groups, Pairing, Performance
from pytest_mlebench.support.errors import MleBenchError
from pytest_mlebench.support.text import counted

# If one of two equal agents has no valid submission, the other has this many in under 2% of runs.
_VALID_BEYOND_LUCK = 4


class Change(msgspec.Struct, frozen=True):
    """The wins and attempts of each side in one competition."""

    competition_id: str
    a: tuple[int, int]
    b: tuple[int, int]

    @property
    def gap(self) -> float:
        return self.b[0] / self.b[1] - self.a[0] / self.a[1]


class Side(msgspec.Struct, frozen=True, kw_only=True):
    """In its gaps, A is the comparison's first side and B is this one."""

    name: str
    tier: Gap
    percentile: Gap | None  # None if no competition's places are known
    elapsed_sec: float | None  # per attempt
    cost_usd: float | None  # per attempt
    graded: int
    unfinished: int  # the attempts that are errors, or have not run
    by_competition: dict[str, Performance]
    changed_files: list[FileChange] | None  # of its agent, from A's; None without copies of both


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    """The sides within one suite: the best first if they are ranked, and else A and B."""

    suite: str
    in_mle_bench: bool
    tier: Tier | None  # None where competitions have different tiers
    on: Measure
    competitions: int
    is_ranked: bool
    comparisons: int  # the pairs of sides, among which the risk of a false alarm is split
    sides: list[Side]
    conditions: dict[str, list[str]]  # those that differ: a value for each of `sides`
    settings: dict[str, list[str]]  # the same for all else that the runs record
    notes: list[str]
    seeds_to_settle: int | None = None  # for a gap in the tier that is not significant
    leaderboard: dict[str, Standing] = {}  # by side, its place, if another side is an entry
    breakage: str | None = None  # says so if B has stopped handing in valid submissions

    @property
    def a(self) -> Side:
        return self.sides[0]

    @property
    def b(self) -> Side:
        return self.sides[1]

    @property
    def won(self) -> list[Change]:
        return [change for change in self._changes() if change.gap > 0]

    @property
    def lost(self) -> list[Change]:
        return [change for change in self._changes() if change.gap < 0]

    @property
    def regression(self) -> str | None:
        """Why B is worse than A on these competitions, if it is."""
        gap = self.tested(self.b)
        if gap.significant and gap.difference < 0:
            return f"A significant regression, on {self.on}: {gap.difference:+.2f} points."
        # Where medals are rare, an agent that crashes loses too few of them to show it.
        if self.breakage and gap.difference <= 0:
            return f"A regression. {self.breakage}"
        return None

    def tested(self, side: Side) -> Gap:
        """The side's gap in the measure that decides."""
        if self.on == "percentile" and side.percentile:
            return side.percentile
        return side.tier

    def _changes(self) -> list[Change]:
        changes = []
        for id_, a in self.a.by_competition.items():
            b = self.b.by_competition[id_]
            changes.append(Change(id_, (a.wins, a.attempts), (b.wins, b.attempts)))
        return sorted(changes, key=lambda change: -abs(change.gap))


def compare(
    sides: Mapping[str, Results],
    tier: Tier | None = "bronze",
    on: Measure = "tier",
    *,
    is_ranked: bool = False,
) -> list[Comparison]:
    """A comparison for each suite in which all sides planned some competition.

    More than two sides are always ranked. Any of them might have come first by luck, so all pairs
    share the risk of a false alarm. With no `tier`, each competition is judged by the tier that the
    last side asserted for it.
    """
    is_ranked = is_ranked or len(sides) > 2
    groups = {name: _comparable_attempts(side) for name, side in sides.items()}
    shared = sorted(set.intersection(*map(set, groups.values())))
    names = " and ".join(str(side.paths[0]) for side in sides.values())
    if not shared:
        raise MleBenchError(
            f"{names} share no competition, so nothing can be paired. "
            "Compare runs of the same split."
        )
    conditions = {str(side.paths[0]): side.conditions for side in sides.values()}
    _refuse_different_data(conditions, set(shared))
    notes = _notes_on_sides(sides)
    unpaired = len(set().union(*groups.values())) - len(shared)
    if unpaired:
        notes.append(f"Left out: {counted(unpaired, 'competition')} that not every side has.")

    first = next(iter(groups.values()))
    suites = grouped((first[id_][0] for id_ in shared), lambda a: a.competition.pool)
    alpha = ALPHA / _pairs(sides)
    pairings = []
    for _, members in sorted(suites.items()):
        ids = [attempt.competition.id for attempt in members]
        paired = {name: {id_: side[id_] for id_ in ids} for name, side in groups.items()}
        if members[0].competition.has_leaderboard:
            pairings.append(Pairing(paired, tier, alpha))
        else:
            pairings.append(Pairing(paired, "valid", alpha))
    if on == "percentile" and not any(pairing.placed for pairing in pairings):
        raise _no_places(names)
    return [_comparison(pairing, sides, set(shared), on, is_ranked, notes) for pairing in pairings]


def gate(comparisons: Sequence[Comparison]) -> Decision:
    """Whether B fails against A. Call `require_finished` on A first."""
    regressions = [each.regression for each in comparisons if each.regression]
    if regressions:
        return Decision(reason=" ".join(regressions), fails=True)
    unfinished = sum(each.b.unfinished for each in comparisons)
    if unfinished:
        attempts = counted(unfinished, "attempt")
        reason = f"A regression cannot be ruled out: {attempts} of B ended in error or did not run."
        return Decision(reason=reason, fails=True)
    if not any(each.b.graded for each in comparisons):
        reason = "A regression cannot be ruled out: every attempt of B was skipped."
        return Decision(reason=reason, fails=True)
    return Decision(reason=f"No significant regression, on {comparisons[0].on}.", fails=False)


def check_baseline(
    baseline: Path, plan: Sequence[PlannedAttempt], on: Measure = "tier", data: Stated | None = None
) -> None:
    """Raise MleBenchError unless a run of `plan` can be judged against `baseline`.

    `data` states the cut-offs and the data that the run will have, as far as they are known.
    """
    results = load_results([baseline])
    _refuse_meaningless(results)
    graded = [attempt for attempt in results.attempts if attempt.report]
    if not graded:
        raise MleBenchError(f"{baseline} has no graded attempt to compare with.")
    planned = {each.competition_id for each in plan}
    shared = [attempt for attempt in graded if attempt.competition.id in planned]
    if not shared:
        raise MleBenchError(
            f"{baseline} has graded none of the competitions of this run. "
            "Compare with a run of the same split."
        )
    require_finished(results, {each.competition_id for each in plan if not each.skip_reason})
    _refuse_different_data({str(baseline): results.conditions, "this run": data or {}}, planned)
    if all(points(attempt.report, on, attempt.tier) is None for attempt in shared):
        raise _no_places(str(baseline))


def require_finished(baseline: Results, competition_ids: Collection[str]) -> None:
    """Raise MleBenchError if the baseline lacks a verdict at one of these competitions."""
    within = [a for a in baseline.attempts if a.competition.id in competition_ids]
    missing = [attempt for attempt in within if not attempt.report]
    if missing:
        raise MleBenchError(
            f"the baseline {baseline.paths[0]} is unfinished, so a worse agent would pass against "
            f"it: {len(missing):,} of its {len(within):,} attempts at these competitions have no "
            f"verdict, such as {missing[0].name} ({missing[0].status}). Finish it with "
            "--mle-resume, or leave those competitions out."
        )


def _comparison(
    pairing: Pairing,
    results: Mapping[str, Results],
    shared: Collection[str],
    on: Measure,
    is_ranked: bool,
    notes: list[str],
) -> Comparison:
    names = list(results)
    if is_ranked:
        names.sort(key=lambda name: _rank(pairing, name, on))
    sides = [_side(pairing, results, names[0], name) for name in names]
    settings = differing_settings([results[name] for name in names])
    if all(side.changed_files is not None for side in sides):  # Names say more than digests.
        settings.pop(AGENT_DIGEST, None)
    seeds_to_settle = breakage = None
    if not is_ranked:
        breakage = _breakage(pairing, *names)
        if not (sides[1].tier.significant or any(side.unfinished for side in sides)):
            seeds_to_settle = pairing.seeds_to_settle(*names)
    differing = differences([within(results[name].conditions, shared) for name in names])
    subject = pairing.attempts(names[0])[0].competition
    return Comparison(
        suite=subject.suite,
        in_mle_bench=subject.in_mle_bench,
        tier=pairing.tier,
        on=on,
        competitions=len(pairing.tiers),
        is_ranked=is_ranked,
        comparisons=_pairs(results),
        sides=sides,
        conditions={
            found.meaning.name + _where(found, shared): found.values
            for found in differing
            if found.meaning.comparing == "note"
        },
        settings=settings,
        notes=notes + _notes_on_pairing(pairing),
        seeds_to_settle=seeds_to_settle,
        leaderboard=_standings(pairing, results),
        breakage=breakage,
    )


def _rank(pairing: Pairing, name: str, on: Measure) -> tuple[float, float]:
    """Sorts the best first. The other measure breaks a tie."""
    tier, percentile = round(pairing.tier_rate(name), 9), round(pairing.percentile(name), 9)
    if on == "tier":
        return -tier, -percentile
    return -percentile, -tier


def _side(pairing: Pairing, results: Mapping[str, Results], first: str, name: str) -> Side:
    attempts = pairing.attempts(name)
    whole = pairing.performance(attempts)
    return Side(
        name=name,
        tier=pairing.tier_gap(first, name),
        percentile=pairing.percentile_gap(first, name),
        elapsed_sec=whole.elapsed_sec,
        cost_usd=whole.cost_usd,
        graded=sum(attempt.status == "graded" for attempt in attempts),
        unfinished=sum(attempt.status not in ("graded", "skipped") for attempt in attempts),
        by_competition={id_: pairing.performance(g) for id_, g in pairing.sides[name].items()},
        changed_files=AgentChanges(results[first], results[name]).files,
    )


def _standings(pairing: Pairing, results: Mapping[str, Results]) -> dict[str, Standing]:
    runs = [name for name in results if not pairing.attempts(name)[0].is_published]
    if len(runs) == len(results):
        return {}
    standings = {}
    for name in runs:
        found = standing(pairing.attempts(name))
        if found and not results[name].no_figure:
            standings[name] = found
    return standings


def _breakage(pairing: Pairing, a: str, b: str) -> str | None:
    """A sentence if B hands in significantly fewer valid submissions than A, or none at all."""
    graded_b = [attempt for attempt in pairing.attempts(b) if attempt.report]
    ids = {attempt.competition.id for attempt in graded_b}
    graded_a = [each for each in pairing.attempts(a) if each.report and each.competition.id in ids]
    if not graded_a or graded_a[0].is_published or graded_b[0].is_published:
        return None
    valid_a, valid_b = _count_valid(graded_a), _count_valid(graded_b)
    counts = f"{valid_b:,} of {len(graded_b):,}, against {valid_a:,} of {len(graded_a):,} for A"
    if valid_b == 0 and valid_a >= min(_VALID_BEYOND_LUCK, len(graded_a)):
        return f"B has no valid submission: {counts}."
    gap = pairing.validity_gap(a, b)
    if gap.significant and gap.difference < 0:
        return f"B has significantly fewer valid submissions: {counts} (p = {gap.p_value:.2g})."
    return None


def _count_valid(attempts: Sequence[Attempt]) -> int:
    return sum(attempt.reaches("valid") for attempt in attempts)


def _comparable_attempts(side: Results) -> Groups:
    _refuse_meaningless(side)
    if side.stopped:
        return by_competition(attempt for attempt in side.attempts if not attempt.is_open)
    return by_competition(side.attempts)


def _notes_on_sides(sides: Mapping[str, Results]) -> list[str]:
    notes = []
    for name, side in sides.items():
        own = [reason.reason for reason in side.no_figure if not reason.hides_rates]
        own += side.notes + on_identical_seeds(side.attempts)
        notes += [f"{name}: {note}" for note in own]
        if side.stopped:
            notes.append(
                f"{name} stopped early, so only what it ran is compared. Its results chose when it "
                "stopped, which can overstate a gap."
            )
    return notes


def _notes_on_pairing(pairing: Pairing) -> list[str]:
    from pytest_mlebench.results.statistics.difference import FEW_COMPETITIONS

    notes = []
    for name, groups in pairing.sides.items():
        missing = incompleteness(pairing.attempts(name))
        if missing:
            notes.append(f"{name}: {missing} A gap is significant only if it holds without them.")
        if len({len(group) for group in groups.values()}) > 1:
            notes.append(
                f"{name}: its competitions have different numbers of seeds. Here each competition "
                "weighs the same, while `report` weighs each attempt."
            )
    everything = [attempt for name in pairing.sides for attempt in pairing.attempts(name)]
    if any(attempt.is_flagged for attempt in everything):
        notes.append("Attempts that the audit flagged are counted as they were graded.")
    unplaced = len(pairing.tiers) - len(pairing.placed)
    if unplaced and not any(attempt.is_published for attempt in everything):
        notes.append(f"No percentile is known in {counted(unplaced, 'competition')}.")
    if len(pairing.tiers) < FEW_COMPETITIONS:
        notes.append(f"With {counted(len(pairing.tiers), 'competition')} the interval is rough.")
    return notes + on_machine_made_leaderboards(everything)


def _pairs(sides: Collection[str]) -> int:
    return max(1, math.comb(len(sides), 2))


def _refuse_meaningless(side: Results) -> None:
    why = side.meaningless
    if why:
        raise MleBenchError(
            f"{side.paths[0]} ({why.headline.lower()}) cannot be compared. {why.reason}"
        )


def _refuse_different_data(sides: Mapping[str, Stated], competition_ids: Collection[str]) -> None:
    found = differences([within(side, competition_ids) for side in sides.values()])
    refused = [str(each) for each in found if each.meaning.comparing == "refuse"]
    if refused:
        names = " and ".join(sides)
        raise MleBenchError(
            f"{names} have different data, so their scores cannot be compared:\n  "
            + "\n  ".join(refused)
            + "\nRun one of them again on the other's data, or leave those competitions out."
        )


def _where(found: Difference, competition_ids: Collection[str]) -> str:
    """The competitions in which a condition differs, unless that is all of them."""
    if len(found.competitions) == len(competition_ids):
        return ""
    return found.where


def _no_places(what: str) -> MleBenchError:
    return MleBenchError(
        f"no percentile is known in {what}: the leaderboards hold only cut-offs, or are your own "
        "and need --competitions-dir. Or compare on the tier."
    )
