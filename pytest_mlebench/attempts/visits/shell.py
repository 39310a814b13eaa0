"""A person's shell in a running attempt, joined to this process's input and output.

The shell has a terminal of its own inside the container. The user's never goes in, so nothing
there can type into it or hold it after the shell has ended.
"""

import contextlib
import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Iterator
from pathlib import Path

from pytest_mlebench.attempts.state import AttemptState
from pytest_mlebench.attempts.visits.commands import ClosedError, Visit
from pytest_mlebench.records.folder import RunFolder
from pytest_mlebench.runtimes.inside.init import Command
from pytest_mlebench.support.errors import MleBenchError, unknown
from pytest_mlebench.support.signals import handled_by
from pytest_mlebench.support.text import Say

_BLOCK_BYTES = 1 << 16


def running_attempt(run_dir: Path, name: str) -> AttemptState:
    """Find the attempt that an item's or a competition's name means, perhaps after `ARM:`."""
    name = name.partition("[")[2].removesuffix("]") or name  # as pytest prints an item
    runs = {f"{file.parent.name}:": RunFolder(file.parent) for file in run_dir.glob("*/run.json")}
    if RunFolder(run_dir).record_file.exists() or not runs:
        runs = {"": RunFolder(run_dir)} | runs
    items, matches = {}, []
    for prefix, folder in runs.items():
        for planned in folder.read_record().plan:
            items[prefix + planned.name] = AttemptState(folder.attempt(planned))
            if name.removeprefix(prefix) in (planned.name, planned.competition_id):
                matches.append(prefix + planned.name)
    running = [
        item for item, state in items.items() if state.command_socket.exists() and _runs(state)
    ]
    hint = f"Running now: {', '.join(running[:12]) or 'none'}."
    if not matches:
        raise unknown("attempt", name, items, hint=hint)
    if name in running:
        return items[name]
    found = [item for item in matches if item in running]
    if not found:
        raise MleBenchError(f"{name} is not running. {hint}")
    if len(found) > 1:
        raise MleBenchError(f"{name} names several attempts. {hint}")
    return items[found[0]]


def _runs(state: AttemptState) -> bool:
    heartbeat = state.folder.live_heartbeat()
    return heartbeat is not None and heartbeat.phase == "running"


def open_shell(state: AttemptState, say: Say) -> int:
    """Returns the shell's exit code."""
    command = Command([], _terminal_kind())
    try:
        visit = Visit(state.command_socket, command, is_person=True)
    except ClosedError:
        raise MleBenchError(
            "the attempt has ended, or runs on another host. Open the shell on that host, as with "
            "`srun --overlap --jobid=JOB --pty`."
        ) from None
    with visit:
        with contextlib.ExitStack() as terminal:
            if command.terminal:
                terminal.enter_context(_as_terminal(visit.output.fileno()))
            typing = (os.dup(visit.input.fileno()),)
            visit.input.close()
            threading.Thread(target=_copy_input, args=typing, daemon=True).start()
            _copy_output(visit)
        exit_code = visit.exit_code()
    if exit_code == 128 + signal.SIGKILL:
        say("\nThe shell was killed, as it is when its attempt ends.")
    return exit_code


def _terminal_kind() -> str | None:
    if not os.isatty(0):
        return None
    if os.environ.get("TERM", "") in ("", "dumb"):
        return "dumb"
    # An image may not describe the user's own terminal, and nearly all understand this one.
    return "xterm-256color"


@contextlib.contextmanager
def _as_terminal(master: int) -> Iterator[None]:
    """Every key goes through, Ctrl-C and Ctrl-Z too, and so does the window's size."""

    def resize(*_: object) -> None:
        with contextlib.suppress(termios.error):
            termios.tcsetwinsize(master, termios.tcgetwinsize(0))

    resize()
    before = termios.tcgetattr(0)
    try:
        with handled_by({signal.SIGWINCH: resize, signal.SIGTERM: signal.default_int_handler}):
            tty.setraw(0, termios.TCSADRAIN)
            yield
    finally:
        with contextlib.suppress(termios.error):  # The window was closed.
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def _copy_input(descriptor: int) -> None:
    with contextlib.suppress(OSError), open(descriptor, "wb") as shell:
        for block in iter(lambda: os.read(0, _BLOCK_BYTES), b""):
            shell.write(block)
            shell.flush()


def _copy_output(visit: Visit) -> None:
    """Until the shell has ended and its last words are out. A job that it left may talk on."""
    last_reads = 32
    with open(1, "wb", closefd=False) as screen:
        end, output = visit.fileno(), visit.output.fileno()
        while last_reads:
            ready = select.select([end, output], [], [])[0]
            if output not in ready:
                return
            if end in ready:
                last_reads -= 1
            try:
                block = visit.output.read(_BLOCK_BYTES)
            except OSError:  # This is how a terminal ends.
                return
            if not block:
                return
            screen.write(block)
            screen.flush()
