"""The model gateway: forwards the agent's calls under the real key, and counts and records them.

It repeats a call through a provider's passing trouble, so that the agent need not.
"""

import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from pytest_mlebench.gate.exchange import CRASHED, RefusedError
from pytest_mlebench.gate.gateway.budget import Budget
from pytest_mlebench.gate.gateway.outages import OutageWatch
from pytest_mlebench.gate.gateway.relay import Call, Outcome
from pytest_mlebench.gate.gateway.requests import ENDING, ModelRequest
from pytest_mlebench.gate.gateway.turns import Turns
from pytest_mlebench.gate.gateway.unserved import Unserved
from pytest_mlebench.gate.gateway.waiting import HASTY_SEC, LostTime, Wait
from pytest_mlebench.gate.log import Transcript
from pytest_mlebench.gate.sockets import OpenSockets
from pytest_mlebench.models.api import Route
from pytest_mlebench.models.client import MAX_CALLS_AT_ONCE, Client
from pytest_mlebench.models.failures import as_dict
from pytest_mlebench.models.names import stand_in
from pytest_mlebench.models.prices import Charge, Tariff, answering_model, warm_up
from pytest_mlebench.models.providers import Provider, provider_of
from pytest_mlebench.records.evidence import FailedCall, ModelEvidence
from pytest_mlebench.records.job import DeclaredModel
from pytest_mlebench.records.result import Usage
from pytest_mlebench.records.run import GatePolicy
from pytest_mlebench.support.retrying import PassingError, retry
from pytest_mlebench.support.units import format_duration

# A request that fails so often, each time just after a tiny call of ours passed, is a bad one.
MAX_STRIKES = 4
PAUSE_SEC = 0.5
LONGEST_PAUSE_SEC = 15.0
PROBE_EVERY_SEC = 10.0
LEAST_STALL_SEC = 60.0
_TICK_SEC = 0.1
_MAX_QUEUES = 100


class _Progress:
    """How one call has fared, over all its tries."""

    def __init__(self, wait: Wait, turns: Turns) -> None:
        self.wait = wait
        self.turns = turns
        self.outcome: Outcome | None = None  # of the latest try
        self.tries = 0
        self.strikes = 0
        self.was_cleared = False  # Our tiny call passed just before the latest try.


