"""Prepare competitions, downloading the next while one is built. Importing this is cheap."""

import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from queue import Empty, Queue

from pytest_mlebench.catalogue.competition import Competition
from pytest_mlebench.catalogue.data import CompetitionData
from pytest_mlebench.preparing.archives.guards import check_space
from pytest_mlebench.preparing.builder import build, check_recipe, update_description
from pytest_mlebench.preparing.download import published
from pytest_mlebench.preparing.download.kaggle_api import (
    RULES_ADVICE,
    Kaggle,
    RulesError,
    SignInError,
)
from pytest_mlebench.preparing.download.transfer import RateLimitError, UnavailableError
from pytest_mlebench.preparing.inventory import (
    download_file,
    download_folder,
    find_raw,
    note_download_size,
)
from pytest_mlebench.support.errors import MleBenchError
from pytest_mlebench.support.files import locked
from pytest_mlebench.support.signals import WAKE_SEC
from pytest_mlebench.support.text import Say, counted
from pytest_mlebench.support.units import format_size


def prepare(data: CompetitionData, *, raw: Path | None = None, verify: bool = True) -> None:
    """Prepare one competition unless it is prepared. Raises MleBenchError."""
    for error in prepare_many([data], say=lambda _: None, raw=raw, verify=verify).values():
        raise error


def prepare_many(
    datas: Iterable[CompetitionData],
    *,
    say: Say,
    raw: Path | None = None,
    raw_is_shared: bool = False,
    verify: bool = True,
    keep_raw: bool = False,
    rebuild: bool = False,
    checkout: Path | None = None,
    refresh_leaderboard: bool = False,
) -> dict[str, MleBenchError]:
    """Prepare what is missing. Returns the failures by id; one does not stop the others.

    `say` gets progress, also from another thread, and the rules to accept before work starts.
    `raw_is_shared` says that `raw` has a zip or folder for each id, though only one is given here.
    """
    batch = Batch(say, verify, keep_raw, rebuild)
    batch.check(
        datas,
        raw=raw,
        raw_is_shared=raw_is_shared,
        checkout=checkout,
        refresh_leaderboard=refresh_leaderboard,
    )
    batch.run(batch.pending)
    return batch.failures


