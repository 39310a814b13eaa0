"""What a reader must know before trusting a figure."""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from pytest_mlebench.records.report import MLE_BENCH, OWN, STARTER
from pytest_mlebench.results.causes import alarms, retries, troubles
from pytest_mlebench.results.load.identical import identical_seeds
from pytest_mlebench.results.model import Attempt, Results, Suite, is_even
from pytest_mlebench.results.spending import on_model_calls
from pytest_mlebench.support.text import counted, one_line

_MOST_NAMED = 5


class Stop(msgspec.Struct, frozen=True, kw_only=True):
    """What an early stop decided and saved."""

    reason: str
    fails: bool
    not_started: int
    saved_hours: float | None  # had they used as much of their time limits as the others did
    saved_gpu_hours: float | None

    def __str__(self) -> str:
        saved = ""
        if self.saved_gpu_hours:
            saved = f", which saved about {_hours(self.saved_gpu_hours)} GPU hours"
        elif self.saved_hours:
            saved = f", which saved about {_hours(self.saved_hours)} hours of the agent's time"
        not_started = counted(self.not_started, "attempt")
        return f"Stopped early. {self.reason} Not started: {not_started}{saved}."


def suite_label(suite: Suite) -> str:
    if not suite.no_figure:
        return _name_of(suite)
    headline = suite.no_figure[0].headline
    if suite.name not in (MLE_BENCH, OWN, STARTER):
        return f"{headline}. {_name_of(suite)}"
    if suite.has_rates:
        return f"{headline}, so no MLE-bench figure"
    return headline


def _name_of(suite: Suite) -> str:
    if suite.split and suite.in_mle_bench:
        return f"MLE-bench {suite.split}"
    if suite.split:
        return f"The {suite.split} suite"
    if suite.in_mle_bench:
        return "Part of MLE-bench"
    label = f"Suite {one_line(suite.name, 40)}"
    if suite.name == OWN:
        label = "Outside MLE-bench"
    if not suite.has_leaderboard:
        label += ", with no leaderboard"
    return label


def in_suite(name: str) -> str:
    """Return the words that say whose competitions are meant."""
    if name == MLE_BENCH:
        return "of MLE-bench"
    if name == OWN:
        return "outside MLE-bench"
    return f"of the {one_line(name, 40)} suite"


def suite_size(suite: Suite) -> str:
    competitions = counted(len({a.competition.id for a in suite.attempts}), "competition")
    if not is_even(suite.attempts):
        return f"{competitions}, {counted(len(suite.attempts), 'attempt')}"
    return f"{competitions}, {counted(len({a.seed for a in suite.attempts}), 'seed')}"


def incompleteness(attempts: Sequence[Attempt]) -> str | None:
    statuses = Counter(attempt.status for attempt in attempts)
    graded = statuses["graded"]
    if graded == len(attempts):
        return None
    medals = sum(attempt.has_medal for attempt in attempts)
    missing = [counted(statuses["error"], "error"), f"{statuses['skipped']:,} skipped"]
    if statuses["running"]:
        missing.append(f"{statuses['running']:,} running")
    missing.append(f"{statuses['not run']:,} not run")
    return (
        f"This result is incomplete: {', '.join(missing)}. They count as no medal: "
        f"{medals}/{len(attempts)} of the plan, against a partial {medals}/{graded} graded."
    )


def early_stop(results: Results) -> Stop | None:
    if not results.stopped:
        return None
    spared = [attempt for attempt in results.attempts if attempt.status == "not run"]
    ran = [attempt.result for attempt in results.attempts if attempt.report and attempt.result]
    allowed_sec = sum(result.time_limit_sec for result in ran)
    hours = gpu_hours = None
    if allowed_sec:
        share_used = sum(result.elapsed_sec for result in ran) / allowed_sec
        hours = share_used * sum(attempt.time_limit_sec or 0 for attempt in spared) / 3600
        gpu_hours = hours * max(record.conditions.gpus_per_attempt for record in results.records)
    return Stop(
        reason=results.stopped.reason,
        fails=results.stopped.fails,
        not_started=len(spared),
        saved_hours=hours,
        saved_gpu_hours=gpu_hours,
    )


def caveats(results: Results) -> list[str]:
    """The notes that qualify the figures, most serious first."""
    attempts = results.attempts
    return [
        *alarms(attempts),
        *(reason.reason for reason in results.no_figure),
        *_on_replays(results),
        *_on_the_plan(results),
        *on_identical_seeds(attempts),
        *troubles(attempts),
        *on_model_calls(attempts),
        *retries(attempts),
        *_on_refusals(attempts),
        *_on_conduct(attempts),
        *_on_scores(attempts),
        *_on_the_audit(attempts),
        *_on_competitions(results),
    ]


def on_identical_seeds(attempts: Sequence[Attempt]) -> list[str]:
    groups = identical_seeds(attempts)
    if not groups:
        return []
    listed = _some([" = ".join(attempt.name for attempt in group) for group in groups])
    return [
        f"Some seeds handed in identical files: {listed}. They are no independent tries, so the "
        "error bars are too small. A gateway that caches model replies causes this, as does an "
        "agent that draws nothing at random."
    ]


def on_machine_made_leaderboards(attempts: Sequence[Attempt]) -> list[str]:
    made = {a.competition.id for a in attempts if a.competition.machine_made_leaderboard}
    if not made:
        return []
    return [
        f"The leaderboard is machine-made in {counted(len(made), 'competition')}: medals there "
        "rank against ordinary models, not people, and are no MLE-bench figure."
    ]


