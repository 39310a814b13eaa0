"""Whether an agent's last call went unanswered, and through whose doing."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from pytest_mlebench.gate.gateway.waiting import STALL_FACTOR, Wait
from pytest_mlebench.models.client import Client
from pytest_mlebench.models.failures import Failure

_STALLED = Failure("unreachable", None, "its reply did not come in time")
_BEGAN_LATE = Failure("unreachable", None, "its reply began only as its client gave up")
_QUEUED = Failure("rate-limit", None, "the call was waiting for its turn")


class Unserved(NamedTuple):
    """A call that ended, or was given up, with no answer."""

    wait: Wait
    failure: Failure
    ended_at: float

    @classmethod
    def of(cls, wait: Wait, last_failure: Failure | None, *, was_sent: bool) -> "Unserved | None":
        """Return None for a call that was answered, or whose client never meant to wait."""
        failure = last_failure
        if wait.was_too_slow:
            failure = failure or _STALLED
        elif wait.met_a_limit and not was_sent:
            failure = _QUEUED
        elif wait.was_left_as_it_began:
            failure = failure or _BEGAN_LATE
        if failure is None or not wait.call.route.usage_flavor:
            return None
        return cls(wait, failure, wait.gone_at or time.monotonic())

    def was_served_after_all(
        self, *, has_failed: Callable[[], bool], on_probe: Callable[[float], None]
    ) -> bool:
        """Whether a stream that was left as it began had come in its usual time.

        A client that times out looks just like one that crashes on the first event. So if the agent
        `has_failed`, this sends the call once more, to see whether it then begins far sooner.
        """
        if self.failure is not _BEGAN_LATE or self.wait.is_held_up:
            return False
        if not has_failed():
            return True
        assert self.wait.late_answer_at
        _, start_sec = self._repeat(on_probe)
        return self.wait.late_answer_at - self.wait.arrived_at < STALL_FACTOR * start_sec

    def is_providers_doing(
        self,
        *,
        was_flooding: bool,
        has_failed: Callable[[], bool],
        on_probe: Callable[[float], None],
    ) -> bool:
        """Where nothing else tells, and the agent `has_failed`, this sends the call once more."""
        wait = self.wait
        if wait.met_a_limit and was_flooding:
            return False
        if wait.is_held_up or wait.was_too_slow or self.failure is _BEGAN_LATE:
            return True
        if self.failure.kind == "rate-limit" or not has_failed():
            return False
        again, _ = self._repeat(on_probe)
        if again is None:
            return True
        # A bad request fails in the same way each time.
        is_same = (self.failure.kind, self.failure.status) == (again.kind, again.status)
        return not is_same and again.kind != "rate-limit"

    def _repeat(self, on_probe: Callable[[float], None]) -> tuple[Failure | None, float]:
        """Send the call again. Return its failure, and the seconds until its answer began."""
        call, sent_at = self.wait.call, time.monotonic()
        answered_at: list[float] = []
        with closing(Client(call.client.provider)) as client:
            outcome = call.send_unheard(client, lambda: answered_at.append(time.monotonic()))
        charge = call.charge(outcome)
        on_probe((charge and charge.cost_usd) or 0.0)
        return outcome.failure, min(answered_at, default=math.inf) - sent_at
