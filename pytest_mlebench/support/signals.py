"""Signal handlers that hold for one block, and waits that let them run."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

# A signal that comes just as the main thread begins to wait on a lock does not wake it, and Python
# runs the handler only when the wait ends. So a long wait is made of waits of this length.
WAKE_SEC = 0.5


@contextlib.contextmanager
def handled_by(
    handlers: Mapping[signal.Signals, Callable[..., object] | int | None],
) -> Iterator[None]:
    """Set these handlers, and afterwards put back the earlier ones. Only the main thread can."""
    with contextlib.ExitStack() as held:
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                held.callback(signal.signal, number, signal.signal(number, handler))
        yield


def result_of(future: Future[T]) -> T:
    """`future.result()`, for a main thread that must not miss a Ctrl-C."""
    while not future.done():
        with contextlib.suppress(TimeoutError):
            future.exception(WAKE_SEC)
    return future.result()
