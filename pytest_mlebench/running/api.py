"""Runs from Python: `run`, `load_run`, `compare` and `list_competitions`."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard, get_args

from pytest_mlebench.catalogue.competition import Competition
from pytest_mlebench.catalogue.registry import Catalogue
from pytest_mlebench.records.addresses import is_url
from pytest_mlebench.records.folder import RunFolder
from pytest_mlebench.records.mirror import local_copy
from pytest_mlebench.records.report import TIERS, Tier
from pytest_mlebench.records.result import AttemptResult
from pytest_mlebench.results.leaderboard import PREFIX
from pytest_mlebench.results.load.merge import load_results
from pytest_mlebench.results.load.sides import load_compared
from pytest_mlebench.results.model import Measure
from pytest_mlebench.results.render.comparison import comparison_json
from pytest_mlebench.results.render.per_attempt import attempts_frame
from pytest_mlebench.results.statistics import comparison
from pytest_mlebench.results.statistics.figures import as_json, compute_figures
from pytest_mlebench.running import shards
from pytest_mlebench.running.config import read_configs
from pytest_mlebench.running.interrupts import interruptible, uninterruptible
from pytest_mlebench.running.options import NAMES, REPEATABLE, Given
from pytest_mlebench.running.schedule import all_slots
from pytest_mlebench.running.session import Session
from pytest_mlebench.running.startup.opening import Selection
from pytest_mlebench.support.errors import MleBenchError, unknown
from pytest_mlebench.support.signals import result_of
from pytest_mlebench.support.text import say_on_stderr

if TYPE_CHECKING:
    import pandas as pd

# A repeatable option's keyword may be plural too, as in `competitions`.
_KEYWORDS = {name.replace("-", "_"): name for name in NAMES}
_KEYWORDS |= {f"{keyword}s": name for keyword, name in _KEYWORDS.items() if name in REPEATABLE}


@dataclass(frozen=True)
class Run:
    """A run folder as it stood when it was read.

    `results` has the attempts that have ended, in the plan's order. One whose `fault` is set is
    an error, and has no score. A sweep has a run for each of its `arms`, and all their results.
    """

    path: Path
    results: list[AttemptResult] = field(repr=False)
    arms: dict[str, "Run"] = field(default_factory=dict)

    @property
    def figures(self) -> dict[str, Any]:
        """What `report --json` prints for the folder now. Of a sweep, ask each of its `arms`."""
        if self.arms:
            raise MleBenchError(
                f"{self.path} holds a sweep. Take the figures of one of its arms, such as "
                f".arms[{next(iter(self.arms))!r}], or rank them all with compare()."
            )
        figures: dict[str, Any] = json.loads(as_json(compute_figures(load_results([self.path]))))
        return figures

    def to_dataframe(self) -> "pd.DataFrame":
        """A row for each planned attempt, with the columns of `report --csv`, as numbers."""
        runs = list(self.arms.values()) or [self]
        attempts = [attempt for each in runs for attempt in load_results([each.path]).attempts]
        return attempts_frame(attempts)


def run(*, workers: int = 1, quiet: bool = False, **options: object) -> Run:
    """Run the benchmark, `workers` attempts at a time, and return when all have ended.

    The keywords are the `--mle-*` options, as in `time_limit="2h"`. A repeatable option takes a
    list, and one of KEY=VALUE pairs a dict. Raises MleBenchError, before any attempt starts, for
    what pytest calls a usage error. KeyboardInterrupt ends the attempts; `resume=True` goes on.
    """
    if not isinstance(workers, int) or workers < 1:
        raise MleBenchError(f"workers: expected a positive whole number, not {workers!r}.")
    configs = read_configs(given_keywords(options), Path.cwd())
    say = say_on_stderr(quiet=quiet)
    with Session(configs, say) as session:
        session.open()
        slots = list(all_slots(configs))
        deal = shards.deal(slots, configs)
        slots = [slot for slot in slots if shards.is_ours(slot, deal, configs[0])]
        if not slots:
            session.start_without_work(deal)
            return load_run(session.root)
        session.start(Selection(slots=slots, tier_of=lambda _: None, deal=deal), workers=workers)
        try:
            with interruptible(session, say):
                for outcome in session.dispatch_all(slots):
                    result_of(outcome)
            if session.is_draining:
                raise KeyboardInterrupt
        except BaseException:
            with uninterruptible():
                session.stop()
            session.finish(ran_to_its_end=False)
            raise
        say("\n".join(["the run has ended.", *session.finish(ran_to_its_end=True).lines]))
    return load_run(session.root)


def load_run(path: str | os.PathLike[str]) -> Run:
    """The run or sweep in this folder or bucket. Raises MleBenchError if it holds neither."""
    if is_url(str(path)):
        path = local_copy(str(path))
    folder = RunFolder(Path(path).expanduser().resolve())
    arm_records = sorted(folder.path.glob("*/run.json"))
    if arm_records and not folder.record_file.exists():
        arms = {record.parent.name: load_run(record.parent) for record in arm_records}
        return Run(folder.path, [result for arm in arms.values() for result in arm.results], arms)
    results = (folder.attempt(planned).read_result() for planned in folder.read_record().plan)
    return Run(folder.path, [result for result in results if result])


def compare(
    *sides: Run | str | os.PathLike[str],
    tier: Tier | None = None,
    on: Measure = "tier",
    split: str | None = None,
    seeds: int | None = None,
    competitions_dir: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """What `compare --json` prints: B against A, or a ranking of more sides or of a sweep's arms.

    A side is a `Run`, a path, or "published:ENTRY". Raises MleBenchError if the sides cannot be
    compared.
    """
    if not sides:
        raise MleBenchError("compare() takes two runs, or a sweep.")
    if tier is not None and tier not in TIERS:
        raise unknown("tier", str(tier), TIERS)
    if on not in get_args(Measure):
        raise unknown("measure", str(on), get_args(Measure))
    if seeds is not None and (not isinstance(seeds, int) or seeds < 1):
        raise MleBenchError(f"seeds: expected a positive whole number, not {seeds!r}.")
    compared = load_compared(
        [_side(side) for side in sides],
        catalogue=_catalogue(competitions_dir),
        tier=tier,
        on=on,
        split=split,
        seeds=seeds,
    )
    return comparison_json(comparison.compare(compared.sides, compared.tier, on))


def list_competitions(
    split: str | None = None, *, competitions_dir: str | os.PathLike[str] | None = None
) -> list[Competition]:
    """Those of a split: by default split75, or those in `competitions_dir` if that is given."""
    catalogue = _catalogue(competitions_dir)
    if catalogue.own_ids and not split:
        return [catalogue.get(competition_id) for competition_id in catalogue.own_ids]
    return catalogue.split(split or "split75")


def _catalogue(competitions_dir: str | os.PathLike[str] | None) -> Catalogue:
    if competitions_dir:
        return Catalogue([Path(competitions_dir).expanduser()])
    return Catalogue()


def _side(side: Run | str | os.PathLike[str]) -> Path | str:
    if isinstance(side, Run):
        return side.path
    if isinstance(side, str) and side.startswith(PREFIX):
        return side
    if is_url(str(side)):
        return local_copy(str(side))
    return Path(side).expanduser().absolute()


def given_keywords(keywords: Mapping[str, object]) -> dict[str, Given]:
    """Keywords become the text that a flag would hold, so that one parser checks both."""
    given = {}
    for keyword, value in keywords.items():
        if keyword not in _KEYWORDS:
            raise unknown("option", keyword, _KEYWORDS)
        if value is None:
            continue
        name = _KEYWORDS[keyword]
        if isinstance(value, Mapping):
            value = [f"{key}={_text(item)}" for key, item in value.items()]
        text: str | list[str] = [_text(item) for item in _items(value)]
        if name not in REPEATABLE:
            text = ",".join(text)
        if text == [] and name == "competition":  # It would mean all 75.
            raise MleBenchError(f"{keyword}: the list is empty.")
        given[name] = Given(text, keyword, Path.cwd())
    return given


def _items(value: object) -> list[object]:
    if _is_collection(value):
        return list(value)
    return [value]


def _is_collection(value: object) -> TypeGuard[Iterable[object]]:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Competition):
        return value.id
    if _is_collection(value):
        return ",".join(map(_text, value))
    return str(value)
