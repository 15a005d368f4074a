"""Terminal output. All text passes through here as text: never markup, never control characters."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from .._text import plain

console = Console(highlight=False, markup=False, emoji=False)
if not console.is_terminal:
    console.width = max(console.width, 120)

STATE_STYLES = {
    **dict.fromkeys(("complete", "captured"), "green"),
    **dict.fromkeys(("pending", "running", "collecting"), "cyan"),
    **dict.fromkeys(("partial", "empty"), "yellow"),
    **dict.fromkeys(("missing", "lost", "rejected"), "red"),
    "skipped": "dim",
}


def text(words: object, style: str = "") -> Text:
    return words if isinstance(words, Text) else Text(plain(str(words)), style)


def line(*parts: object, style: str = "") -> None:
    """Left for the terminal to wrap, so that a path or a command can be copied whole."""
    console.print(Text.assemble(*map(text, parts), style=style), soft_wrap=True)


def hanging(rows: Iterable[tuple[object, object]]) -> None:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for label, body in rows:
        grid.add_row(text(label, "dim"), text(body))
    for row in console.render_lines(grid, pad=False):
        rendered = Text.assemble(*((segment.text, segment.style or "") for segment in row))
        rendered.rstrip()
        console.print(rendered)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A header that ends in > is aligned right."""
    grid = Table(box=None, pad_edge=False, header_style="dim")
    for header in headers:
        grid.add_column(header.rstrip(">"), justify="right" if header.endswith(">") else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(text, row))
    console.print(grid)


def titled_tables(tables: Iterable[tuple[str, Sequence[str], Iterable[Sequence[object]]]]) -> None:
    for title, headers, rows in tables:
        line()
        line(title, style="bold")
        table(headers, rows)
