"""The one loop that starts, watches and retries attempts, for every front end."""

import heapq
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Self

from pytest_mlebench.running.admission.protocol import (
    PATIENCE_VARIABLE,
    Refusal,
    Rule,
    Try,
    Wait,
    patience_sec,
)
from pytest_mlebench.running.driver import Driver, Outcome, Standing, Unfinished
from pytest_mlebench.support.text import Say
from pytest_mlebench.support.units import format_duration

_SHORTEST_PAUSE_SEC = 0.01
_LONGEST_PAUSE_SEC = 0.25
_SAY_AGAIN_SEC = 60


@dataclass(order=True)
class _Request:
    turn: int
    driver: Driver = field(compare=False)
    on_end: Callable[[], None] | None = field(compare=False)
    outcome: Future[Outcome] = field(compare=False, default_factory=Future)


class Dispatcher:
    """Starts attempts in the order of `submit`, as the rules admit them, until each has ended.

    It works in a thread of its own, so that no GPU waits while a front end reports or audits.
    A request is in exactly one of four places until its outcome is set:

    - `_submitted`, until the thread has first looked at it;
    - `_queue`, a heap by turn, until it has room to start a try;
    - `_held_back`, under the reason of a wait that lets the others pass;
    - `_under_way`, while its supervisor lives or waits in a cluster's queue.

    A round looks at those under way and at the head of the queue, so its cost does not grow with
    the plan. Closing ends no attempt: they go on, and a resumed run finds them.
    """

    def __init__(self, rules: Sequence[Rule], *, at_once: int, say: Say) -> None:
        self.wait: Wait | None = None  # What holds up the head of the queue, if anything does.
        self._rules = rules
        self._at_once = at_once
        self._say = say
        self._patience_sec = patience_sec()
        self._requests: dict[str, _Request] = {}  # By the job's name.
        self._submitted: list[_Request] = []
        self._queue: list[_Request] = []
        self._held_back: dict[str, list[_Request]] = {}
        self._under_way: list[_Request] = []
        self._idle_since = math.inf  # Since when it has waited with nothing under way.
        self._last_change = time.monotonic()
        self._last_said = ("", -math.inf)
        self._error: Exception | None = None
        self._is_closed = False
        self._lock = threading.Lock()  # It guards what `submit` and `close` touch.
        self._news = threading.Event()
        self._thread = threading.Thread(target=self._dispatch, daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, driver: Driver, on_end: Callable[[], None] | None = None) -> Future[Outcome]:
        """Queue the attempt, unless that is done. `on_end` is called before another starts."""
        with self._lock:
            if driver.job.name not in self._requests:
                request = _Request(len(self._requests), driver, on_end)
                self._requests[driver.job.name] = request
                self._submitted.append(request)
                if self._is_closed:
                    self._give_up(request)
            self._news.set()
            return self._requests[driver.job.name].outcome

    def under_way(self) -> list[Try]:
        """Any thread may ask."""
        return [request.driver.as_try for request in tuple(self._under_way)]

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._news.set()
        self._thread.join()

    def _dispatch(self) -> None:
        try:
            while not self._is_closed:
                self._news.clear()
                wait = self._watch()
                self._take_submitted()
                if wait:
                    self._endure(wait)
                else:
                    self._admit()
                quiet_sec = time.monotonic() - self._last_change
                self._news.wait(min(_LONGEST_PAUSE_SEC, _SHORTEST_PAUSE_SEC + quiet_sec / 500))
        except Exception as error:  # Whatever it is, nobody may wait for ever.
            self._error = error
        with self._lock:
            self._is_closed = True
            for request in self._requests.values():
                if not request.outcome.done():
                    self._give_up(request)

    def _watch(self) -> Wait | None:
        """Look at those under way. Return a wait if the store is away."""
        for request in tuple(self._under_way):
            before = request.driver.as_try
            standing = request.driver.look()
            if standing is Standing.UNKNOWN:
                # Each of the others would wait for the store to fail as well.
                return Wait(request.driver.store_error)
            if standing is Standing.UNDER_WAY:
                continue
            self._under_way.remove(request)
            ended = before._replace(heartbeat=request.driver.heartbeat)
            for rule in self._rules:
                rule.note_end(ended, request.driver.last_result)
            self._place(request, standing)
        return None

    def _take_submitted(self) -> None:
        with self._lock:
            submitted, self._submitted = self._submitted, []
        for request in submitted:
            if request.driver.launcher.is_running(request.driver.job):
                self._place(request, Standing.UNDER_WAY)
            else:
                self._place(request, Standing.READY)

    def _admit(self) -> None:
        self._release_held_back()
        while self._queue and len(self._under_way) < self._at_once and not self._is_closed:
            request = self._queue[0]
            standing = request.driver.look()
            if standing is Standing.UNKNOWN:
                answer: Wait | Refusal | None = Wait(request.driver.store_error)
            elif standing is not Standing.READY:
                self._place(heapq.heappop(self._queue), standing)
                continue
            elif request.driver.launcher.has_room():
                answer = self._ask_rules(request)
            else:
                break
            if isinstance(answer, Wait) and answer.holds_back_others:
                answer = self._endure(answer)
                if isinstance(answer, Wait):
                    return
            self._act_on(answer, heapq.heappop(self._queue))
        self.wait = None

    def _act_on(self, answer: Wait | Refusal | None, request: _Request) -> None:
        if answer is None:
            self._idle_since = math.inf
            self._place(request, request.driver.start())
        elif isinstance(answer, Wait):
            self._held_back.setdefault(answer.reason, []).append(request)
        elif answer.is_fault:
            self._place(request, Outcome(request.driver.record_fault(answer.reason)))
        else:
            self._announce(f"starting no more: {answer.reason}")
            outcome = Outcome(unfinished=Unfinished.NOT_ADMITTED, reason=answer.reason)
            if request.driver.job.tries > 1 and request.driver.last_result:
                outcome = Outcome(request.driver.last_result)  # Its fault stands.
            self._place(request, outcome)

    def _release_held_back(self) -> None:
        """Those that wait for one reason are asked about as one."""
        for reason, requests in tuple(self._held_back.items()):
            if requests[0].driver.look() is Standing.READY:
                answer = self._ask_rules(requests[0])
                if isinstance(answer, Wait) and answer.reason == reason:
                    continue
            for request in self._held_back.pop(reason):
                heapq.heappush(self._queue, request)

    def _ask_rules(self, request: _Request) -> Wait | Refusal | None:
        candidate = request.driver.as_try._replace(heartbeat=None)
        under_way = self.under_way()
        for rule in self._rules:
            answer = rule.check(candidate, under_way)
            if answer:
                return answer
        return None

    def _endure(self, wait: Wait) -> Wait | Refusal:
        """The wait, or a refusal once the run has waited too long with nothing under way."""
        now = time.monotonic()
        if self._under_way or not wait.uses_patience:
            self._idle_since = math.inf
        self._idle_since = min(self._idle_since, now)
        if now - self._idle_since > self._patience_sec:
            patience = format_duration(self._patience_sec)
            return Refusal(f"the run waited for {patience} ({PATIENCE_VARIABLE}): {wait.reason}")
        self.wait = wait
        self._announce(f"waiting: {wait.reason}")
        return wait

    def _announce(self, message: str) -> None:
        """A message that only changes its figures is not repeated within the minute."""
        last, said_at = self._last_said
        if message == last:
            return
        if _words(message) == _words(last) and time.monotonic() < said_at + _SAY_AGAIN_SEC:
            return
        self._last_said = message, time.monotonic()
        self._say(message)

    def _place(self, request: _Request, standing: Outcome | Standing) -> None:
        self._last_change = time.monotonic()
        if standing is Standing.UNDER_WAY:
            self._under_way.append(request)
        elif isinstance(standing, Standing):
            heapq.heappush(self._queue, request)
        else:
            if request.on_end:
                request.on_end()
            request.outcome.set_result(standing)

    def _give_up(self, request: _Request) -> None:
        if self._error:
            request.outcome.set_exception(self._error)
        else:
            request.outcome.set_result(Outcome(unfinished=Unfinished.STOPPED))


def _words(message: str) -> str:
    return "".join(filter(str.isalpha, message))
