"""One try at a model call: send it, pass a stream on as it comes, and see how it went."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from pytest_mlebench.gate.gateway.requests import ModelRequest
from pytest_mlebench.models.api import Json, Route
from pytest_mlebench.models.client import Client, UnreachableError, failure_of
from pytest_mlebench.models.failures import Failure, as_dict, error_in, failure_in
from pytest_mlebench.models.prices import Charge, Tariff
from pytest_mlebench.models.streams import (
    Assembler,
    encoded_events,
    event_data,
    json_or_text,
    whole_events,
)
from pytest_mlebench.records.evidence import FailedCall

# These are the beginnings of the names that are passed on.
_REPLY_HEADERS = ("content-type", "request-id", "x-request-id", "x-should-retry", "retry-after")


@dataclass
class Outcome:
    status: int
    reply: Any  # A stream is assembled into the reply that it stands for.
    failure: Failure | None
    headers: list[tuple[str, str]] = field(default_factory=list)
    content: bytes = b""  # what the agent is still to get
    is_passed_on: bool = False  # The agent has some of it, so the call cannot be repeated.
    is_counted: bool = True  # The server's count of tokens, if it gave one, is for all of it.
    is_plain_to_see: bool = True  # No client would take its failure for an answer.
    is_broken: bool = False  # The stream broke off.


class Call:
    """An agent's request on its way to one provider. One thread uses it.

    `heard_at` is when the provider last sent an event, or else when the latest try began.
    """

    def __init__(self, request: ModelRequest, route: Route, client: Client, tariff: Tariff) -> None:
        self.request = request
        self.route = route
        self.client = client
        self.tariff = tariff
        self.heard_at = time.monotonic()
        self._is_listening = True
        self._is_amended = False  # We have asked for a count of tokens, and the agent has not.
        self._on_answer: Callable[[], None] = lambda: None
        self._url = ""
        self.body: bytes | None = None
        if request.body is None:
            self._address(None)
        else:
            self._address(request.api.with_usage(route, request.body))

    def send(self, on_answer: Callable[[], None]) -> Outcome:
        """Try once. A stream goes to the agent as it comes; `finish` gives it all else.

        `on_answer` is called when a good answer has come, before the agent is given any of it.
        """
        self._on_answer = on_answer
        self.heard_at = time.monotonic()
        try:
            outcome = self._send()
            is_refused = outcome.status in (400, 422) and b"stream_options" in outcome.content
            if is_refused and self._is_amended:
                # The server does not know the option that we added. That is not the agent's doing.
                self._address(self.request.body)
                outcome = self._send()
            return outcome
        except UnreachableError as error:
            return self._no_reply(error.failure)

    def send_unheard(self, client: Client, on_answer: Callable[[], None]) -> Outcome:
        """Try once more, after the agent has ended."""
        self.client = client
        self._is_listening = False
        return self.send(on_answer)

    def finish(self, outcome: Outcome) -> None:
        """Give the agent the reply, or its end. Raises ConnectionError to show it a break."""
        exchange = self.request.exchange
        if outcome.is_broken or not self._is_listening:
            raise ConnectionAbortedError
        if exchange.is_unanswered and outcome.is_plain_to_see:
            exchange.reply(outcome.status, outcome.content, outcome.headers)
        elif exchange.is_unanswered:
            exchange.reply_json(_status_of(outcome), _error_body(outcome))
        else:
            # It is too late for a status, even if only comments have come.
            if outcome.failure and not (outcome.is_passed_on and outcome.is_plain_to_see):
                exchange.send(encoded_events([_error_body(outcome)]))
            exchange.end_reply()

    def charge(self, outcome: Outcome) -> Charge | None:
        """Return what a try cost, or None if it was free."""
        if not self.route.usage_flavor or not self._is_billed(outcome):
            return None
        body, is_final = self.request.body, outcome.is_counted
        return self.tariff.charge(self.route, body, outcome.reply, is_final=is_final)

    def described(self, failure: Failure) -> str:
        provider = self.client.provider
        return failure.described(str(provider), self.request.model, provider.key_variable)

    def as_failed(self, failure: Failure) -> FailedCall:
        return FailedCall(api=self.request.api.name, model=self.request.model, kind=failure.kind)

    def _is_billed(self, outcome: Outcome) -> bool:
        """A failure that the provider admits is free, or an outage would drain the budget."""
        failure = outcome.failure
        if failure is None:
            return True
        if failure.kind == "unreachable":
            return outcome.is_passed_on
        if failure.may_pass or outcome.status >= 300:
            return False
        has_count = bool(as_dict(outcome.reply).get(self.request.api.usage_key))
        return outcome.is_passed_on or has_count

    def _address(self, sent: Json | None) -> None:
        request = self.request
        self._is_amended = sent is not request.body
        self._url, sent = self.client.provider.addressed(request.path, request.passed_query, sent)
        if sent is not None:
            # The body is encoded afresh, so that the provider reads exactly what was screened.
            self.body = msgspec.json.encode(sent)

    def _send(self) -> Outcome:
        request, client = self.request, self.client
        response = client.send(self._url, self.body, request.passed_headers)
        status, blocks = response.status, client.blocks(response)
        headers = [
            (name, client.masked(value.encode("latin-1"), is_error=False).decode("latin-1"))
            for name, value in response.headers.items()
            if name.lower().startswith(_REPLY_HEADERS + request.api.reply_headers)
        ]
        assembler = self.route.assembler
        content_type = response.headers.get("content-type", "")
        if assembler and status < 300 and _is_stream(request, content_type):
            return self._relay_stream(assembler(), Outcome(status, None, None, headers), blocks)
        content = client.masked(b"".join(blocks), is_error=status >= 300)
        reply = json_or_text(content)
        if assembler and status < 300 and isinstance(reply, list):
            reply = assembler.of(reply)  # Gemini streams an array, unless `alt=sse`.
        failure = failure_of(self.route, response, reply)
        if failure is None:
            self._on_answer()
        elif status < 300:
            content = client.masked(content, is_error=True)
            reply = json_or_text(content)
            failure = failure._replace(said=self._masked(failure.said))
        outcome = Outcome(status, reply, failure, headers, content)
        if failure and status < 300 and self.route.usage_flavor:
            has_failed = as_dict(reply).get("status") == "failed"  # as a response may say
            outcome.is_plain_to_see = has_failed and not _asks_for_stream(request)
        return outcome

    def _relay_stream(
        self, assembler: Assembler, outcome: Outcome, blocks: Iterator[bytes]
    ) -> Outcome:
        """Read to the end even if the agent hangs up, because the count of tokens comes last."""
        cut = Failure("unreachable", None, "the reply ended early")
        try:
            for events in whole_events(blocks):
                self._relay_events(events, assembler, outcome)
        except UnreachableError as error:
            cut = error.failure
        outcome.reply = assembler.reply()
        outcome.is_counted = assembler.has_final_usage
        if assembler.error:
            outcome.failure = failure_in(outcome.status, {"error": assembler.error})
            assert outcome.failure
            # Clients pass over some forms of error, but none passes over a break.
            outcome.is_broken = outcome.is_passed_on and outcome.failure.may_pass
        elif not outcome.is_passed_on:
            return self._no_reply(cut)
        elif not assembler.is_whole:
            # A client would take a stream that ends cleanly, but early, for the whole answer.
            outcome.failure, outcome.is_broken = cut, True
        return outcome

    def _relay_events(self, events: list[bytes], assembler: Assembler, outcome: Outcome) -> None:
        passed = []
        has_answer = False
        for raw in events:
            event = self.client.masked(raw, is_error=False)
            data = event_data(event)
            if error_in(data):
                is_named = raw.startswith((b"event: error", b"event: response.failed"))
                outcome.is_plain_to_see = is_named and _asks_for_stream(self.request)
                event = self.client.masked(raw, is_error=True)
                data = event_data(event)
            # Half an event, or a page of text, would spoil the stream that a later try sends.
            is_whole = raw.endswith((b"\n\n", b"\n\r\n"))
            is_answer = bool(data) and data != "[DONE]" and (is_whole or isinstance(data, dict))
            has_answer = has_answer or is_answer
            is_filler = is_whole and (raw.startswith(b":") or has_answer or outcome.is_passed_on)
            if not (is_answer or is_filler or data == "[DONE]"):
                continue
            assembler.add(data)
            if not (self._is_amended and _is_usage_alone(data)):
                passed.append(event)
        if has_answer and not outcome.is_passed_on and not assembler.error:
            self._on_answer()
        if has_answer:
            self.heard_at = time.monotonic()
        # An error or an end that comes before any answer is kept back, so that we can try again.
        is_stillborn = assembler.error or (assembler.is_whole and not has_answer)
        if is_stillborn and not outcome.is_passed_on:
            outcome.content += b"".join(passed)
            return
        outcome.is_passed_on = outcome.is_passed_on or has_answer
        exchange = self.request.exchange
        if passed and exchange.is_unanswered:
            self._tell_agent(exchange.start_reply, outcome.status, outcome.headers)
        if passed:
            self._tell_agent(exchange.send, b"".join(passed))

    def _tell_agent(self, write: Callable[..., None], *arguments: Any) -> None:
        if not self._is_listening:
            return
        try:
            write(*arguments)
        except OSError:
            self._is_listening = False

    def _no_reply(self, failure: Failure) -> Outcome:
        message = f"The provider's server gave no reply: {failure.said}"
        reply = self.request.api.error(502, "api_error", message)
        headers = [("Content-Type", "application/json")]
        return Outcome(502, reply, failure, headers, msgspec.json.encode(reply))

    def _masked(self, text: str) -> str:
        return self.client.masked(text.encode(), is_error=True).decode()


def _is_stream(request: ModelRequest, content_type: str) -> bool:
    """Clients read whatever answers a request for a stream as one, so servers mislabel it."""
    is_whole = content_type.startswith(("application/json", "text/html"))
    return "text/event-stream" in content_type or (_asks_for_stream(request) and not is_whole)


def _asks_for_stream(request: ModelRequest) -> bool:
    return bool(as_dict(request.body).get("stream")) or request.query.get("alt") == "sse"


def _status_of(outcome: Outcome) -> int:
    """Return the status that a failure under status 200 should have had."""
    assert outcome.failure
    if outcome.failure.status and outcome.failure.status >= 400:
        return outcome.failure.status
    if outcome.failure.may_pass:
        return 502
    return 400


def _error_body(outcome: Outcome) -> Json:
    """Return a failure in a shape that the clients of all three APIs raise on."""
    assert outcome.failure
    error = as_dict(error_in(outcome.reply)) or {"message": outcome.failure.said}
    return {"error": error, "type": "error"}


def _is_usage_alone(data: Any) -> bool:
    """It is the last chunk of a chat stream. Clients that did not ask for it expect a choice."""
    return isinstance(data, dict) and bool(data.get("usage")) and not data.get("choices")
