"""The gate waits out a provider's trouble, and counts what that cost the agent."""

import http.client
import json
import select
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
import requests

from pytest_mlebench.gate.gateway import calls
from pytest_mlebench.models.providers import providers_from_environment
from tests.gate.conftest import CHAT, ROUTES
from tests.gate.model_server import Failure, HangUp, ModelServer, Reply, Verbatim
from tests.project import wait_until

SSE = "text/event-stream"
IN_A_CHOICE = {
    "choices": [{"finish_reason": "error", "error": {"code": 502, "message": "Provider error"}}],
    "usage": {"prompt_tokens": 900, "completion_tokens": 0},
}
PASSING = {
    **{str(status): Failure(status) for status in (408, 409, 429, 500, 502, 503, 504, 529)},
    "no reply": HangUp(),
    "half a reply": HangUp(b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"id": '),
    "nothing": Verbatim(b""),
    "no answer": Verbatim(b'{"id": "1"}'),
    "a page": Verbatim(b"<h1>Bad gateway</h1>", content_type="text/html"),
    "an error under 200": Failure(200),
    "an error in a choice": Verbatim(json.dumps(IN_A_CHOICE).encode()),
    "an empty stream": Verbatim(b"", content_type=SSE),
    "a stream's end": Verbatim(b"data: [DONE]\n\n", content_type=SSE),
    "half an event": Verbatim(b'data: {"id', content_type=SSE),
    "an error as a stream": Verbatim(b'data: {"error": {"code": 502}}\n\n', content_type=SSE),
}


def for_a_time(seconds, trouble):
    """A script whose trouble begins with the first call."""
    began = []

    def script(call):
        began.append(time.monotonic())
        return trouble if began[-1] < began[0] + seconds else "fine"

    return script


@pytest.mark.parametrize("trouble", PASSING.values(), ids=PASSING)
@pytest.mark.parametrize("is_stream", [False, True])
def test_passing_trouble_never_reaches_the_agent_or_its_budget(start_gateway, trouble, is_stream):
    running, _ = start_gateway([*[trouble] * 7, "fine"])
    for route in ROUTES[:2]:
        reply = running.call(route, stream=is_stream)
        assert (reply.status_code, "fine" in reply.text, 'error":{' in reply.text) == (
            200,
            True,
            False,
        )
    running.close()
    usage, evidence = running.gate.usage, running.gate.evidence()
    assert (usage.requests, usage.cost_usd, usage.provider_wait_sec > 0) == (2, 0.0009, True)
    assert (evidence.outage, evidence.unserved, evidence.forwarded) == (None, None, 2)
    assert [line.get("repeats", 0) > 0 for line in running.lines("transcript")] == [True, False]


REFUSAL = b'{"choices": [{"finish_reason": "error", "error": {"code": "invalid_prompt"}}]}'
FAILED = b'{"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}}'


@pytest.mark.parametrize(
    "refusal", [Verbatim(REFUSAL), Verbatim(b"data: %b\n\n" % REFUSAL, content_type=SSE)]
)
@pytest.mark.parametrize("is_stream", [False, True])
def test_a_refusal_that_looks_like_an_answer_gets_its_status(start_gateway, refusal, is_stream):
    running, _ = start_gateway([refusal])
    reply = running.call(stream=is_stream)
    assert (reply.status_code, reply.json()["error"]) == (400, {"code": "invalid_prompt"})


def test_a_refusal_in_its_apis_own_form_is_passed_on_as_it_is(start_gateway):
    refusal = Verbatim(b"event: response.failed\ndata: %b\n\n" % FAILED, content_type=SSE)
    running, _ = start_gateway([refusal])
    reply = running.call(ROUTES[1], stream=True)
    assert (reply.status_code, reply.content) == (200, refusal.content)


def test_comments_keep_a_client_listening_and_do_not_bar_another_try(start_gateway):
    stream = Verbatim(b": OPENROUTER PROCESSING\n\n", content_type=SSE)
    running, _ = start_gateway([stream, "fine"])
    text = running.call(stream=True).text
    assert (text.startswith(": OPENROUTER"), text.endswith("[DONE]\n\n")) == (True, True)


GEMINIS_DELAY = b'{"error": {"code": 429, "details": [{"retryDelay": "0.3s"}]}}'


@pytest.mark.parametrize(
    "refusal",
    [
        Failure(429, headers={"retry-after-ms": "300"}),
        Failure(503, headers={"Retry-After": "0.3"}),
        Verbatim(GEMINIS_DELAY, 429),
    ],
    ids=["milliseconds", "seconds", "in the body"],
)
def test_the_pause_that_a_server_asks_for_is_kept_and_counted(start_gateway, refusal):
    running, server = start_gateway(for_a_time(0.29, refusal))
    began = time.monotonic()
    assert (running.call().ok, len(server.calls)) == (True, 2)
    assert 0.3 <= running.gate.usage.provider_wait_sec <= time.monotonic() - began


def test_a_call_whose_client_has_gone_is_not_sent_again(start_gateway):
    running, server = start_gateway([Failure(429, headers={"retry-after": "30"}), "fine"])
    with pytest.raises(requests.Timeout):
        running.call(timeout=0.5)
    while not running.lines("transcript"):
        time.sleep(0.01)
    assert (running.lines("transcript")[0]["status"], len(server.calls)) == (429, 1)
    running.close()
    assert "rate limit" in running.gate.evidence().unserved


@pytest.mark.parametrize("trouble", [Failure(429), Failure(500), Failure(529), HangUp()], ids=repr)
def test_an_agent_that_has_lost_its_tenth_is_stopped(start_gateway, trouble):
    running, _ = start_gateway([trouble], allowance_sec=0.3)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(running.call)
        assert running.stopped.wait(30)
        running.gate.end_model_calls()
        assert call.result().status_code == 402
    assert running.gate.given_back_sec == 0.3
    assert "lost over a tenth of its time" in running.gate.evidence().outage


def test_no_time_is_lost_while_another_call_is_served(start_gateway):
    is_serving, release = threading.Event(), threading.Event()

    def script(call):
        if call.model == "gpt-4o-mini":
            is_serving.set()
            release.wait(30)
        return "fine" if release.is_set() else Failure(529)

    running, _ = start_gateway(script, declares=["gpt-4o"])
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(running.call, model="gpt-4o-mini")
        assert is_serving.wait(30)
        held_up = pool.submit(running.call)
        time.sleep(0.3)
        running.gate.keep_time()
        assert running.gate.usage.provider_wait_sec == 0
        began = time.monotonic()
        release.set()
        assert (slow.result().ok, held_up.result().ok) == (True, True)
    assert running.gate.usage.provider_wait_sec <= time.monotonic() - began


class Bucket:
    def __init__(self, per_sec, refusal):
        self._refusal = refusal
        self._gap_sec, self._next_at, self._lock = 1 / per_sec, 0, threading.Lock()

    def __call__(self, call):
        with self._lock:
            if time.monotonic() < self._next_at:
                return self._refusal
            self._next_at = time.monotonic() + self._gap_sec
            return "fine"


@pytest.mark.parametrize("status", [429, 503, 529])
def test_a_flood_loses_no_time_and_earns_no_other_try(start_gateway, monkeypatch, status):
    monkeypatch.setattr(calls, "PROBE_EVERY_SEC", 0.3)

    def flood(_):
        with suppress(requests.Timeout):
            running.call(timeout=1.5)

    running, _ = start_gateway(Bucket(5, Failure(status)))
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(flood, range(20)))
    running.close()
    evidence = running.gate.evidence(lambda: True)
    assert 0 < running.gate.usage.requests < 20
    assert (evidence.outage, evidence.unserved) == (None, None)
    assert running.gate.usage.provider_wait_sec < 0.75


