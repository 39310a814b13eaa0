"""Start a sandbox from Python or `shell`: in a run folder that it joins, or in a temporary one."""

import contextlib
import dataclasses
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from pytest_mlebench.catalogue.competition import Competition
from pytest_mlebench.catalogue.data import CompetitionData
from pytest_mlebench.records import storage
from pytest_mlebench.records.folder import RunFolder
from pytest_mlebench.records.job import Setup
from pytest_mlebench.records.run import RunRecord
from pytest_mlebench.running.api import given_keywords
from pytest_mlebench.running.config import RunConfig, read_configs
from pytest_mlebench.running.options import OPTIONS, RESULT, Given
from pytest_mlebench.running.plan import make_plan
from pytest_mlebench.running.sandboxes import Sandbox
from pytest_mlebench.running.schedule import Slot
from pytest_mlebench.running.started_run import StartedRun
from pytest_mlebench.running.startup.descriptions import keep_descriptions
from pytest_mlebench.running.startup.start import Start
from pytest_mlebench.support.errors import MleBenchError
from pytest_mlebench.support.files import cache_dir, is_locked, locked, remove_tree
from pytest_mlebench.support.text import Say, say_on_stderr


def sandbox(
    competition: str | Competition,
    *,
    seed: int | None = None,
    quiet: bool = False,
    **options: object,
) -> Sandbox:
    """Start an attempt at this competition, and its clock. Use it in a `with` block.

    The keywords are those of `run`. An `agent` is not started, and only lends its environment.
    With `run_dir`, the attempt joins that run folder, by default as the next seed. Without, its
    files go when it is closed. Raises MleBenchError if it cannot start.
    """
    given = given_keywords(options)
    unfit = [given[name].source for name in given if OPTIONS[name].scope > RESULT]
    if unfit:
        raise MleBenchError(f"{unfit[0]}: this is an option of a whole run, not of a sandbox.")
    if seed is not None:
        if not hasattr(seed, "__index__") or seed < 0:
            raise MleBenchError(f"seed: expected a whole number from 0, not {seed!r}.")
        seed = int(seed)
    if isinstance(competition, Competition):
        competition = competition.id
    given["competition"] = Given([str(competition)], "competition", Path.cwd())
    (config,) = read_configs(given, Path.cwd(), on_host=True)
    return open_sandbox(config, seed, say_on_stderr(quiet=quiet))


def open_sandbox(config: RunConfig, seed: int | None, say: Say) -> Sandbox:
    with contextlib.ExitStack() as held:
        folder = RunFolder(config.run_dir or held.enter_context(_temporary_folder()))
        started = _enrol(config, folder, seed, say)
        temporary = None
        if not config.run_dir:
            temporary = held.pop_all()
    return Sandbox(started, Slot("", *started.plan[0].key), config, say, temporary)


# Checking a machine and walking its data can take minutes, so rollouts alike share the outcome.
_setups: dict[object, Setup | None] = {}
_MOST_SETUPS = 1000
_enrolling = threading.Lock()


def _enrol(config: RunConfig, folder: RunFolder, seed: int | None, say: Say) -> StartedRun:
    """Add one attempt to the folder's plan."""
    (competition,) = config.competitions
    data = CompetitionData(competition, config.data_dir)
    key = (config.words, config.run_dir, config.base_dir, hash(frozenset(os.environ.items())))
    with _enrolling, _turn_at(folder):
        record = None
        if folder.record_file.exists():
            record = folder.read_record()
        seed = _free_seed(folder, record, competition.id, seed)
        (planned,) = make_plan(config, [(competition.id, seed)], lambda _: None)
        setup = _setups.get(key)
        if setup is None or not data.is_prepared or (config.run_dir and not record):
            config = dataclasses.replace(config, resume=bool(record), reports=(_temporaries(),))
            with contextlib.ExitStack() as claim:
                start = Start(config, folder.path, claim, say)
                started, record = start.check([planned], workers=1)
                start.commit(started, record)
            if len(_setups) >= _MOST_SETUPS:
                _setups.clear()
            if not started.awaited:
                _setups[key] = started.setup
            _clear_temporaries()
            return started
        if record:
            storage.save(folder.record_file, replace(record, plan=(*record.plan, planned)))
        else:
            keep_descriptions(folder, [data], config.conditions.descriptions, None)
    setup = replace(setup, run_dir=str(folder.path))
    return StartedRun(run_dir=setup.run_dir, plan=(planned,), setup=setup)


def _free_seed(folder: RunFolder, record: RunRecord | None, name: str, asked: int | None) -> int:
    """The seed that was asked for, or else the next."""
    taken = set()
    if record:
        taken = {planned.seed for planned in record.plan if planned.competition_id == name}
    if asked in taken:
        raise MleBenchError(f"{folder.path} has seed {asked} of {name}. Choose another, or none.")
    if asked is None:
        return max(taken, default=-1) + 1
    return asked


def _turn_at(folder: RunFolder) -> BinaryIO:
    """Processes may share a run folder."""
    try:
        return locked(folder.path / ".sandboxes.lock")
    except OSError as error:
        raise MleBenchError(f"run_dir: cannot write to {folder.path}: {error.strerror}.") from None


def _temporaries() -> Path:
    return cache_dir() / "sandboxes"


@contextlib.contextmanager
def _temporary_folder() -> Iterator[Path]:
    _temporaries().mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="sandbox-", dir=_temporaries()))
    with locked(folder / ".owner.lock"):
        try:
            yield folder
        finally:
            remove_tree(folder)


def _clear_temporaries() -> None:
    """Those of owners that were killed. A new one may not be locked yet."""
    for folder in _temporaries().glob("sandbox-*"):
        with contextlib.suppress(OSError):
            if folder.stat().st_mtime < time.time() - 60 and not is_locked(folder / ".owner.lock"):
                remove_tree(folder)
