"""The engine under every front end: configs in, finished run folders out."""

import contextlib
import math
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from pytest_mlebench.attempts.channel import Signal
from pytest_mlebench.attempts.state import unfinished
from pytest_mlebench.records.folder import RunFolder
from pytest_mlebench.records.probes import record_probe
from pytest_mlebench.records.shards import Deal
from pytest_mlebench.records.store import FolderStore
from pytest_mlebench.running import cleanup
from pytest_mlebench.running.admission.protocol import Try, Wait, patience_sec
from pytest_mlebench.running.admission.rules import admission_rules
from pytest_mlebench.running.auditing import audit_the_rest
from pytest_mlebench.running.config import RunConfig
from pytest_mlebench.running.dispatcher import Dispatcher
from pytest_mlebench.running.driver import Driver, Outcome
from pytest_mlebench.running.finish import Ending, finish, rank_arms
from pytest_mlebench.running.referee import Referee
from pytest_mlebench.running.remote.run_store import (
    RunStore,
)
from pytest_mlebench.running.schedule import Slot
from pytest_mlebench.running.started_run import StartedRun
from pytest_mlebench.running.startup import run_record
from pytest_mlebench.running.startup.descriptions import descriptions_line
from pytest_mlebench.running.startup.forecast import opening_lines
from pytest_mlebench.running.startup.opening import Opening, Selection
from pytest_mlebench.support.errors import MleBenchError
from pytest_mlebench.support.text import Say


class Work(NamedTuple):
    attempts: int
    seconds: float