class Gateway:
    """Owns an attempt's clients, its budget, its lost time and its watch for outages.

    Threads share it. No provider's key reaches the agent or the transcript. Each call is
    transcribed once, and is charged before the agent has the end of its reply, even if the agent
    has hung up. `on_stop` is called at most once: when the budget is spent, an outage is final, or
    the agent has lost more than `allowance_sec`.
    """

    def __init__(
        self,
        providers: Sequence[Provider],
        declared: Sequence[DeclaredModel],
        policy: GatePolicy,
        *,
        allowance_sec: float,
        spent: Usage | None,
        transcript: Transcript,
        on_spend: Callable[[], None],
        on_stop: Callable[[], None],
    ) -> None:
        self._providers = providers
        self._policy = policy
        self._allowance_sec = allowance_sec
        self._transcript = transcript
        self._on_spend = on_spend
        self._on_stop = on_stop
        # A short attempt has little time to give, so its pauses are shorter too.
        self._pause_sec = min(PAUSE_SEC, allowance_sec / 20)
        self._longest_pause_sec = min(LONGEST_PAUSE_SEC, allowance_sec / 8)
        self._lock = threading.Lock()
        self._stop_once = threading.Lock()
        self._kept_time_at = 0.0
        self._slots = threading.Semaphore(MAX_CALLS_AT_ONCE)
        self._sockets = OpenSockets()
        self._clients = {provider: Client(provider, self._sockets.watch) for provider in providers}
        self._turns: dict[tuple[Provider, str], Turns] = {}
        self._budget = Budget(policy, spent)
        self._lost = LostTime(
            least_stall_sec=min(LEAST_STALL_SEC, allowance_sec / 2),
            memory_sec=min(60.0, allowance_sec),
        )
        self._watch = OutageWatch(
            providers,
            declared,
            probe_every_sec=min(PROBE_EVERY_SEC, allowance_sec / 4),
            on_down=self._lost.set_down_since,
            on_probe=self._budget.record_probe,
            on_stop=self._stop,
        )
        self._has_ended = False
        self._is_budget_spent = False
        self._forwarded = 0  # calls that cost tokens if they succeed
        self._open: list[_Progress] = []
        self._unserved: Unserved | None = None  # the latest
        self._last_failure: str | None = None
        self._trouble: str | None = None  # the latest failure that is no everyday refusal
        self.failed_call: FailedCall | None = None  # the latest
        warm_up()

    @property
    def usage(self) -> Usage:
        lost_sec = self._lost.waited_sec + self._lost.stalled_sec
        return replace(self._budget.usage, provider_wait_sec=round(lost_sec, 3))

    @property
    def outage(self) -> str | None:
        return self._watch.current_outage

    @property
    def is_waiting(self) -> bool:
        """Whether the agent has lately been losing time at half the rate that it may."""
        return self._lost.recent_share > 0.05

    def keep_time(self) -> None:
        """Bring the lost time up to date, and stop an agent that has lost too much."""
        self._kept_time_at = time.monotonic()
        self._lost.update()
        if self._lost.waited_sec > self._allowance_sec:
            self._stop()

    def serve(self, request: ModelRequest, route: Route) -> None:
        try:
            with self._slots:
                request.read_and_screen(route, self._policy)
                self._forward(self._planned(request, route))
        except RefusedError as refusal:
            request.refuse(refusal, self._transcript)
        except Exception as error:
            is_cut = isinstance(error, ConnectionError | TimeoutError)
            if request.exchange.is_unanswered and not is_cut:
                request.refuse(RefusedError(500, CRASHED), self._transcript)
            raise
        finally:
            # The stop comes only now, so that the agent gets the reply that it has paid for.
            if self._is_budget_spent:
                self._stop()

    def end(self) -> None:
        """Cut the calls under way, and refuse all others. Nothing later counts as evidence."""
        with self._lock:
            if self._has_ended:
                return
            self._lost.end()
            for progress in self._open:
                self._note_unserved(progress)
            self._has_ended = True
        self._watch.close()
        self._sockets.close()
        for client in self._clients.values():
            client.close()

    def evidence(self, has_failed: Callable[[], bool], *, ran_out_of_time: bool) -> ModelEvidence:
        """Return how the calls went. This may ask the provider, so call `end` first."""
        evidence = ModelEvidence(
            budget_spent=self._is_budget_spent,
            forwarded=self._forwarded,
            failed_call=self.failed_call,
        )
        on_probe = self._budget.record_probe
        last = self._unserved
        if last and last.ended_at < self._lost.served_at:
            last = None
        if last and last.was_served_after_all(has_failed=has_failed, on_probe=on_probe):
            last = None
        if last:
            evidence = replace(evidence, failed_call=last.wait.call.as_failed(last.failure))
        # What stalled is only a guess, so it voids a try only where the time was missed.
        lost_sec = self._lost.waited_sec
        if ran_out_of_time:
            lost_sec += self._lost.stalled_sec
        if lost_sec > self._allowance_sec:
            cause = self._watch.current_outage or self._last_failure or "its replies stalled"
            lost = f"the agent lost over a tenth of its time ({format_duration(lost_sec)})"
            return replace(evidence, outage=f"{lost}: {cause}")
        was_flooding = self._lost.is_flooding
        outage = self._watch.outage_at_the_end(was_flooding=was_flooding)
        if outage:
            return replace(evidence, outage=outage)
        if last is None:
            return replace(evidence, trouble=self._trouble)
        described = last.wait.call.described(last.failure)
        if last.is_providers_doing(
            was_flooding=was_flooding, has_failed=has_failed, on_probe=on_probe
        ):
            return replace(evidence, trouble=described, unserved=described)
        return replace(evidence, trouble=described)

    def _planned(self, request: ModelRequest, route: Route) -> Call:
        api, model = request.api, request.model
        provider = provider_of(self._providers, api, model)
        if provider is None and not model:  # Any server's list of models is better than none.
            provider = next(p for p in self._providers if p.api is api)
        if provider is None:
            message = f"No --mle-endpoint serves {model!r} in the {api.name} API."
            raise RefusedError(404, message, "route")
        tariff = Tariff.of(api, provider.base_url, model, self._policy.prices)
        if route.usage_flavor and self._budget.needs_prices and not tariff.is_known:
            raise RefusedError(
                400,
                f"{model!r} has no known price, so --mle-max-cost cannot limit it. "
                "Give --mle-price or --mle-max-tokens as well.",
                "no-price",
            )
        return Call(request, route, self._clients[provider], tariff)

    def _forward(self, call: Call) -> None:
        with self._lost.watching(call) as wait:
            progress = _Progress(wait, self._turns_for(call))
            with self._lock:
                self._open.append(progress)
            try:
                attempt = partial(self._try, progress)
                outcome = retry(attempt, self._pauses(), partial(self._pause, progress))
            except ConnectionAbortedError:
                self._transcribe_dropped(progress)
                raise
            finally:
                with self._lock:
                    self._open.remove(progress)
                    self._note_unserved(progress)
        if outcome.failure is None:
            call.request.exchange.on_unread = partial(self._note_unread, progress, time.monotonic())
        call.finish(outcome)

    def _note_unread(self, progress: _Progress, answered_at: float) -> None:
        """The client has hung up on its answer, so its timeout may have run out as that came."""
        wait = progress.wait
        assert progress.outcome
        if wait.gone_at or wait.has_company or answered_at - wait.arrived_at < HASTY_SEC:
            return
        wait.gone_at = answered_at
        # Many clients leave the end of a stream unread, so there it proves nothing.
        wait.was_too_slow = not progress.outcome.is_passed_on
        with self._lock:
            self._note_unserved(progress)

    def _try(self, progress: _Progress) -> Outcome:
        """Send a call when its turn comes. Raises PassingError if it is to be repeated."""
        wait, call = progress.wait, progress.wait.call
        check = partial(self._check_client, wait)
        check()
        if not progress.turns.is_open():
            if not progress.tries:
                self._lost.failed(wait, is_providers=True, is_limit=True)
            progress.turns.wait(check)
        with self._budget.reserved(self._worst_case(call), partial(self._has_gone, wait), check):
            if call.route.usage_flavor and not progress.tries:
                self._forwarded += 1
            progress.tries += 1
            self._lost.sent(wait)
            outcome = call.send(partial(self._note_answer, wait))
            if outcome.failure and self._has_ended and not outcome.is_passed_on:
                raise RefusedError(402, ENDING, "budget")  # We have cut it ourselves.
            progress.outcome = outcome
            if outcome.failure is None or not self._is_worth_repeating(progress, outcome):
                return self._conclude(progress, outcome)
        raise PassingError(outcome.failure.said, asked_sec=outcome.failure.asked_sec)

    def _is_worth_repeating(self, progress: _Progress, outcome: Outcome) -> bool:
        """Take note of a failed try, and say whether another should follow."""
        wait, call, failure = progress.wait, progress.wait.call, outcome.failure
        assert failure
        if self._has_ended:
            return False
        is_passing = call.client.provider.may_pass(failure)
        is_rate_limit = failure.kind == "rate-limit"
        if not call.route.usage_flavor:
            # Many good servers lack lists and counts, so their failures prove nothing.
            self._lost.failed(wait, is_providers=is_rate_limit, is_limit=failure.is_busy)
            return is_rate_limit or (is_passing and progress.tries < MAX_STRIKES)
        is_proven = self._watch.proves_itself(call, failure)
        # A request that the server has begun to answer is not a bad one.
        is_proven = is_proven or (outcome.is_passed_on and is_passing)
        self._lost.failed(wait, is_providers=is_proven, is_limit=failure.is_busy)
        if wait.gone_at is not None and wait.gone_at < self._lost.served_at:
            return False  # The agent has long gone on without it.
        self._watch.failed(call, failure)
        self._last_failure = call.described(failure)
        self.failed_call = call.as_failed(failure)
        if failure.kind not in ("refused", "too-long", "rate-limit"):
            self._trouble = self._last_failure
        if outcome.is_passed_on or not is_passing:
            return False
        if progress.was_cleared and not (is_proven or is_rate_limit):
            progress.strikes += 1
        return progress.strikes < MAX_STRIKES

    def _pause(self, progress: _Progress, error: PassingError, pause_sec: float) -> None:
        wait, call = progress.wait, progress.wait.call
        assert progress.outcome
        assert progress.outcome.failure
        failure = progress.outcome.failure
        progress.was_cleared = False
        if failure.kind == "rate-limit":
            progress.turns.refused(error.asked_sec)
            return
        until = time.monotonic() + pause_sec
        if error.asked_sec:  # Every gate was told the same time, and must not come at once.
            until += random.uniform(0, self._pause_sec)
        # One failure may be a connection that had gone stale, and is not worth asking about.
        if call.route.usage_flavor and not wait.is_held_up and progress.tries > 1:
            self._check_client(wait)
            if self._watch.fails_for_us_too(call, failure):
                progress.strikes = 0
                self._lost.failed(wait, is_providers=True)
            else:
                progress.was_cleared = True
        while time.monotonic() < until:
            self._check_client(wait)
            time.sleep(max(0, min(_TICK_SEC, until - time.monotonic())))

    def _pauses(self) -> Iterator[float]:
        pause_sec = self._pause_sec / 2
        while True:
            yield pause_sec * random.uniform(0.5, 1.5)
            pause_sec = min(2 * pause_sec, self._longest_pause_sec)

    def _check_client(self, wait: Wait) -> None:
        """Raise unless somebody still wants the call's reply."""
        if self._has_ended:
            raise RefusedError(402, ENDING, "budget")
        if self._has_gone(wait):
            raise ConnectionAbortedError

    def _note_answer(self, wait: Wait) -> None:
        """An answer that comes too late shows that the failures before it were the provider's."""
        if not self._has_gone(wait):
            self._lost.answer_began(wait)
        elif wait.has_failed:
            wait.was_too_slow = True

    def _has_gone(self, wait: Wait) -> bool:
        is_due = time.monotonic() - self._kept_time_at > _TICK_SEC / 2
        if is_due or wait.call.request.exchange.is_abandoned():
            self.keep_time()
        return wait.gone_at is not None

    def _turns_for(self, call: Call) -> Turns:
        key = call.client.provider, call.request.model
        with self._lock:
            if key not in self._turns and len(self._turns) >= _MAX_QUEUES:
                key = call.client.provider, ""
            if key not in self._turns:
                self._turns[key] = Turns(self._pause_sec)
            return self._turns[key]

    def _worst_case(self, call: Call) -> Charge:
        if self._budget.is_limited and call.route.usage_flavor and call.body:
            return call.tariff.worst_case(call.route, call.request.body, call.body)
        return Charge()

    def _conclude(self, progress: _Progress, outcome: Outcome) -> Outcome:
        """Charge and transcribe a call's last try."""
        wait, call, request = progress.wait, progress.wait.call, progress.wait.call.request
        charge = call.charge(outcome)
        if charge:
            self._budget.record(
                request.model,
                charge,
                effort=request.effort,
                stand_in=stand_in(request.model, answering_model(as_dict(outcome.reply))),
                used_the_web=request.uses_the_web,
            )
            self._on_spend()
            if self._budget.is_spent and not self._has_ended:
                self._is_budget_spent = True
        if charge and outcome.failure is None and not wait.was_too_slow:
            progress.turns.served(time.monotonic() - (wait.sent_at or 0))
            self._lost.served(wait, charge.output_tokens)
            if not self._has_ended:
                self._watch.succeeded(call)
        self._transcribe(progress, outcome, charge or Charge())
        return outcome

    def _transcribe_dropped(self, progress: _Progress) -> None:
        if progress.outcome:
            self._transcribe(progress, progress.outcome, Charge())
        else:
            record = progress.wait.call.request.record(499, None, refused="dropped")
            self._transcript.write(record)

    def _transcribe(self, progress: _Progress, outcome: Outcome, charge: Charge) -> None:
        call = progress.wait.call
        record = call.request.record(
            outcome.status,
            outcome.reply,
            input_tokens=charge.input_tokens,
            output_tokens=charge.output_tokens,
            cost_usd=charge.cost_usd,
            cached_tokens=charge.cached_tokens,
            estimated=charge.is_estimate,
            broken=outcome.is_broken,
            repeats=progress.tries - 1,
        )
        if call.client.provider.key_command:
            self._transcript.also_mask(call.client.provider.secrets)
        self._transcript.write(record)

    def _note_unserved(self, progress: _Progress) -> None:
        """Remember a call that has ended, or been given up, without an answer."""
        if self._has_ended:
            return
        failure = None
        if progress.outcome:
            failure = progress.outcome.failure
        unserved = Unserved.of(progress.wait, failure, was_sent=progress.tries > 0)
        if unserved and (self._unserved is None or unserved.ended_at >= self._unserved.ended_at):
            self._unserved = unserved

    def _stop(self) -> None:
        if not self._has_ended and self._stop_once.acquire(blocking=False):
            self._on_stop()