def test_parallel_calls_lose_time_to_a_limit_that_lets_none_through(start_gateway):
    running, _ = start_gateway(for_a_time(0.8, Failure(429)))
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: running.call().ok, range(4)))
    assert running.gate.usage.provider_wait_sec > 0.4


def test_gates_that_know_nothing_of_each_other_share_one_place(start_gate, monkeypatch):
    """One of the three makes eight calls at a time."""
    monkeypatch.setattr(calls, "PAUSE_SEC", 0.03)
    place, served = threading.Lock(), []

    def script(call):
        if not place.acquire(blocking=False):
            return Failure(429)
        time.sleep(0.02)
        served.append(call.body["user"])
        place.release()
        return "fine"

    def agent(number):
        while len(served) < 90:
            gates[number].call(user=number)

    with ModelServer(script) as server, ThreadPoolExecutor(10) as pool:
        providers = providers_from_environment(["openai"], server.environment)
        gates = [start_gate(*providers) for _ in range(3)]
        list(pool.map(agent, [0, 1, *[2] * 8]))
    assert min(map(served.count, range(3))) >= 10, served


@pytest.fixture
def stalls(monkeypatch):
    """A script that answers at once, but for a call that asks it to stall."""
    monkeypatch.setattr(calls, "LEAST_STALL_SEC", 0.2)
    release = threading.Event()
    yield lambda call: (release.wait(call.body.get("stall", 0)), "fine")[1]
    release.set()


