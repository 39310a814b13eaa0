"""What runs were given and set up with, in words, and where that departs from the paper."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pytest_mlebench.records import conditions
from pytest_mlebench.records.result import AttemptResult
from pytest_mlebench.results.model import Results
from pytest_mlebench.support.text import counted
from pytest_mlebench.support.units import format_size

PAPER_SEEDS = 3
AGENT_DIGEST = "agent's files"
_NETWORKS = {
    "none": "none",
    "filtered": "filtered and logged",
    "open": "open, and not logged",
}


def departures(results: Results) -> list[str]:
    """How the attempts at MLE-bench differ from the paper's protocol."""
    suite = results.suites[0]
    if not suite.in_mle_bench or results.is_replay:
        return []
    ids = {attempt.competition.id for attempt in suite.attempts}
    found = []
    if suite.split != "split75":
        scope = "not a whole split"
        if suite.split:
            scope = f"the {suite.split} split"
        found.append(f"Competitions: {len(ids)}, {scope}; the paper's headline is over 75.")
    seeds = len({attempt.seed for attempt in suite.attempts})
    if seeds < PAPER_SEEDS:
        found.append(f"Seeds: {seeds}; the paper has at least {PAPER_SEEDS}.")
    found += conditions.departures(conditions.within(results.conditions, ids))
    found += [f"Agent: {text}" for agent in results.agents for text in agent.departures]
    unknown = sum(attempt.report is not None and not attempt.result for attempt in suite.attempts)
    if unknown:
        found.append(
            f"Unknown for {counted(unknown, 'attempt')}: a grading report does not record all of "
            "the time limit, hardware, descriptions and isolation."
        )
    return found


def differing_settings(sides: Sequence[Results]) -> dict[str, list[str]]:
    """Each side's value of what differs besides the conditions, where all of them recorded it."""
    differing = {}
    for read in (_agent_settings, _run_settings):
        known = [list(read(side)) for side in sides]
        if not all(known):
            continue
        for name in dict.fromkeys(name for pairs in known for name, _ in pairs):
            values = [_value_of(name, pairs) for pairs in known]
            if len(set(values)) > 1:
                differing[name] = values
    return differing


def short_commit(commit: str | None, *, has_changes: bool) -> str:
    """Shorten a commit's hash, and add a + if the agent's files differed from it."""
    if commit is None:
        return ""
    if has_changes:
        return f"{commit[:7]}+"
    return commit[:7]


def mounts(results: Results) -> list[str]:
    runs = Counter(mount for record in results.records for mount in record.conditions.mounts)
    lines = []
    for mount, count in runs.items():
        line = f"{mount.source} at {mount.target}"
        if count < len(results.records):
            line += f", in {count} of {len(results.records)} runs"
        lines.append(line)
    return lines


def network_policies(results: Results) -> list[str]:
    is_exposed = any(a.result and not a.result.isolated for a in results.attempts)
    policies = []
    for gate in dict.fromkeys(record.conditions.gate for record in results.records):
        parts = [_NETWORKS[gate.network]]
        if gate.network == "filtered" and gate.agent_hosts:
            parts.append(f"declared by the agent: {', '.join(gate.agent_hosts)}")
        if gate.network == "filtered" and gate.allow_hosts:
            parts.append(f"allowed: {', '.join(gate.allow_hosts)}")
        if gate.network == "filtered" and gate.deny_hosts:
            parts.append(f"denied: {', '.join(gate.deny_hosts)}")
        if gate.network != "open" and is_exposed:
            parts.append("not enforced where there was no isolation")
        policies.append("; ".join(parts))
    return list(dict.fromkeys(policies))


def hardware(result: AttemptResult) -> str:
    """Such as `8 CPUs, 32 GiB, 1 x NVIDIA A10`."""
    given = result.resources
    cpus = "no CPU limit"
    if given.cpus == 1:
        cpus = "1 CPU"
    elif given.cpus is not None:
        cpus = f"{given.cpus:g} CPUs"
    memory = "no memory limit"
    if given.memory_bytes is not None:
        memory = format_size(given.memory_bytes)
    models = Counter(given.gpu_models or ["GPU"] * len(result.gpus))
    gpus = " + ".join(f"{count} x {model}" for model, count in models.items())
    if given.gpu_memory_bytes:
        gpus = f"{format_size(given.gpu_memory_bytes)} of {gpus}"
    return f"{cpus}, {memory}, {gpus or 'no GPU'}"


def _value_of(name: str, pairs: Sequence[tuple[str, str | None]]) -> str:
    values = {value for each, value in pairs if each == name and value}
    return ", ".join(sorted(values)) or "-"


def _agent_settings(results: Results) -> Iterator[tuple[str, str | None]]:
    for agent in results.agents:
        yield "agent", agent.name
        yield AGENT_DIGEST, agent.digest[:19]
        yield "commit", short_commit(agent.commit, has_changes=agent.has_uncommitted_changes)
        for name, value in agent.arguments.items():
            yield f"argument {name}", value
        yield "image", agent.image
        yield "image digest", agent.image_digest
        yield "host environment", agent.host_environment


def _run_settings(results: Results) -> Iterator[tuple[str, str | None]]:
    for record in results.records:
        for name, version in record.versions.items():
            yield f"{name} version", version
    ran = [attempt.result for attempt in results.attempts if attempt.result]
    if ran:
        yield "models called", ", ".join(sorted({m for each in ran for m in each.usage.models}))
        efforts = {effort for each in ran for effort in each.usage.efforts}
        yield "reasoning effort", ", ".join(sorted(efforts)) or None
