"""Results as a table on a terminal and as JSON Lines in a pipe. Users' text stays text in both."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

import msgspec

Columns = Mapping[str, Callable[[Any], object]]

_PAGE_ROWS = 500
_ANY_WIDTH = 10_000
_UNKNOWN = "?"
_FIGURE = re.compile(r"[?≥<>$+\u2212 ]*\d{1,3}(,\d{3}){0,6}(\.\d{1,9})?[%*]?")


def plain(text: object) -> str:
    """With control characters spelled out, so that it cannot steer a terminal or forge a line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def complain(line: str) -> None:
    print(plain(line), file=sys.stderr)


def show(batches: Iterable[Sequence[Any]], columns: Columns, *, live: bool = False) -> None:
    """Prints rows as their batches come. Without `live`, a terminal gets them in pages."""
    if not sys.stdout.isatty():
        encoder = msgspec.json.Encoder()
        for batch in batches:
            sys.stdout.buffer.write(encoder.encode_lines(batch))
            sys.stdout.buffer.flush()
        return
    rows = chain.from_iterable(batches)
    for page in batches if live else iter(lambda: list(islice(rows, _PAGE_ROWS)), []):
        print_table(page, columns)


def print_table(rows: Sequence[Any], columns: Columns, title: str | None = None, total: Any = None) -> None:
    """A cell that is None shows as "?": unknown, which is not the same as 0 or nothing."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [[read(row) for read in columns.values()] for row in ([*rows, total] if total else rows)]
    table = Table(
        title=title and Text(plain(title)),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=(0, 1, 0, 0),
        pad_edge=False,
    )
    for index, heading in enumerate(columns):
        numeric = any(_is_figure(row[index]) for row in cells)
        table.add_column(heading, justify="right" if numeric else "left", overflow="fold", no_wrap=numeric)
    for number, row in enumerate(cells):
        table.add_row(*(Text(_cell(value)) for value in row), style="bold" if number == len(rows) else None)
    # A job id is copied into `explain`. That works if the terminal wraps a row, but not if we fold a cell.
    console = Console(width=_ANY_WIDTH if "job" in columns else None if sys.stdout.isatty() else 120)
    with console.capture() as drawn:
        console.print(table)
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()), flush=True)


@contextmanager
def progress(
    what: str, *, beside_results: bool = False, total: int | None = None
) -> Iterator[Callable[[int], None]]:
    """A running count on standard error, when that is a terminal and no table is being drawn beside it."""
    if not sys.stderr.isatty() or (beside_results and sys.stdout.isatty()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TimeRemainingColumn

    columns = SpinnerColumn(), "{task.completed:,} {task.description}"
    with_total = () if total is None else (BarColumn(), TimeRemainingColumn())
    with Progress(
        *columns, *with_total, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(what, total=total)
        yield lambda count: bar.advance(task, count)


def _is_figure(value: object) -> bool:
    return isinstance(value, int | float) or (isinstance(value, str) and bool(_FIGURE.fullmatch(value)))


def _cell(value: object) -> str:
    if value is None:
        return _UNKNOWN
    if isinstance(value, float):
        return f"{value:,.1f}"
    return f"{value:,}" if type(value) is int else plain(value)
