"""Show what is running: a live table on a terminal, a heartbeat line elsewhere."""

import contextlib
import os
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

import pytest

from pytest_mlebench.attempts.state import AttemptState
from pytest_mlebench.plugin.streaming import Streams
from pytest_mlebench.records.folder import Heartbeat
from pytest_mlebench.records.spending import billed_usd, usage_of_tries
from pytest_mlebench.running.schedule import Slot
from pytest_mlebench.running.session import Session
from pytest_mlebench.support.text import aligned, counted, one_line, tail
from pytest_mlebench.support.units import format_dollars, format_duration

HEARTBEAT_SEC = 60.0
_REDRAW_SEC = 0.5
_FOLLOW_SEC = 0.2
_HEADER = ["attempt", "GPU", "time", "cost", "last line of its log"]


class Row(NamedTuple):
    attempt: str
    gpus: str
    clock: str
    cost: str
    last_line: str


class Tally:
    """Counts the run's results, and asks the session what is under way."""

    def __init__(self, session: Session, slots: Iterable[Slot]) -> None:
        self._session = session
        self._open: dict[Slot, AttemptState] = {}
        for slot in slots:
            started = session.started_runs[slot.arm]
            if not started.planned(slot).skip_reason:
                self._open[slot] = started.state(slot)
        self._total = len(self._open)
        self._medals = 0
        self._billed_usd: dict[Slot, float] = {}  # over all of each attempt's tries

    def read(self) -> tuple[str, list[Row]]:
        """A headline, and a row for each attempt under way."""
        heartbeats = {one.folder: one.heartbeat for one in self._session.under_way()}
        rows, errors = [], 0
        for slot, state in list(self._open.items()):
            result = state.result()
            if result:
                self._billed_usd[slot] = billed_usd(usage_of_tries(result)) or 0.0
            if result and result.fault:
                errors += slot in self._session.ended
            elif result:
                self._medals += result.any_medal
                del self._open[slot]
            else:
                heartbeat = heartbeats.get(state.folder) or state.heartbeat()
                if heartbeat and heartbeat.phase != "stopped":
                    tries = usage_of_tries(None, state.job(), heartbeat)
                    self._billed_usd[slot] = billed_usd(tries) or 0.0
                    rows.append(self._row(slot, heartbeat))
        done = self._total - len(self._open) + errors
        parts = [
            f"{done} of {self._total} done",
            f"{counted(self._medals, 'medal')} so far",
            counted(errors, "error"),
            f"{len(rows)} under way",
        ]
        spent_usd = sum(self._billed_usd.values())
        if spent_usd:
            parts.append(f"{format_dollars(spent_usd)} spent")
        wait = self._session.wait
        if wait:
            parts.append(f"waiting: {one_line(wait.reason)}")
        return ", ".join(parts), rows

    def _row(self, slot: Slot, heartbeat: Heartbeat) -> Row:
        clock = str(heartbeat.phase)
        if heartbeat.phase == "running":
            limit_sec = self._session.started_runs[slot.arm].planned(slot).time_limit_sec
            clock = f"{format_duration(heartbeat.used_sec_by_now)} of {format_duration(limit_sec)}"
        cost = "-"
        if heartbeat.progress.usage.cost_usd:
            cost = format_dollars(heartbeat.progress.usage.cost_usd)
        gpus = ",".join(name[:12] for name in heartbeat.gpus)
        log = self._open[slot].folder.live_console_log
        return Row(repr(slot), gpus or "-", clock, cost, one_line(tail(log, lines=1)))


class Progress:
    """The table hangs below the cursor, and is wiped whenever pytest itself writes."""

    def __init__(
        self, terminal_descriptor: int, tally: Tally, streams: Streams | None = None
    ) -> None:
        self._streams = streams
        self._out = terminal_descriptor
        self._tally = tally
        self._is_live = os.isatty(self._out) and os.environ.get("TERM", "dumb") != "dumb"
        self._is_live &= not os.environ.get("CI")
        self._is_drawn = False
        self._is_mid_line = True  # pytest may have left the cursor after its own text
        self._lock = threading.RLock()
        self._over = threading.Event()
        threading.Thread(target=self._show, daemon=True).start()
        if streams:
            threading.Thread(target=self._follow, daemon=True).start()

    @property
    def is_open(self) -> bool:
        return not self._over.is_set()

    def say(self, line: str) -> None:
        """From any thread, and past pytest's capture."""
        with self._wiped():
            self._write(f"\n{line}\n")

    def close(self) -> None:
        self._stream()
        with self._wiped():
            self._over.set()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logstart(self) -> Generator[None]:
        with self._wiped():
            self._is_mid_line = True
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self) -> Generator[None]:
        self._stream()
        with self._wiped():
            self._is_mid_line = True
            return (yield)

    @contextlib.contextmanager
    def _wiped(self) -> Iterator[None]:
        with self._lock:
            if self._is_drawn:
                self._write("\x1b[J")
                self._is_drawn = False
            yield

    def _follow(self) -> None:
        while not self._over.wait(_FOLLOW_SEC):
            self._stream()

    def _stream(self) -> None:
        with self._lock:
            if self._streams is None or not self.is_open:
                return
            for line in self._streams.new_lines():
                with self._wiped():
                    if self._is_mid_line:
                        self._write("\n")
                    self._write(f"{line}\n")
                    self._is_mid_line = False

    def _show(self) -> None:
        pause_sec = HEARTBEAT_SEC
        if self._is_live:
            pause_sec = _REDRAW_SEC
        while not self._over.wait(pause_sec):
            headline, rows = self._tally.read()
            with self._lock, contextlib.suppress(OSError):
                if self._over.is_set():
                    return
                if self._is_live:
                    self._draw(headline, rows)
                else:
                    running = "".join(f"; {row.attempt} {row.clock}" for row in rows[:8])
                    self._write(f"\nmle-bench {time.strftime('%H:%M:%S')}: {headline}{running}\n")

    def _draw(self, headline: str, rows: list[Row]) -> None:
        columns, height = os.get_terminal_size(self._out)
        rows = rows[: max(1, (height or 24) - 5)]
        lines = [headline]
        if rows:
            lines += aligned([_HEADER, *rows])
        table = "".join(f"\r\n{line[: (columns or 80) - 1].rstrip()}" for line in lines)
        # Scroll to make room, go back up, save the cursor, draw with wrapping off, and restore it.
        room = "\x1bD" * len(lines) + f"\x1b[{len(lines)}A"
        self._write(f"\x1b[J{room}\x1b7\x1b[?7l{table}\x1b[?7h\x1b8")
        self._is_drawn = True

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):  # the terminal is gone; the run goes on
            os.write(self._out, text.encode())
