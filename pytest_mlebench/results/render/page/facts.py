"""The named facts that head an attempt's page."""

from pytest_mlebench.records.report import GradingReport
from pytest_mlebench.records.result import AttemptResult
from pytest_mlebench.records.spending import billed_usd, usage_of_tries
from pytest_mlebench.results.causes import item_cause
from pytest_mlebench.results.load import excerpts
from pytest_mlebench.results.model import Attempt, format_score
from pytest_mlebench.results.settings import hardware
from pytest_mlebench.support.text import counted
from pytest_mlebench.support.units import format_dollars, format_duration, format_size

_MOST_REFUSALS = 20

Fact = tuple[str, str]  # a name, and text that may be untrusted


def facts(attempt: Attempt) -> list[Fact]:
    found = []
    if attempt.report:
        found += _verdict(attempt.report)
    if attempt.result:
        if not attempt.has_passed:
            found.append(("Cause", item_cause(attempt.result, attempt.tier)))
        found += _run(attempt.result)
    return found + location(attempt) + _audit(attempt) + _refusals(attempt)


def location(attempt: Attempt) -> list[Fact]:
    """The attempt's folder from the run's name on: a shared page need not tell where it lay."""
    if not (attempt.folder and attempt.result):
        return []
    return [("Folder", "/".join(attempt.folder.path.parts[-3:]))]


def _verdict(report: GradingReport) -> list[Fact]:
    cut_offs = [
        f"{tier} {format_score(report.threshold(tier))}"
        for tier in ("gold", "silver", "bronze", "median")
    ]
    found = []
    if report.gold_threshold is not None:
        found.append(("Cut-offs", ", ".join(cut_offs)))
    if report.percentile is not None:
        place = f"{report.percentile:.1f}"
        if report.rank:
            place += f", rank {report.rank:,}"
        if report.beats_best_team:
            place += ", above the best team: review for a leak"
        found.append(("Percentile", place))
    return found + [("Known issue", issue.note) for issue in report.known_issues]


def _run(result: AttemptResult) -> list[Fact]:
    took = f"{format_duration(result.elapsed_sec)} of {format_duration(result.time_limit_sec)}"
    if result.stop_reason != "exited":
        took += f", ended by {result.stop_reason}"
    elif result.exit_code is not None:
        took += f", ended by exit {result.exit_code}"
    given = hardware(result)
    if result.gpus:
        given += f" (GPU {', '.join(result.gpus)})"
    found = [("Time", took), ("Given", f"{given}, on {result.runtime}")]

    peaks = []
    if result.resources.peak_memory_bytes:
        peaks.append(f"{format_size(result.resources.peak_memory_bytes)} at peak")
    if result.resources.peak_gpu_memory_bytes:
        peaks.append(f"{format_size(result.resources.peak_gpu_memory_bytes)} on the GPU")
    if result.resources.mean_gpu_percent is not None:
        peaks.append(f"GPU {result.resources.mean_gpu_percent:.0f}% busy")
    if peaks:
        found.append(("Used", ", ".join(peaks)))

    usage = result.usage
    if usage.requests:
        cost = "cost unknown"
        if usage.cost_usd is not None:
            cost = format_dollars(usage.cost_usd)
        tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
        found.append(("Model", f"{', '.join(usage.models)}: {tokens}, {cost}"))
    if usage.efforts:
        found.append(("Reasoning effort", ", ".join(usage.efforts)))
    if usage.stand_ins:
        found.append(("Answered by", "; ".join(usage.stand_ins)))
    if usage.provider_wait_sec:
        found.append(("Lost to its provider", format_duration(usage.provider_wait_sec)))
    billed = billed_usd(usage_of_tries(result))
    if billed and result.earlier_usage:
        restarts = counted(len(result.earlier_usage), "restart")
        found.append(("Billed for all tries", f"{format_dollars(billed)}, with {restarts}"))
    if result.continued:
        found.append(
            ("Continued", f"from its own files, after {counted(result.continued, 'fault')}")
        )
    if result.validation_score is not None:
        found.append(("Its validation score", format_score(result.validation_score)))
    if result.replay:
        earlier = format_score(result.replay.earlier_score)
        found.append(("Replay", f"The earlier score was {earlier}. {result.replay}"))
    return found + [("Retried after", fault.message[:500]) for fault in result.earlier_faults]


def _audit(attempt: Attempt) -> list[Fact]:
    audit = attempt.audit
    if audit is None:
        return []
    summary = "nothing found"
    if audit.findings:
        summary = "flagged"
    elif audit.not_checked:
        summary = "not fully checked"
    found = [("Audit", summary)]
    found += [(finding.kind, finding.evidence) for finding in audit.findings]
    return found + [("Not checked", f"{gap.file}: {gap.reason}") for gap in audit.not_checked]


def _refusals(attempt: Attempt) -> list[Fact]:
    folder = attempt.folder
    if not (folder and excerpts.is_within(folder, folder.network_log)):
        return []
    commonest = excerpts.refusals(folder).most_common(_MOST_REFUSALS)
    return [("Refused", f"{address} ({count}): {why}") for (address, why), count in commonest]
