"""Terminal output. All text passes through here as text, never as control characters.

Not drawn with rich, whose import alone would take a fifth of the time that `status` is allowed.
"""

import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import NamedTuple

from .._text import plain

BAR_WIDTH = 30
_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34, "magenta": 35, "cyan": 36}
STATE_STYLES = {
    **dict.fromkeys(("complete", "captured"), "green"),
    **dict.fromkeys(("pending", "running", "collecting"), "cyan"),
    **dict.fromkeys(("partial", "empty"), "yellow"),
    **dict.fromkeys(("missing", "lost", "rejected"), "red"),
    "skipped": "dim",
}

Table = tuple[str, list[str], list[list[object]]]  # Its title, headers and rows.


class Text(NamedTuple):
    words: str
    style: str


def text(words: object, style: str = "") -> Text:
    return words if isinstance(words, Text) else Text(plain(str(words)), style)


def line(*parts: object, style: str = "") -> None:
    """Left for the terminal to wrap, so that a path or a command can be copied whole."""
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    shown = ""
    for words, own in (text(part, style) for part in parts):
        codes = ";".join(str(_CODES[name]) for name in own.split())
        shown += f"\x1b[{codes}m{words}\x1b[0m" if coloured and codes and words.strip() else words
    print(shown.rstrip())


def _grid(rows: list[list[Text]], right: Sequence[bool], gap: str) -> None:
    """Where the rows are too wide, the widest column wraps."""
    widths = [max(len(cell.words) for cell in column) for column in zip(*rows, strict=True)]
    if not widths:
        return
    room = min(shutil.get_terminal_size((120, 0)).columns, 120) - len(gap) * (len(widths) - 1)
    widest = widths.index(max(widths))
    widths[widest] = min(widths[widest], max(24, room - sum(widths) + widths[widest]))
    for row in rows:
        cells = [
            textwrap.wrap(cell.words, max(1, width), break_on_hyphens=False, break_long_words=False) or [""]
            for cell, width in zip(row, widths, strict=True)
        ]
        for pieces in zip_longest(*cells, fillvalue=""):
            parts: list[object] = []
            for piece, cell, width, flush_right in zip(pieces, row, widths, right, strict=True):
                padding = " " * (width - len(piece))
                parts += [padding * flush_right, Text(piece, cell.style), padding * (not flush_right), gap]
            line(*parts)


def hanging(rows: Iterable[tuple[object, object]]) -> None:
    _grid([[text(label, "dim"), text(body)] for label, body in rows], (False, False), "  ")


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A header that ends in > is aligned right."""
    cells = [[text(header.rstrip(">"), "dim") for header in headers], *([text(cell) for cell in row] for row in rows)]
    _grid(cells, [header.endswith(">") for header in headers], "  ")


def titled_tables(tables: Iterable[tuple[str, Sequence[str], Iterable[Sequence[object]]]]) -> None:
    for title, headers, rows in tables:
        line()
        line(title, style="bold")
        table(headers, rows)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None] | None]:
    """Gives a function that draws a share on stderr, or None where that is no terminal."""

    def draw(share: float) -> None:
        done = round(share * BAR_WIDTH)
        print(f"\r{title} {'█' * done}{'·' * (BAR_WIDTH - done)} {share:.0%}", end="", file=sys.stderr, flush=True)

    if not sys.stderr.isatty():
        yield None
        return
    try:
        yield draw
    finally:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
