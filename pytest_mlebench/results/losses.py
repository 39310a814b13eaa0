"""Why a valid submission lost: how far it fell short, and what lies behind its score."""

import math
from collections import Counter
from collections.abc import Iterable

import msgspec

from pytest_mlebench.records.report import GradingReport, Tier
from pytest_mlebench.records.result import AttemptResult
from pytest_mlebench.results.gpu_use import overstep_in_words
from pytest_mlebench.results.model import Attempt, format_score
from pytest_mlebench.support.units import format_duration

_TIERS_WITH_CUT_OFFS: tuple[Tier, ...] = ("median", "bronze", "silver", "gold")
_STOPS = {
    "budget": "was stopped when its model budget ran out",
    "memory": "ran out of memory and was killed",
    "disk": "passed its disk limit and was stopped",
    "processes": "passed the limit on processes and was stopped",
}


class Loss(msgspec.Struct, frozen=True, kw_only=True):
    """A valid submission that is below its tier. A gap is how much better the score must be."""

    attempt: str
    score: float
    percentile: float | None
    tier: Tier
    gap_to_tier: float
    next_cut_off: Tier  # the nearest one that it missed
    gap_to_next: float
    validation_score: float | None  # the agent's own estimate of `score`
    # Any of "crash", the limit that stopped it, "equals-sample" and "overestimated".
    signs: list[str]


def loss_of(attempt: Attempt) -> Loss | None:
    """Return None unless the attempt has a score, and that misses its tier."""
    report = attempt.report
    if report is None or report.score is None or report.reaches(attempt.tier):
        return None
    gaps = _gaps(report, report.score)
    if attempt.tier not in gaps:
        return None
    next_cut_off = min(gaps, key=gaps.__getitem__)
    validation_score = None
    signs = []
    if attempt.result:
        validation_score = attempt.result.validation_score
        signs = _signs(attempt.result, attempt.tier)
    return Loss(
        attempt=attempt.name,
        score=report.score,
        percentile=report.percentile,
        tier=attempt.tier,
        gap_to_tier=gaps[attempt.tier],
        next_cut_off=next_cut_off,
        gap_to_next=gaps[next_cut_off],
        validation_score=validation_score,
        signs=signs,
    )


def losses_of(attempts: Iterable[Attempt]) -> list[Loss]:
    return list(filter(None, map(loss_of, attempts)))


def sign_tally(attempts: Iterable[Attempt]) -> str:
    """Count the signs behind low scores, as in `3 crash, 1 equals-sample`."""
    signs = Counter(sign for loss in losses_of(attempts) for sign in loss.signs)
    return ", ".join(f"{count:,} {sign}" for sign, count in signs.most_common())


def why_it_lost(attempt: Attempt, *, with_ending: bool = True) -> list[str]:
    """Explain a low score in sentences. There are none for any other outcome."""
    loss = loss_of(attempt)
    if loss is None:
        return []
    sentences = [_gaps_in_words(loss)]
    result = attempt.result
    if result is None:
        return sentences
    if with_ending and _unplanned_end(result):
        sentences.append(f"The agent {ending_in_words(result)}.")
    if _unplanned_end(result) == "crash":
        sentences.append("It crashed after it wrote this file, which may be an early one.")
    if result.equals_sample:
        sentences.append("The file equals the sample submission, so it holds no predictions.")
    if loss.validation_score is not None:
        sentences.append(_estimate_in_words(loss))
    return sentences


def ending_in_words(result: AttemptResult) -> str:
    """Say how the agent ended, in words that follow "The agent"."""
    if result.timed_out:
        return f"was stopped at its time limit of {format_duration(result.time_limit_sec)}"
    what = _STOPS.get(result.stop_reason, f"exited with code {result.exit_code}")
    words = f"{what} after {format_duration(result.elapsed_sec)}"
    share_bytes = result.resources.gpu_memory_bytes
    if share_bytes and result.evidence and result.evidence.gpu_memory.kills:
        words += f", and had {overstep_in_words(result.resources, share_bytes)}"
    return words


def _gaps(report: GradingReport, score: float) -> dict[Tier, float]:
    """Return the gap to each cut-off that the score has missed."""
    gaps = {}
    for tier in _TIERS_WITH_CUT_OFFS:
        cut_off = report.threshold(tier)
        if cut_off is not None and math.isfinite(cut_off) and not report.reaches(tier):
            gaps[tier] = round(abs(cut_off - score), 10)
    return gaps


def _signs(result: AttemptResult, tier: Tier) -> list[str]:
    signs = []
    end = _unplanned_end(result)
    if end:
        signs.append(end)
    if result.equals_sample:
        signs.append("equals-sample")
    if _expected_to_reach(result, tier):
        signs.append("overestimated")
    return signs


def _unplanned_end(result: AttemptResult) -> str | None:
    if result.timed_out:
        return "time-limit"
    if result.stop_reason != "exited":
        return result.stop_reason
    if result.exit_code:
        return "crash"
    return None


def _expected_to_reach(result: AttemptResult, tier: Tier) -> bool:
    estimate, cut_off = result.validation_score, result.threshold(tier)
    if estimate is None or cut_off is None:
        return False
    if estimate == cut_off:
        return tier != "median"  # A tie wins a medal, but is not above the median.
    if result.is_lower_better:
        return estimate < cut_off
    return estimate > cut_off


def _gaps_in_words(loss: Loss) -> str:
    words = _short_of(loss.next_cut_off, loss.gap_to_next)
    if loss.next_cut_off != loss.tier:
        words += f", and {_short_of(loss.tier, loss.gap_to_tier)}"
    return f"It is {words}."


def _short_of(tier: Tier, gap: float) -> str:
    if tier == "median" and gap == 0:
        return "only level with the median"
    if tier == "median":
        return f"{format_gap(gap)} short of the median"
    return f"{format_gap(gap)} short of {tier}"


def format_gap(gap: float) -> str:
    """Write a gap as a score is written, unless that would show a real one as 0."""
    if 0 < gap < 1e-5:
        return f"{gap:.1g}"
    return format_score(gap)


def _estimate_in_words(loss: Loss) -> str:
    words = (
        f"Its own validation score was {format_score(loss.validation_score)}, against "
        f"{format_score(loss.score)} on the test set"
    )
    if "overestimated" in loss.signs:
        return f"{words}. That would have passed, so look for overfitting or another metric."
    return f"{words}."