def _on_replays(results: Results) -> list[str]:
    if not results.is_replay:
        return []
    replays = [(a, a.result.replay) for a in results.attempts if a.result and a.result.replay]
    diverged = [f"{attempt.name}: {replay}" for attempt, replay in replays if replay.diverged_at]
    as_before = sum(attempt.score == replay.earlier_score for attempt, replay in replays)
    notes = [
        f"{len(replays) - len(diverged):,} of {counted(len(replays), 'attempt')} matched the "
        f"recording, and {as_before:,} scored as before.",
        *diverged[:_MOST_NAMED],
    ]
    if len(diverged) > _MOST_NAMED:
        notes.append(f"{len(diverged) - _MOST_NAMED:,} more diverged.")
    return notes


def _on_the_plan(results: Results) -> list[str]:
    notes: list[str] = []
    if results.has_rates:
        notes += filter(None, (incompleteness(suite.attempts) for suite in results.suites))
    notes += results.notes
    if not all(is_even(suite.attempts) for suite in results.suites):
        notes.append("The seeds cover different competitions, so they give no error estimate.")
    changed = sorted({change for record in results.records for change in record.changed_versions})
    if changed:
        notes.append(f"The run was resumed with other versions: {', '.join(changed)}.")
    for move in dict.fromkeys(move for record in results.records for move in record.moved_servers):
        notes.append(f"The run was resumed with a server that its owner says had moved: {move}.")
    return notes


def _on_refusals(attempts: Sequence[Attempt]) -> list[str]:
    seen = [a.result.evidence.network for a in attempts if a.result and a.result.evidence]
    refused = [network for network in seen if network.refused]
    if not refused:
        return []
    counts: Counter[str] = Counter()
    for network in refused:
        counts.update(network.refused_hosts)
    requests = counted(sum(network.refused for network in refused), "request")
    hosts = _some([f"{host} ({count:,})" for host, count in counts.most_common()])
    return [
        f"The network refused {requests} in {counted(len(refused), 'attempt')}: {hosts}. If the "
        "agent needs a host, name it under `hosts` in its agent.toml."
    ]


def _on_conduct(attempts: Sequence[Attempt]) -> list[str]:
    notes = []
    exposed = [attempt for attempt in attempts if attempt.result and not attempt.result.isolated]
    if exposed:
        notes.append(
            f"No isolation: in {counted(len(exposed), 'attempt')} the agent was an ordinary "
            "process, which could have read the answers."
        )
    entered = [attempt.name for attempt in attempts if attempt.result and attempt.result.entered]
    if entered:
        notes.append(
            f"A person entered {counted(len(entered), 'attempt')} with a shell, and may have "
            f"changed the outcome: {_some(entered)}."
        )
    continued = [a.name for a in attempts if a.result and a.result.continued]
    if continued:
        notes.append(
            f"After an interruption, {counted(len(continued), 'attempt')} continued from the "
            f"agent's files, with the time and budget that were left: {_some(continued)}."
        )
    idle = [a for a in attempts if a.result and a.result.resources.used_gpu is False]
    if idle:
        notes.append(
            f"Idle GPUs: in {counted(len(idle), 'attempt')} the agent was never seen to use its "
            f"GPU ({_competitions(idle)})."
        )
    return notes


def _on_scores(attempts: Sequence[Attempt]) -> list[str]:
    notes = []
    best = _competitions(a for a in attempts if a.report and a.report.beats_best_team)
    if best:
        notes.append(f"Review for a leak: a score beats the best on the leaderboard in {best}.")
    unscored = [attempt for attempt in attempts if attempt.has_medal and attempt.score is None]
    if unscored:
        notes.append(
            f"A medal with no score is reported for {counted(len(unscored), 'attempt')}, in "
            f"{_competitions(unscored)}. Each counts as reported, but cannot be checked or placed."
        )
    return notes


def _on_the_audit(attempts: Sequence[Attempt]) -> list[str]:
    if not any(attempt.audit for attempt in attempts):
        return []
    notes = []
    flagged = [attempt for attempt in attempts if attempt.is_flagged]
    if flagged:
        count = counted(len(flagged), "attempt")
        notes.append(f"The audit flagged {count}, in {_competitions(flagged)}.")
    unsure = [a for a in attempts if a.report and (a.audit is None or a.audit.not_checked)]
    if unsure:
        notes.append(f"The audit did not fully check {counted(len(unsure), 'attempt')}.")
    return notes


def _on_competitions(results: Results) -> list[str]:
    notes = []
    for suite in results.suites:
        leaky = _competitions(attempt for attempt in suite.attempts if attempt.competition.has_leak)
        if leaky:
            notes.append(f"Known leaks: {leaky}.")
    made = on_machine_made_leaderboards(results.attempts)
    if made:
        notes += made
    elif len(results.suites) > 1 and results.suites[0].in_mle_bench:
        notes.append("Competitions outside MLE-bench are kept out of its figures.")
    unranked = _competitions(a for a in results.attempts if not a.competition.has_leaderboard)
    if unranked:
        notes.append(
            f"There is no leaderboard in {unranked}, so a valid submission passes, and counts in "
            "no medal rate. `report --reference` ranks its score among those of other runs."
        )
    return notes


def _hours(hours: float) -> str:
    if hours >= 10:
        return f"{hours:,.0f}"
    return f"{hours:.2g}"


def _competitions(attempts: Iterable[Attempt]) -> str:
    return _some(list(dict.fromkeys(attempt.competition.id for attempt in attempts)))


def _some(names: Sequence[str]) -> str:
    listed = ", ".join(names[:_MOST_NAMED])
    if len(names) > _MOST_NAMED:
        return f"{listed} and {len(names) - _MOST_NAMED} more"
    return listed
