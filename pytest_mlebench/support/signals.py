"""Signal handlers that hold for one block."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Mapping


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
