"""Keep count of the time that an attempt loses to its providers.

Time is lost while a call is held up by a provider's trouble and no other call is being served.
Whether a try is being served shows only when it ends, so the count lags by the tries in flight.
"""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pytest_mlebench.gate.gateway.relay import Call

_LIMIT_WINDOW_SEC = 60  # Providers count by the minute, so a flood is felt for this long.
_TOGETHER_SEC = 0.1  # A call may overlap the tidying of the one before for this long.
STALL_FACTOR = 10  # A try has stalled once it takes this many times the slowest good one.
_BASE_TOKENS = 100  # The wait for a reply's first token is reckoned as so many more of them.
HASTY_SEC = 0.25  # A client that hangs up sooner never meant to wait.
_CLOSING_SEC = 1.0  # On a busy machine, a client that has timed out may take this long to hang up.


class Wait:
    """What is known of one call, from its arrival until it is served or given up."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.arrived_at = time.monotonic()
        self.sent_at: float | None = None  # of the try in flight
        self.has_failed = False
        self.is_held_up = False  # by trouble that is known to be the provider's
        self.met_a_limit = False  # a rate limit or an overload
        self.has_company = False  # The agent made other calls at the same time.
        self.gone_at: float | None = None  # when its client hung up, or was stopped
        self.was_too_slow = False  # By then, the provider had kept it waiting unusually long.
        self.late_answer_at: float | None = None  # if it began later than any answer before

    @property
    def was_left_as_it_began(self) -> bool:
        """Whether its client hung up just as a late answer began, so maybe for its timeout."""
        if self.late_answer_at is None or self.gone_at is None or self.has_company:
            return False
        return self.gone_at - self.late_answer_at < _CLOSING_SEC


class LostTime:
    """Threads share it. Someone must call `update` often, since clients hang up unannounced.

    `waited_sec` went on failures and on the pauses between them. `stalled_sec` went on tries that
    were far slower than any before, which is a guess: a model may simply have thought for longer.
    `recent_share` is the share of about the last `memory_sec` that went on waiting.
    """

    def __init__(self, least_stall_sec: float, memory_sec: float) -> None:
        self._memory_sec = memory_sec
        self._updated_at = time.monotonic()
        self._least_stall_sec = least_stall_sec
        self._lock = threading.Lock()
        self._waits: list[Wait] = []  # those whose clients still listen
        self._down_since: float | None = None
        self._counted_until = -math.inf
        self._flooded_at = -math.inf
        self._slowest_sec = 0.0
        self._slowest_start_sec = 0.0
        self._slowest_sec_per_token = 0.0
        self._first_reply: tuple[float, int] | None = None  # its seconds and tokens, until judged
        self.served_at = -math.inf
        self.waited_sec = 0.0
        self.stalled_sec = 0.0
        self.recent_share = 0.0

    @property
    def is_flooding(self) -> bool:
        """Whether the attempt's own parallel calls have lately run into a limit."""
        return time.monotonic() - self._flooded_at < _LIMIT_WINDOW_SEC

    @contextmanager
    def watching(self, call: Call) -> Iterator[Wait]:
        wait = Wait(call)
        with self._lock:
            self._update()
            self._waits.append(wait)
        try:
            yield wait
        finally:
            with self._lock:
                if wait in self._waits:
                    self._count()
                    self._waits.remove(wait)

    def update(self) -> None:
        with self._lock:
            self._update()

    def sent(self, wait: Wait) -> None:
        with self._lock:
            wait.sent_at = time.monotonic()

    def failed(self, wait: Wait, *, is_providers: bool, is_limit: bool = False) -> None:
        with self._lock:
            self._update()
            wait.sent_at = None
            wait.has_failed = True
            wait.is_held_up = is_providers
            wait.met_a_limit = is_limit

    def answer_began(self, wait: Wait) -> None:
        with self._lock:
            now = time.monotonic()
            start_sec = now - wait.arrived_at
            if start_sec > max(HASTY_SEC, 0.8 * self._slowest_start_sec):
                wait.late_answer_at = now
            self._slowest_start_sec = max(self._slowest_start_sec, start_sec)

    def served(self, wait: Wait, output_tokens: int) -> None:
        with self._lock:
            if wait not in self._waits or wait.sent_at is None:
                return
            # A request that passes in the end was not to blame for its failures.
            wait.is_held_up = wait.is_held_up or wait.has_failed
            self._count()
            self._waits.remove(wait)
            now = time.monotonic()
            self._judge_pace(now - max(wait.sent_at, self._counted_until), output_tokens)
            self._slowest_sec = max(self._slowest_sec, now - wait.sent_at)
            self.served_at = self._counted_until = now

    def set_down_since(self, since: float | None) -> None:
        """Say since when a model has been known to fail, whether or not a call waits for it."""
        with self._lock:
            self._count()
            self._down_since = since

    def end(self) -> None:
        """Stop counting, as the agent has ended."""
        with self._lock:
            self._update()
            for wait in list(self._waits):
                self._drop(wait, has_hung_up=False)
            self._down_since = None
            self._counted_until = math.inf

    def _update(self) -> None:
        self._count()
        for wait in list(self._waits):
            if wait.call.request.exchange.is_abandoned():
                self._drop(wait, has_hung_up=True)

    def _drop(self, wait: Wait, *, has_hung_up: bool) -> None:
        now = wait.gone_at = time.monotonic()
        self._waits.remove(wait)
        if wait.has_failed and wait.sent_at is None:
            return
        silent_sec = now - max(wait.call.heard_at, self.served_at)
        stall_sec = max(self._least_stall_sec, STALL_FACTOR * self._slowest_sec)
        if silent_sec > stall_sec:
            wait.was_too_slow = True
            uncounted_sec = now - max(wait.call.heard_at + stall_sec, self._counted_until)
            self.stalled_sec += max(0, uncounted_sec)
            self._counted_until = max(self._counted_until, now)
        elif has_hung_up and not wait.has_company:
            # Its client's timeout has run out, which had been enough for every call so far.
            wait.was_too_slow = silent_sec > max(HASTY_SEC, 0.8 * self._slowest_sec)

    def _count(self) -> None:
        now = time.monotonic()
        self.recent_share *= math.exp((self._updated_at - now) / self._memory_sec)
        self._updated_at = now
        self._note_company(now)
        starts = [
            wait.arrived_at
            for wait in self._waits
            if wait.is_held_up and not (wait.met_a_limit and self.is_flooding)
        ]
        if self._down_since is not None:
            starts.append(self._down_since)
        if not starts:
            return
        begin = max(min(starts), self._counted_until)
        end = min([now, *(wait.sent_at for wait in self._waits if wait.sent_at)])
        if end > begin:
            self.waited_sec += end - begin
            self.recent_share = min(1.0, self.recent_share + (end - begin) / self._memory_sec)
            self._counted_until = end

    def _note_company(self, now: float) -> None:
        together = [wait for wait in self._waits if now - wait.arrived_at > _TOGETHER_SEC]
        if len(together) < 2:
            return
        for wait in self._waits:
            wait.has_company = True
        # A limit that lets none of the calls through is not of their making.
        if any(wait.met_a_limit for wait in together):
            self._flooded_at = max(self._flooded_at, self.served_at)
            if any(wait.sent_at and now - wait.sent_at > _TOGETHER_SEC for wait in together):
                self._flooded_at = now

    def _judge_pace(self, seconds: float, output_tokens: int) -> None:
        """Count what a reply took beyond all reason. The first is judged by the second."""
        tokens = output_tokens + _BASE_TOKENS
        if self.served_at == -math.inf:
            self._first_reply = seconds, tokens
            return
        if self._first_reply:
            first_sec, first_tokens = self._first_reply
            self._first_reply = None
            self._slowest_sec_per_token = min(seconds / tokens, first_sec / first_tokens)
            self._note_pace(first_sec, first_tokens)
        self._note_pace(seconds, tokens)

    def _note_pace(self, seconds: float, tokens: int) -> None:
        usual_sec = self._slowest_sec_per_token * tokens
        excess_sec = seconds - max(self._least_stall_sec, STALL_FACTOR * usual_sec)
        if excess_sec > 0:
            self.stalled_sec += excess_sec
            self._slowest_sec_per_token *= 2  # A server that stays this slow soon counts as usual.
        else:
            self._slowest_sec_per_token = max(self._slowest_sec_per_token, seconds / tokens)