class Session(contextlib.ExitStack):
    """One command's work on a run, or on all arms of a sweep, which share a launcher and a queue.

    It owns the claims on the run folders and the dispatcher, from `start` until it is closed. The
    front end asks for each attempt with `dispatch`. `started_runs` holds the arms, by name.
    """

    def __init__(self, configs: Sequence[RunConfig], say: Say) -> None:
        super().__init__()
        self.started_runs: dict[str, StartedRun] = {}
        self.is_draining = False
        self.ended: set[Slot] = set()  # These get no further try in this session.
        self._say = say
        self._dispatcher: Dispatcher | None = None
        self._skipped: set[Slot] = set()
        self._referees: dict[str, Referee] = {}
        self._store = self.enter_context(RunStore(configs[0], run_record.run_root(configs[0])))
        self.configure(configs)

    def configure(self, configs: Sequence[RunConfig]) -> None:
        """A front end may do this again before `start`, if it has found more agents."""
        self.configs = {config.arm: config for config in configs}
        self._shared = shared = configs[0]
        self.name = run_record.run_name(shared)
        self.root = self._store.root = run_record.run_root(shared)
        self._opening = Opening(self.configs, self.root, self, self._say)

    def open(self) -> None:
        """Claim a run in a bucket, and fetch it. Call this before anything reads the run folder."""
        self._store.open(self._say, on_loss=self._stop_starting)

    def start(self, selection: Selection, *, workers: int) -> None:
        """Check everything, and record the plan. Raises MleBenchError if the run cannot be made."""
        workers = self._shared.launcher.max_jobs or workers
        patience_sec()  # A bad value is refused before anything slow is done.
        self._skipped = {slot for slot, _ in selection.skips}
        self.started_runs = self._opening.open(selection, workers)
        for arm, started in self.started_runs.items():
            if self._shared.stop_early:
                self._referees[arm] = Referee(self.configs[arm], started)
            if started.setup and not started.setup.conditions.replay:
                for model in started.setup.agent.models:
                    record_probe(started.folder.path, model.check_cost_usd)
        self._announce(workers)
        self._store.save()
        self._start_dispatcher(workers)

    def start_without_work(self, deal: Deal | None) -> None:
        """Record that this shard has no work, so that a report over all finds none missing."""
        self._opening.record_idle_arms(self.configs, deal)
        self._store.save()

    @property
    def has_earlier_work(self) -> bool:
        """Whether the run that is being resumed has planned any attempt."""
        return any(record and record.plan for record in map(self._opening.resumed, self.configs))

    def rank(self, slot: Slot, expected_sec: float = math.inf) -> tuple[float, ...]:
        """Lowest first: those under way, since each takes up a worker, and then the longest."""
        started = self.started_runs[slot.arm]
        is_under_way = started.is_running(started.planned(slot), self._shared)
        if self._shared.stop_early:  # Its test is valid only in the plan's random order.
            return not is_under_way, started.position(slot)
        return not is_under_way, -min(started.planned(slot).time_limit_sec, expected_sec)

    def turns_to_wait(self, slot: Slot) -> int:
        """Attempts that have their data go ahead of the others, unless the order is random."""
        if self._shared.stop_early:
            return 0
        return self._opening.preparation.turns_to_wait(slot.competition_id)

    def dispatch(self, slot: Slot) -> Future[Outcome]:
        """Have the attempt brought to its end, in the background. Any thread may ask, and again."""
        started = self.started_runs[slot.arm]
        if self._dispatcher and started.has_work_for(slot):
            driver = Driver(started.job(started.planned(slot), self._shared), self._shared.launcher)
            return self._dispatcher.submit(driver, on_end=partial(self.note_end, slot))
        kept: Future[Outcome] = Future()
        kept.set_result(Outcome(started.state(slot).finished_result()))
        return kept

    def dispatch_all(self, slots: Iterable[Slot]) -> list[Future[Outcome]]:
        return [self.dispatch(slot) for slot in sorted(dict.fromkeys(slots), key=self.rank)]

    def under_way(self) -> list[Try]:
        if self._dispatcher is None:
            return []
        return self._dispatcher.under_way()

    @property
    def wait(self) -> Wait | None:
        """Why no more attempts start just now, if some could."""
        if self._dispatcher is None:
            return None
        return self._dispatcher.wait

    def work_under_way(self) -> Work:
        """What ending the attempts now would lose. Sandboxes are not the dispatcher's to watch."""
        heartbeats = [one.heartbeat for one in self.under_way()]
        for arm, started in self.started_runs.items():
            if self.configs[arm].agent.on_host:
                heartbeats += [started.folder.attempt(p).live_heartbeat() for p in started.plan]
        working = [one for one in heartbeats if one and one.phase == "running"]
        return Work(len(working), sum(one.used_sec_by_now for one in working))

    def note_end(self, slot: Slot) -> None:
        """Call this for an attempt that has ended, before another starts in its place."""
        self.ended.add(slot)
        if slot.arm not in self._referees:
            return
        self._referees[slot.arm].note(self.started_runs[slot.arm].planned(slot))
        if Signal.DECIDED.is_in(FolderStore(self.root / slot.arm)):
            self._store.save()
            self._store.signal(Signal.DECIDED, slot.arm)
        if self.is_decided:
            self._opening.preparation.stop()

    def drain(self) -> None:
        """Start nothing new. The attempts whose clocks have started go on to their end."""
        self.is_draining = True
        for arm in self.started_runs:
            self._store.signal(Signal.DRAIN, arm)

    def stop(self) -> None:
        """End this run's attempts, and no others. A resume takes them up with no fault counted."""
        if self._store.is_taken_over or not any(one.setup for one in self.started_runs.values()):
            return
        self._say("stopping the attempts under way")
        for arm in self.started_runs:
            self._store.signal(Signal.STOP, arm)
        self._stop_starting()
        cleanup.end_attempts(self.started_runs.values(), self._shared.launcher)
        cleanup.clear_containers(self.started_runs.values())

    def finish(self, *, ran_to_its_end: bool) -> Ending:
        self._stop_starting()
        cleanup.clear_containers(self.started_runs.values())
        cleanup.tidy_files(self.started_runs.values(), self._shared, self._say)
        if ran_to_its_end:
            for started in self.started_runs.values():
                audit_the_rest(started.folder, started.plan)
        ending = Ending()
        for arm, config in self.configs.items():
            # A resume that selects a part is judged, like any report, by all that was planned.
            folder = RunFolder(self.root / arm)
            if not folder.record_file.exists() or not folder.read_record().plan:
                continue
            if arm:
                ending.lines += ["", f"--- {arm} ---"]
            finish(config, folder, ending, ran_to_its_end=ran_to_its_end)
        if self._shared.arm:
            rank_arms(self._shared, self.root, ending)
        try:
            self._store.save()
            self._store.clear_if_finished()
        except (MleBenchError, OSError) as error:
            ending.lines += ["", f"The run's store is not up to date: {error}"]
            ending.is_summed_up = False
        return ending

    @property
    def is_decided(self) -> bool:
        stores = (FolderStore(started.folder.path) for started in self.started_runs.values())
        return all(map(Signal.DECIDED.is_in, stores))

    @property
    def is_unfinished(self) -> bool:
        """Whether resuming with the same selection could run anything."""
        for arm, started in self.started_runs.items():
            for planned in unfinished(started.folder, started.plan):
                if Slot(arm, *planned.key) not in self._skipped:
                    return True
        return False

    def _start_dispatcher(self, workers: int) -> None:
        """It takes up at once what an earlier pytest left running, so that the rules see that."""
        rules = admission_rules(self._shared, list(self.started_runs.values()))
        self._dispatcher = self.enter_context(Dispatcher(rules, at_once=workers, say=self._say))
        for arm, started in self.started_runs.items():
            if self.configs[arm].agent.on_host:
                continue
            for planned in started.plan:
                if started.is_running(planned, self._shared):
                    self.dispatch(Slot(arm, *planned.key))

    def _stop_starting(self) -> None:
        self._opening.preparation.stop()
        if self._dispatcher:
            self._dispatcher.close()

    def _announce(self, workers: int) -> None:
        name = self.name
        if self._shared.arm:
            name = f"{len(self.started_runs)} arms ({', '.join(self.started_runs)})"
        self._say(f"{name}, results in {self._shared.run_url or self.root}")
        started_runs, budget_usd = self.started_runs.values(), self._shared.run_budget_usd
        for line in opening_lines(started_runs, self._opening.preparation, workers, budget_usd):
            self._say(line)
        if self._opening.descriptions:
            self._say(descriptions_line(self._opening.descriptions))