@pytest.mark.parametrize("is_first", [False, True])
def test_a_stall_that_a_client_gave_up_on_leaves_its_call_unserved(start_gateway, stalls, is_first):
    running, _ = start_gateway(stalls)
    began = time.monotonic()
    if not is_first:
        running.call()
    with pytest.raises(requests.Timeout):
        running.call(stall=60, timeout=0.5 + time.monotonic() - began)
    running.close()
    assert "did not come in time" in running.gate.evidence().unserved


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_repeat_that_passes_after_its_client_has_gone_leaves_it_unserved(
    start_gateway, is_stream
):
    has_gone = threading.Event()

    def script(call):
        if len(server.calls) == 1:
            return HangUp()
        has_gone.wait(30)
        return "fine"

    running, server = start_gateway(script)
    body = json.dumps({"model": "gpt-4o", "messages": [], "stream": is_stream})
    with closing(http.client.HTTPConnection(*running.address)) as client:
        client.request("POST", CHAT, body, {"api-key": running.env["OPENAI_API_KEY"]})
        wait_until(lambda: len(server.calls) == 2)
    has_gone.set()
    wait_until(lambda: running.lines("transcript"))
    running.close()
    assert (running.gate.usage.requests, bool(running.gate.evidence().unserved)) == (1, True)


@pytest.mark.parametrize("is_read", [False, True])
def test_a_late_answer_that_its_client_never_read_is_unserved(start_gateway, stalls, is_read):
    running, _ = start_gateway(stalls)
    body = json.dumps({"model": "gpt-4o", "messages": [], "stall": 0.3})
    with closing(http.client.HTTPConnection(*running.address)) as client:
        client.request("POST", CHAT, body, {"api-key": running.env["OPENAI_API_KEY"]})
        assert select.select([client.sock], [], [], 60)[0]
        if is_read:
            client.getresponse().read()
    if not is_read:
        wait_until(lambda: running.gate.evidence().unserved)
    running.close()
    assert bool(running.gate.evidence().unserved) != is_read


@pytest.mark.parametrize("is_gone_before_its_end", [False, True])
@pytest.mark.parametrize(
    ("stalls_sec", "has_failed", "is_unserved"),
    [([3, 0], True, True), ([0.5, 0.5], True, False), ([0.5], False, False)],
    ids=["a stall", "the model's usual pace", "the agent did not fail"],
)
def test_a_stream_that_is_left_as_it_begins_is_unserved_only_after_a_stall(
    start_gateway, is_gone_before_its_end, stalls_sec, has_failed, is_unserved
):
    has_gone = threading.Event()

    def await_hang_up(index):
        if index == 2 and is_gone_before_its_end:
            has_gone.wait(30)

    def script(call):
        time.sleep(stalls_sec[len(server.calls) - 1])
        return Reply("a few words", before_event=await_hang_up)

    running, server = start_gateway(script)
    body = json.dumps({"model": "gpt-4o", "messages": [], "stream": True})
    with closing(http.client.HTTPConnection(*running.address)) as client:
        client.request("POST", CHAT, body, {"api-key": running.env["OPENAI_API_KEY"]})
        assert select.select([client.sock], [], [], 60)[0]
        if not is_gone_before_its_end:
            wait_until(lambda: running.lines("transcript"))
    has_gone.set()
    wait_until(lambda: running.lines("transcript"))
    time.sleep(0.2)
    running.close()
    evidence = running.gate.evidence(lambda: has_failed)
    assert (bool(evidence.unserved), bool(evidence.trouble)) == (is_unserved, is_unserved)
    assert (running.gate.usage.requests, len(server.calls)) == (1, len(stalls_sec))


def test_a_slow_model_loses_no_time(start_gateway, stalls):
    running, _ = start_gateway(stalls)
    for _ in range(3):
        running.call(CHAT, stall=0.3)
    assert running.gate.usage.provider_wait_sec == 0


def test_a_reply_that_hangs_until_the_time_limit_voids_the_try(start_gateway, stalls):
    running, server = start_gateway(stalls, allowance_sec=0.2)
    with ThreadPoolExecutor() as pool:
        pool.submit(running.call, stall=60)
        while not server.calls:
            time.sleep(0.01)
        time.sleep(0.4)
        running.close()
    assert running.gate.evidence().outage is None
    assert "stalled" in running.gate.evidence(ran_out_of_time=True).outage
