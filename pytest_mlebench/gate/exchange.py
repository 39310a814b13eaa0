"""HTTP/1.1 with the agent, who is not trusted: bounded requests, and prompt replies."""

import http.client
import itertools
import logging
import re
import select
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import h11
import msgspec

from pytest_mlebench.records.gate import RefusalKind

BLOCK_BYTES = 1 << 18
Headers = Iterable[tuple[str, str]]
CRASHED = "An unexpected error occurred in the harness, not in your request."
_TIMEOUT_SEC = 300
_LINGER_SEC = 30
_HEAD_END = re.compile(rb"\n\r?\n")
_MAX_HEAD_BYTES = 1 << 16
_MAX_LOGGED_CRASHES = 100  # An agent may repeat a request all day.
_crashes = itertools.count()


class RefusedError(Exception):
    """A request that is not served. The message is for the agent's eyes."""

    def __init__(self, status: int, message: str, kind: RefusalKind = "request") -> None:
        super().__init__(message)
        self.status = status
        self.kind = kind


class TooLargeError(RefusedError):
    def __init__(self, limit: int) -> None:
        super().__init__(413, f"The request is larger than the limit of {limit:,} bytes.")


def serve_connection(connection: socket.socket, route: Callable[["Exchange"], None]) -> None:
    """Calls `route` for each request in turn, until either side is done."""
    connection.settimeout(_TIMEOUT_SEC)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    exchange = Exchange(connection, b"")
    while exchange.serve(route):
        answered, exchange = exchange, Exchange(connection, exchange.surplus)
        if not answered.surplus and _is_reset(connection):
            answered.on_unread()
            return


def _is_reset(connection: socket.socket) -> bool:
    """Wait for the client's next move. A reply that is left in a closed socket brings a reset."""
    try:
        connection.recv(1, socket.MSG_PEEK)
    except ConnectionResetError:
        return True
    # If it was closed before the reply came, the reset shows only here.
    return bool(connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))


