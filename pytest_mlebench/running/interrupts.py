"""Ctrl-C and SIGTERM, for as long as a front end runs attempts."""

import contextlib
import signal
from collections.abc import Callable, Iterator

from pytest_mlebench.running.session import Session
from pytest_mlebench.support.signals import handled_by
from pytest_mlebench.support.text import Say, counted
from pytest_mlebench.support.units import format_duration

# With less of the agents' work than this under way, the first Ctrl-C ends it.
WORTH_KEEPING_SEC = 60


@contextlib.contextmanager
def interruptible(
    session: Session, say: Say, on_drain: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Either signal raises KeyboardInterrupt, but for a first Ctrl-C that would lose much work.

    That one calls `on_drain`, and the run starts nothing new.
    """

    def on_ctrl_c(*_: object) -> None:
        work = session.work_under_way()
        if session.is_draining or work.seconds < WORTH_KEEPING_SEC:
            raise KeyboardInterrupt
        session.drain()
        on_drain()
        say(
            f"starting nothing new, and waiting for {counted(work.attempts, 'attempt')} with "
            f"{format_duration(work.seconds)} of work done. Press Ctrl-C again to end them."
        )

    # Setting both also serves a job that a script put in the background, with SIGINT ignored.
    with handled_by({signal.SIGINT: on_ctrl_c, signal.SIGTERM: signal.default_int_handler}):
        yield


def uninterruptible() -> contextlib.AbstractContextManager[None]:
    """For a clean-up that a further signal must not cut short."""
    return handled_by({signal.SIGINT: signal.SIG_IGN, signal.SIGTERM: signal.SIG_IGN})