@dataclass
class Batch:
    """Owns the preparation of some competitions: `check` finds what to do, and `run` does it.

    A competition is either in `pending` or in `failures` after the check, or needs nothing. One
    thread downloads, at most two competitions ahead of the one that `run`'s own thread builds.
    """

    say: Say
    verify: bool = True
    keep_raw: bool = False
    rebuild: bool = False
    failures: dict[str, MleBenchError] = field(default_factory=dict)
    stop: threading.Event = field(default_factory=threading.Event)
    download_sizes: dict[str, int] = field(default_factory=dict)  # what is still to come, by id
    _datas: list[CompetitionData] = field(default_factory=list)
    _raw: dict[str, Path] = field(default_factory=dict)
    _may_download: bool = True
    _doubtful: set[str] = field(default_factory=set)  # Their rules seem not to be accepted.
    _obstacle: MleBenchError | None = None  # It would meet every further download too.

    @cached_property
    def kaggle(self) -> Kaggle:
        return Kaggle(self.say, self.stop)

    @property
    def pending(self) -> list[CompetitionData]:
        """Those with files at hand, then those to download, the doubtful last, then editions."""

        def place(data: CompetitionData) -> tuple[bool, bool, bool]:
            return bool(data.original), self._is_remote(data), data.competition.id in self._doubtful

        datas = (data for data in self._datas if data.competition.id not in self.failures)
        return sorted(datas, key=place)

    def check(
        self,
        datas: Iterable[CompetitionData],
        *,
        raw: Path | None = None,
        raw_is_shared: bool = False,
        checkout: Path | None = None,
        refresh_leaderboard: bool = False,
    ) -> None:
        """Find all that the user must mend, before the first download starts."""
        chosen = _with_missing_originals(datas)
        self._may_download = raw is None
        if checkout:
            published.find_competitions(checkout)
        for data in chosen:
            with self._guarding(data):
                if checkout and data.competition.in_mle_bench:
                    with _locked(data):
                        published.import_from_checkout(data, checkout, self.say)
                if refresh_leaderboard and data.competition.in_mle_bench:
                    with _locked(data):
                        published.fetch_leaderboard(data, self.kaggle)
                self._add(
                    data, raw, shared=raw_is_shared or sum(not d.original for d in chosen) > 1
                )
        self._check_access()
        self._obstacle = None  # Those that passed the check before it arose get their chance.

    def run(
        self,
        order: Sequence[CompetitionData],
        on_end: Callable[[CompetitionData], None] = lambda data: None,
    ) -> None:
        """Prepare these of `pending`. An edition must come after its original."""
        downloaded: Queue[BaseException | None] = Queue(maxsize=1)
        remote = list(filter(self._is_remote, order))
        if remote:
            # It is a daemon, so that Ctrl-C does not wait for a stalled connection.
            downloads = partial(self._download_all, remote, downloaded)
            threading.Thread(target=downloads, daemon=True).start()
        try:
            for data in order:
                if self._is_remote(data):
                    error = _next_of(downloaded)
                    if error:
                        raise error
                if self.stop.is_set():
                    return
                if data.competition.id not in self.failures:
                    self._build(data)
                on_end(data)
        finally:
            self.stop.set()

    @contextmanager
    def _guarding(self, data: CompetitionData) -> Iterator[None]:
        """Records a failure against the competition, and lets the others go on."""
        try:
            yield
        except MleBenchError as error:
            self.failures[data.competition.id] = error
        except OSError as error:
            self.failures[data.competition.id] = MleBenchError(
                f"{error}. Preparing needs readable raw files, and a writable folder with room at "
                f"{data.root}; --data-dir chooses another."
            )

    def _add(self, data: CompetitionData, raw: Path | None, *, shared: bool) -> None:
        if self._is_done(data):
            self._follow_description(data)
            return
        check_recipe(data)
        if data.is_outdated:
            self.say(f"{data.competition.id}: its recipe or raw files have changed")
        name = data.competition.id
        found = None
        if not data.original:
            found = find_raw(data, raw, shared=shared)
        if found:
            self._raw[name] = found
        elif raw and not data.original:
            raise MleBenchError(
                f"{raw} has no zip or folder named after it. To download it, leave out --raw."
            )
        elif not (data.original or _is_on_kaggle(data.competition)):
            raise MleBenchError(
                f"there are no raw files. Put them in {data.competition.folder / 'raw'}, or pass "
                "them with --raw."
            )
        self._datas.append(data)

    def _is_remote(self, data: CompetitionData) -> bool:
        return not data.original and data.competition.id not in self._raw

    def _check_access(self) -> None:
        """Check the credentials, the rules and the room on the disk, with no download."""
        for data in filter(self._is_remote, self._datas):
            if not download_file(data).exists():
                with self._guarding(data), self._asking_kaggle(SignInError, UnavailableError):
                    self._check_download(data)
        refused = [name for name, error in self.failures.items() if isinstance(error, RulesError)]
        unaccepted = sorted({*refused, *self._doubtful})
        if unaccepted:
            count = counted(len(unaccepted), "competition")
            on_kaggle = {d.competition.id: d.competition.kaggle_id for d in self._datas}
            links = [RulesError(on_kaggle.get(name, name)).link for name in unaccepted]
            self.say("\n  ".join([f"You have not accepted the rules of {count}:", *links]))
            self.say(RULES_ADVICE)
        needed = sum(self.download_sizes.values())
        if needed:
            count = counted(len(self.download_sizes), "download")
            self.say(f"{count}: {format_size(needed)} of files")

    def _check_download(self, data: CompetitionData) -> None:
        name = data.competition.id
        size = self.kaggle.data_size(data.competition.kaggle_id)
        if self.kaggle.may_lack_consent(data.competition.kaggle_id):
            self._doubtful.add(name)
        _make_root(data)
        note_download_size(data, size)
        arrived = sum(path.stat().st_size for path in download_folder(data).glob("*.part"))
        size = max(0, size - arrived)
        before = sum(self.download_sizes.values())
        purpose = "the download"
        if before:
            purpose = "this download, with those before it,"
        check_space(data.root, before + size, purpose)
        self.download_sizes[name] = size

    @contextmanager
    def _asking_kaggle(self, *lasting: type[MleBenchError]) -> Iterator[None]:
        """Remember an error of a `lasting` kind, and raise it again in place of asking."""
        if self._obstacle:
            raise self._obstacle
        try:
            yield
        except lasting as error:
            self._obstacle = error
            raise

    def _download_all(
        self, datas: Sequence[CompetitionData], downloaded: "Queue[BaseException | None]"
    ) -> None:
        try:
            for data in datas:
                with self._guarding(data), _locked(data):
                    self._download(data)
                failure = self.failures.get(data.competition.id)
                if isinstance(failure, RulesError) and data.competition.id not in self._doubtful:
                    self.say(f"{data.competition.id}: {failure}")
                downloaded.put(None)
        except BaseException as error:
            downloaded.put(error)

    def _download(self, data: CompetitionData) -> None:
        name = data.competition.id
        if self.stop.is_set() or self._is_done(data) or download_file(data).exists():
            return
        # Whatever a removed zip left behind belongs to that zip alone.
        shutil.rmtree(download_folder(data) / "raw", ignore_errors=True)
        for leftover in download_folder(data).glob("*"):
            if leftover.is_file() and not leftover.name.startswith(download_file(data).name):
                leftover.unlink()
        with self._asking_kaggle(SignInError, RateLimitError):
            self.say(f"{name}: downloading")
            self.kaggle.download(data.competition.kaggle_id, download_file(data))
        note_download_size(data, download_file(data).stat().st_size)
        if data.competition.imported:
            return  # Its suite has a description and a leaderboard of its own.
        try:
            published.fetch_description(data, self.kaggle)
        except MleBenchError:
            self.say(f"{name}: Kaggle did not give its description, so ours is used")
        try:
            if not data.full_leaderboard.exists():
                published.fetch_leaderboard(data, self.kaggle)
        except MleBenchError:
            self.say(f"{name}: Kaggle did not give the benchmark's leaderboard; no exact ranks")

    def _build(self, data: CompetitionData) -> None:
        name = data.competition.id
        with self._guarding(data), _locked(data):
            if not self._is_done(data):
                raw = self._raw.get(name)
                if data.original:
                    raw = self._original_files(data.original)
                if raw is None:
                    self._download(data)  # again, if another process has used up the zip since
                self.say(f"{name}: preparing")
                build(
                    data,
                    raw,
                    verify=self.verify,
                    keep_raw=self.keep_raw,
                    may_download=self._may_download,
                    say=self.say,
                )
        if name in self.failures:
            self.say(f"{name}: failed")
        else:
            self.say(f"{name}: prepared")

    def _original_files(self, original: CompetitionData) -> Path:
        """What an edition's recipe reads in place of a download."""
        if not original.is_prepared:
            name = original.competition.id
            cause = self.failures.get(name, f"Run: {original.prepare_command}")
            raise MleBenchError(f"its original, {name}, is not prepared: {cause}")
        return original.prepared

    def _follow_description(self, data: CompetitionData) -> None:
        if published.has_new_description(data):
            with _locked(data):
                update_description(data)
            self.say(f"{data.competition.id}: took over the edited description")
        elif data.competition.in_mle_bench and not (data.public / "description.md").exists():
            self.say(
                f"{data.competition.id}: {data.public} has no description.md, which "
                f"openai/mle-bench writes last. If it was interrupted, remove {data.prepared} "
                "and prepare again."
            )

    def _is_done(self, data: CompetitionData) -> bool:
        return data.is_prepared and not self.rebuild


def _is_on_kaggle(competition: Competition) -> bool:
    return bool(competition.in_mle_bench or competition.imported or competition.checksums.zip)


def _with_missing_originals(datas: Iterable[CompetitionData]) -> list[CompetitionData]:
    """Each competition once, and the unprepared originals of the unprepared editions."""
    chosen = {data.competition.id: data for data in datas}
    for data in list(chosen.values()):
        if data.original and not (data.is_prepared or data.original.is_prepared):
            chosen.setdefault(data.original.competition.id, data.original)
    return list(chosen.values())


def _make_root(data: CompetitionData) -> None:
    if not data.root.exists():
        data.root.mkdir(parents=True, exist_ok=True)
        data.root.chmod(0o755)
        # It will hold the answers, and may lie in a project.
        (data.root / ".gitignore").write_text("*\n")


@contextmanager
def _locked(data: CompetitionData) -> Iterator[None]:
    _make_root(data)
    with locked(data.root / ".lock"):
        yield


def _next_of(downloaded: Queue[BaseException | None]) -> BaseException | None:
    while True:
        with suppress(Empty):
            return downloaded.get(timeout=WAKE_SEC)