class Exchange:
    """One request and its reply. h11 does the framing, and knows how far each has got."""

    def __init__(self, connection: socket.socket, received: bytes) -> None:
        self._connection = connection
        self._received = received
        self._protocol = h11.Connection(h11.SERVER)
        self._sending = threading.Lock()
        self._has_sounded = False
        self._length: int | None = 0  # None for a chunked body
        self.method = self.path = ""
        self.on_unread: Callable[[], None] = lambda: None  # The client hung up on its reply.
        self.headers = http.client.HTTPMessage()

    @property
    def has_unread_body(self) -> bool:
        return self._protocol.their_state in (h11.SEND_BODY, h11.ERROR)

    @property
    def is_unanswered(self) -> bool:
        return self._protocol.our_state in (h11.IDLE, h11.SEND_RESPONSE)

    @property
    def surplus(self) -> bytes:
        """What has arrived after this request."""
        return self._protocol.trailing_data[0]

    def serve(self, route: Callable[["Exchange"], None]) -> bool:
        """Answer the request. Returns whether the connection can take another request."""
        try:
            if not self._read_head():
                return False
            route(self)
        except RefusedError as refusal:
            self._fail(refusal.status, str(refusal))
        except (ConnectionError, TimeoutError):
            self.on_unread()
            return False
        except Exception:
            if next(_crashes) < _MAX_LOGGED_CRASHES:
                logging.getLogger(__name__).exception("the gate failed on a request")
            self._fail(500, CRASHED)
        if self.has_unread_body:
            self._linger()
        return self._protocol.our_state is self._protocol.their_state is h11.DONE

    def body(self, limit: int) -> Iterator[bytes]:
        """Yield the body in blocks. A stated length past `limit` is refused unread."""
        if (self._length or 0) > limit:
            raise TooLargeError(limit)
        if self._protocol.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=100, reason="Continue", headers=[]))
        received = 0
        while self.has_unread_body:
            event = self._next_event()
            if not isinstance(event, h11.Data):
                return
            received += len(event.data)
            if received > limit:
                raise TooLargeError(limit)
            yield bytes(event.data)

    def is_abandoned(self) -> bool:
        """Whether the client has gone. Any thread may ask.

        One that has only finished sending still wants its reply, but once that has begun, the two
        cannot be told apart.
        """
        poller = select.poll()
        try:
            poller.register(self._connection, select.POLLRDHUP)
        except ValueError:  # The connection is closed.
            return True
        if not poller.poll(0):
            return False
        if not self._sending.acquire(blocking=False):
            return False
        try:
            if not self.is_unanswered:
                return True
            if self._protocol.their_http_version != b"1.1":
                return False
            # A closed socket answers any byte with a reset, and clients pass over an interim reply.
            # Some clients take only a few of those, so the first has to do.
            if not self._has_sounded:
                self._has_sounded = True
                with suppress(OSError):
                    self._connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        finally:
            self._sending.release()
        return any(events & select.POLLHUP for _, events in poller.poll(0))

    def reply(self, status: int, content: bytes, headers: Headers = ()) -> None:
        events: list[h11.Event] = [
            self._head(status, [*headers, ("Content-Length", str(len(content)))])
        ]
        if content and self.method != "HEAD":
            events.append(h11.Data(data=content))
        self._send(*events, h11.EndOfMessage())

    def reply_json(self, status: int, content: object, headers: Headers = ()) -> None:
        encoded = msgspec.json.encode(content) + b"\n"
        self.reply(status, encoded, [*headers, ("Content-Type", "application/json")])

    def start_reply(self, status: int, headers: Headers) -> None:
        """Begin a reply whose body follows through `send`, chunked unless it has a length."""
        self._send(self._head(status, headers))

    def send(self, block: bytes) -> None:
        self._send(h11.Data(data=block))

    def end_reply(self) -> None:
        self._send(h11.EndOfMessage())

    def open_tunnel(self) -> tuple[socket.socket, bytes]:
        """Accepts a CONNECT. Returns the connection, and what the agent has sent on it already."""
        self._send(h11.Response(status_code=200, reason="Connection established", headers=[]))
        return self._connection, self.surplus

    def _read_head(self) -> bool:
        received = self._received
        while not _HEAD_END.search(received) and len(received) < _MAX_HEAD_BYTES:
            block = self._connection.recv(BLOCK_BYTES)
            if not block:
                return False
            received += block
        end = _HEAD_END.search(received)
        # h11 demands a Host, which requests that are written by hand often lack.
        if end and b"\nhost:" not in received[: end.start()].lower():
            received = received.replace(b"\n", b"\nHost: gate\r\n", 1)
        self._protocol.receive_data(received)
        request = self._next_event()
        if not isinstance(request, h11.Request):
            return False
        self.method, self.path = request.method.decode(), request.target.decode()
        for name, value in request.headers.raw_items():
            self.headers[name.decode()] = value.decode("latin-1")
        is_chunked = "Transfer-Encoding" in self.headers
        if is_chunked and "Content-Length" in self.headers:
            raise RefusedError(400, "Send one Content-Length, or a chunked body.")
        self._length = None
        if not is_chunked:
            self._length = int(self.headers.get("Content-Length", "0").split(",")[0])
        if self._length == 0:
            self._next_event()
        return True

    def _next_event(self) -> object:
        try:
            event = self._protocol.next_event()
            while event is h11.NEED_DATA:
                self._protocol.receive_data(self._connection.recv(BLOCK_BYTES))
                event = self._protocol.next_event()
        except h11.RemoteProtocolError as error:
            raise RefusedError(400, f"The request is malformed: {str(error)[:200]}.") from None
        return event

    def _send(self, *events: h11.Event) -> None:
        with self._sending:
            encoded = [self._protocol.send(event) or b"" for event in events]
            self._connection.sendall(b"".join(encoded))

    def _head(self, status: int, headers: Headers) -> h11.Response:
        fields = [(name, " ".join(value.split()).encode("latin-1")) for name, value in headers]
        if self.has_unread_body:
            fields.append(("Connection", b"close"))
        reason = http.client.responses.get(status, "Unknown")
        return h11.Response(
            status_code=status, reason=reason, headers=[(n.encode(), v) for n, v in fields]
        )

    def _fail(self, status: int, message: str) -> None:
        if self.is_unanswered:
            self.reply_json(status, {"error": message})

    def _linger(self) -> None:
        """Most clients send a whole body before they read, and a reset would lose our reply."""
        deadline = time.monotonic() + _LINGER_SEC
        self._connection.shutdown(socket.SHUT_WR)
        self._connection.settimeout(_LINGER_SEC)
        while self._connection.recv(BLOCK_BYTES) and time.monotonic() < deadline:
            pass
