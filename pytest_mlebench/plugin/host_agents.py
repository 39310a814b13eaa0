"""Tests that take `mle_sandbox`. Each is an agent, and so has a run folder of its own."""

import dataclasses
import hashlib
import re
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

from pytest_mlebench.plugin.items import ARM, attempts_of, slot_of, takes
from pytest_mlebench.running.config import RunConfig
from pytest_mlebench.support.errors import MleBenchError
from pytest_mlebench.support.files import file_digest


class HostAgent(NamedTuple):
    name: str
    test: str  # its node id, less the competition and seed
    file_digest: str


HostAgents = dict[str, HostAgent]  # by arm
_AGENT = pytest.StashKey[HostAgent]()


def assign_arms(chosen: list[pytest.Item], everything: list[pytest.Item], run: RunConfig) -> None:
    """Give each test its run folder: the whole one if it runs alone, and else one within it."""
    tests = {item: _test_of(item) for item in everything if takes(item, "mle_sandbox")}
    names = {test: _plain(test) for test in tests.values()}
    uses, digest_of = Counter(names.values()), cache(_file_digest)
    for test, name in names.items():
        if uses[name] > 1:
            names[test] += f"-{hashlib.sha256(test.encode()).hexdigest()[:6]}"
    ours = {item: tests[item] for item in chosen if item in tests}
    has_arms = run.resume and run.run_dir and any(run.run_dir.glob("*/run.json"))
    is_alone = len({*ours.values()}) == 1 and not attempts_of(chosen) and not has_arms
    for item, test in ours.items():
        item.stash[ARM] = names[test]
        if is_alone:
            item.stash[ARM] = ""
        item.stash[_AGENT] = HostAgent(names[test], test, digest_of(item.path))


def host_agents_of(items: list[pytest.Item]) -> HostAgents:
    return {item.stash[ARM]: item.stash[_AGENT] for item in items if ARM in item.stash}


def host_runs(shared: RunConfig, agents: HostAgents) -> list[RunConfig]:
    if shared.launcher.is_remote:
        raise MleBenchError("a sandbox runs on its test's own host. Leave out --mle-slurm.")
    runs = []
    for arm, (name, test, digest) in agents.items():
        # As arguments these tell one agent from another, and refuse a resume after an edit.
        agent = dataclasses.replace(
            shared.agent, name=name, arguments={"test": test, "test_file": digest}
        )
        words = (*shared.words, test.partition("[")[0])
        runs.append(dataclasses.replace(shared, agent=agent, arm=arm, words=words))
    return runs


def _test_of(item: pytest.Item) -> str:
    slot = re.escape(repr(slot_of(item)))
    return re.sub(rf"\[{slot}]|-{slot}(?=[]-])|(?<=\[){slot}-", "", item.nodeid)


def _plain(test: str) -> str:
    function, _, parameters = test.partition("[")
    return re.sub(r"[^\w.]+", "-", f"{function.rpartition('::')[2]}-{parameters}")[:100].strip("-")


def _file_digest(path: Path) -> str:
    return f"sha256:{file_digest(path)[:16]}"
