"""Why attempts did not pass, counted, and the patterns that point at the set-up, not the agent."""

from collections import Counter
from collections.abc import Iterable, Sequence

from pytest_mlebench.records.report import Tier
from pytest_mlebench.records.result import AttemptResult, Note
from pytest_mlebench.results.model import Attempt
from pytest_mlebench.support.text import counted

_FIRST_MINUTE_SEC = 60
_TROUBLES: dict[Note, str] = {
    "full-disk": "the disk was full for a time",
    "memory-kill": "a process was killed at the memory limit",
    "gpu-memory-kill": "a process was killed at its share of the GPU",
    "gpu-intruder": "other work came onto its GPU",
    "provider-errors": "a provider failed some calls",
    "network-errors": "a package index or model hub failed",
    "calls-refused": "the gate refused every model call",
}


def item_cause(result: AttemptResult, tier: Tier) -> str:
    """Name why an item did not pass. The tier is not stored, since a resume may change it."""
    if result.cause:
        return result.cause
    if result.fault:
        return result.fault.cause
    if result.reaches(tier):
        return "audit"
    if result.valid_submission:
        return "low-score"
    if result.submission_exists:
        return "invalid-submission"
    return "no-submission"


def by_cause(attempts: Iterable[Attempt]) -> dict[str, list[Attempt]]:
    """Group the attempts that ended and did not pass, with the commonest cause first."""
    groups: dict[str, list[Attempt]] = {}
    for attempt in attempts:
        if attempt.result and not attempt.has_passed:
            groups.setdefault(item_cause(attempt.result, attempt.tier), []).append(attempt)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def cause_tally(attempts: Iterable[Attempt]) -> str:
    """Count the causes, as in `3 low-score, 1 crash`. The text is empty if all passed."""
    return ", ".join(f"{len(group):,} {cause}" for cause, group in by_cause(attempts).items())


def alarms(attempts: Sequence[Attempt]) -> list[str]:
    """List the signs that the figures measure a broken set-up. They go before all else."""
    results = [attempt.result for attempt in attempts if attempt.result]
    return [*_on_a_shut_gate(results), *_on_early_failures(results)]


def troubles(attempts: Iterable[Attempt]) -> list[str]:
    """Count the troubles that did not decide an outcome, in a sentence for each kind."""
    notes: Counter[Note] = Counter()
    for attempt in attempts:
        if attempt.report and attempt.result:
            notes.update(attempt.result.notes)
    return [
        f"In {counted(count, 'attempt')}, counted all the same, {_TROUBLES[note]}."
        for note, count in notes.most_common()
    ]


def retries(attempts: Iterable[Attempt]) -> list[str]:
    """Count the faults that were followed by another try, by their causes."""
    results = [attempt.result for attempt in attempts if attempt.result]
    causes = Counter(fault.cause for result in results for fault in result.earlier_faults)
    if not causes:
        return []
    tally = ", ".join(f"{count:,} {cause}" for cause, count in causes.most_common())
    return [f"Tried again after a fault: {tally}."]


def _on_a_shut_gate(results: Sequence[AttemptResult]) -> list[str]:
    calls = [result.evidence.models for result in results if result.evidence]
    shut_out = [models for models in calls if models.refusals and not models.forwarded]
    if not shut_out:
        return []
    return [
        f"The gate refused every model call in {counted(len(shut_out), 'attempt')}. "
        f"First: {shut_out[0].refusals[0]}"
    ]


def _on_early_failures(results: Sequence[AttemptResult]) -> list[str]:
    causes: Counter[str] = Counter()
    for result in results:
        if result.cause and result.elapsed_sec < _FIRST_MINUTE_SEC and not result.timed_out:
            causes[result.cause] += 1
    if not causes:
        return []
    cause, count = causes.most_common(1)[0]
    if count == 1 or 2 * count <= len(results):
        return []
    return [
        f"{count:,} of {len(results):,} attempts failed alike in their first minute ({cause}). "
        "Read one's message before you trust any figure: the set-up may be at fault."
    ]
