"""A run's data: what is at hand, and with `--mle-prepare` what arrives while attempts run."""

import contextlib
import math
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from pytest_mlebench.catalogue.data import CompetitionData
from pytest_mlebench.catalogue.in_use import using
from pytest_mlebench.preparing.prepare import Batch, prepare_many
from pytest_mlebench.records.addresses import open_store
from pytest_mlebench.records.run import PlannedAttempt
from pytest_mlebench.running.config import RunConfig
from pytest_mlebench.support.errors import MleBenchError
from pytest_mlebench.support.signals import WAKE_SEC
from pytest_mlebench.support.text import Say

# It takes a competition's id and, if its data could not be prepared, the reason.
Deliver = Callable[[str, str | None], None]


class Preparation:
    """Owns the thread that downloads and prepares, one competition after another.

    After `start`, each competition of the plan is in `ready`, in `skips` or in `awaited`, and none
    of the three changes. Each of `awaited` is delivered once, unless `stop` is called first.
    """

    def __init__(self, config: RunConfig, plan: Sequence[PlannedAttempt], say: Say) -> None:
        """`plan` has the attempts that are still to run, of all arms."""
        self.ready: set[str] = set()
        self.skips: dict[str, str] = {}  # why, by id
        self.awaited: list[str] = []  # in the order of arrival
        self._config = config
        self._plan = plan
        self._batch = Batch(say)
        self._say = say
        self._arrived: dict[str, str | None] = {}
        self._takers: list[Deliver] = []
        self._arrival = threading.Condition()
        self._in_use = contextlib.ExitStack()  # It keeps others from preparing the data again.

    def start(self) -> None:
        """Check credentials and rules for all, and start the downloads, unless that is done."""
        if self.ready or self.skips or self.awaited:
            return
        config, batch = self._config, self._batch
        datas = [self.data(name) for name in dict.fromkeys(p.competition_id for p in self._plan)]
        if config.data_url:
            self._fetch_fronts(config.data_url, datas)
        for data in datas:
            if config.resume and data.is_outdated:
                raise MleBenchError(
                    f"the recipe or raw files of {data.competition.id} have changed since it was "
                    "prepared, so resuming would mix two versions. Undo the edit, or start a new "
                    "run."
                )
        at_hand = [data for data in datas if data.is_prepared or not data.needs_download]
        if config.data_url:  # An edition cannot be made from what only stands for its original.
            at_hand = [data for data in at_hand if data.packed or not data.original]
        batch.failures |= prepare_many(at_hand, say=self._say)
        for data in at_hand:
            data.require_fresh_leaderboard()
            if data.competition.imported:
                data.competition.imported.require_unchanged()
        if config.prepare:
            batch.check(data for data in datas if data not in at_hand)
        order = self._in_order(batch.pending)
        self.awaited = [data.competition.id for data in order if data in datas]
        for data in datas:
            name = data.competition.id
            if name in self.awaited:
                continue
            if name in batch.failures or not data.is_prepared:
                self.skips[name] = self._lack(data)
            else:
                self._in_use.enter_context(using(data))
                self.ready.add(name)
        if order:
            # It is a daemon, so that Ctrl-C does not wait for a stalled connection.
            threading.Thread(target=self._prepare, args=[order], daemon=True).start()

    def data(self, competition_id: str) -> CompetitionData:
        return CompetitionData(self._config.competition(competition_id), self._config.data_dir)

    def first_ready(self) -> str | None:
        """Waits for a competition to have its data. None if none ever will."""
        with self._arrival:
            while True:
                arrived = [name for name, failure in self._arrived.items() if not failure]
                if self.ready or arrived:
                    return min([*self.ready, *arrived])
                if self._arrived.keys() >= set(self.awaited):
                    return None
                self._arrival.wait(WAKE_SEC)

    def deliver_to(self, deliver: Deliver) -> None:
        """Deliver what has arrived, and from its own thread whatever arrives later."""
        with self._arrival:
            self._takers.append(deliver)
            for name, failure in self._arrived.items():
                deliver(name, failure)

    def turns_to_wait(self, competition_id: str) -> int:
        """0 if its attempts need not wait, and else its place among the downloads."""
        if competition_id in self._arrived or competition_id not in self.awaited:
            return 0
        return 1 + self.awaited.index(competition_id)

    def stop(self) -> None:
        """A part of a download is kept, and goes on next time."""
        with self._arrival:
            self._batch.stop.set()
            self._takers.clear()
            self._in_use.close()

    def no_data_error(self) -> MleBenchError:
        place = self._config.data_url or self._config.data_dir
        name, reason = next(iter((self._arrived | self.skips).items()))
        return MleBenchError(
            f"none of the chosen competitions is prepared in {place}.\n"
            f"  {name}: {reason}\n"
            "Add --mle-prepare to download them from Kaggle, point --mle-data-dir to prepared "
            "data, or try --mle-split=starter, which needs no account."
        )

    def _fetch_fronts(self, url: str, datas: Sequence[CompetitionData]) -> None:
        """Only the machine that runs an attempt needs its public files."""
        from pytest_mlebench.running.remote.packed_data import fetch_front

        try:
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(partial(fetch_front, open_store(url)), datas))
        except OSError as error:
            raise MleBenchError(f"--mle-data-dir: {error}") from None

    def _in_order(self, datas: Sequence[CompetitionData]) -> list[CompetitionData]:
        """The most hours of work per byte first, which feeds the GPUs soonest.

        A run that stops early follows its random order. An edition stays behind its original.
        """

        def source(data: CompetitionData) -> str:
            return (data.original or data).competition.id

        work_sec: Counter[str] = Counter()
        for planned in self._plan:
            work_sec[source(self.data(planned.competition_id))] += math.ceil(planned.time_limit_sec)
        if self._config.stop_early:
            return sorted(datas, key=lambda data: list(work_sec).index(source(data)))
        sizes = self._batch.download_sizes
        return sorted(datas, key=lambda d: (1 + sizes.get(source(d), 0)) / work_sec[source(d)])

    def _prepare(self, order: Sequence[CompetitionData]) -> None:
        try:
            self._batch.run(order, self._note_arrival)
        except Exception as error:  # Whatever it is, no attempt may wait for ever.
            for data in order:
                self._batch.failures.setdefault(data.competition.id, MleBenchError(repr(error)))
                self._note_arrival(data)

    def _note_arrival(self, data: CompetitionData) -> None:
        name = data.competition.id
        with self._arrival:
            if name in self.awaited and name not in self._arrived:
                failure = None
                if name in self._batch.failures:
                    failure = self._lack(data)
                elif self._takers or not self._batch.stop.is_set():
                    self._in_use.enter_context(using(data))
                for deliver in self._takers:
                    deliver(name, failure)
                self._arrived[name] = failure
                self._arrival.notify_all()

    def _lack(self, data: CompetitionData) -> str:
        usual = "No prepared data."
        if data.is_outdated:
            usual = "Its recipe has changed."
        command = data.prepare_command
        if self._config.data_url:
            command = command.replace(str(data.data_dir), self._config.data_url)
        return f"{self._batch.failures.get(data.competition.id, usual)} Run: {command}"
