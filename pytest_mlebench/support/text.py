"""Keep untrusted text as text."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from pytest_mlebench.support.files import open_regular

Say = Callable[[str], None]  # shows the user one line of progress

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Controls, direction overrides, and the code points that XML forbids.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str | bytes) -> str:
    """Text that is safe on a terminal and legal in XML; controls are spelled out."""
    if isinstance(text, bytes):
        text = text.decode("utf-8", "replace")
    text = _COLOUR.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def say_on_stderr(*, quiet: bool) -> Say:
    def say(message: str) -> None:
        if not quiet:
            print(f"mle-bench: {printable(message)}", file=sys.stderr, flush=True)

    return say


def one_line(text: str, limit: int | None = None) -> str:
    """Printable text with single spaces for all white space, cut to `limit` characters."""
    words = " ".join(printable(text[: limit and 4 * limit]).split())
    if limit is None or len(words) <= limit:
        return words
    return words[: limit - 3] + "..."


def aligned(rows: Iterable[Sequence[str]], *, labels: int | None = None) -> list[str]:
    """A line of columns for each row. Past the first `labels`, columns align to the right."""
    from tabulate import tabulate

    cells = [[one_line(cell) for cell in row] for row in rows]
    if not cells:
        return []
    sides = ["left"] * len(cells[0])
    if labels is not None:
        sides[labels:] = ["right"] * len(sides[labels:])
    return tabulate(cells, tablefmt="plain", colalign=sides, disable_numparse=True).split("\n")


def tail(path: Path, *, lines: int = 20, max_bytes: int = 4000) -> str:
    """The printable end of an untrusted log; empty if there is none."""
    try:
        with open_regular(path) as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - max_bytes))
            content = file.read(max_bytes)
    except OSError:
        return ""
    return "\n".join(printable(content).rstrip().splitlines()[-lines:])


def counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"
