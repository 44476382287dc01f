import sys
from contextlib import nullcontext
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from turnstream.cli import output
from turnstream.errors import TurnstreamError

if TYPE_CHECKING:
    from turnstream.books.statements import Statement

_KEYS = "label.NAME, model, provider, session or status"


def command(
    month: Annotated[str, typer.Argument(metavar="MONTH", help="Such as 2026-12.")],
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY,...", help=f"Group by {_KEYS}. By default as closed, or label.customer."),
    ] = None,
    zone: Annotated[str | None, typer.Option(metavar="NAME", help="By default as closed, or UTC.")] = None,
    close: Annotated[bool, typer.Option("--close", help="Freeze it for good.")] = False,
    format: Annotated[
        Literal["table", "jsonl", "json", "csv"] | None,
        typer.Option(help="By default a table on a terminal, and JSON Lines in a pipe."),
    ] = None,
    destination: Annotated[
        Path | None, typer.Option("--output", metavar="FILE", help="Write here, and not to standard output.")
    ] = None,
) -> None:
    """Show a month's statement from the archive, or close the month. Exits 1 if the archive is behind."""
    if format == "table" and destination:
        raise TurnstreamError("--output: expected a --format of csv, jsonl or json")

    import msgspec

    from turnstream import log_format
    from turnstream.books import statements
    from turnstream.settings import Settings

    log_format.configure("error")
    asked = Settings.load(), month, by or [], zone
    found = statements.close(*asked) if close else statements.statement(*asked, waits=True)
    if format == "table" or (format is None and destination is None and sys.stdout.isatty()):
        _print_table(found)
    else:
        chosen = format or (destination and destination.suffix[1:].lower())
        with destination.open("wb") if destination else nullcontext(sys.stdout.buffer) as file:
            if chosen == "csv":
                statements.write_csv(file, found)
            elif chosen == "json":
                file.write(msgspec.json.encode(found) + b"\n")
            else:
                file.write(msgspec.json.Encoder().encode_lines(found.rows))
    if found.warning:
        output.complain(f"turnstream: {found.warning}")
        raise typer.Exit(1)


def _print_table(statement: "Statement") -> None:
    from turnstream.books.statements import signed_dollars
    from turnstream.reports import words

    columns: dict[str, Any] = {
        key: lambda row, key=key: words.value_name(row[key], key) for key in statement.by
    }
    columns |= {
        "period": itemgetter("period"),
        "turns": itemgetter("turns"),
        "calls": itemgetter("calls"),
        "input": itemgetter("input_tokens_at_least"),
        "output": itemgetter("output_tokens_at_least"),
        "cost": lambda row: signed_dollars(row["cost_at_least_nano_usd"]),
        "period is": lambda row: "exact" if row["is_exact"] else "a lower bound",
    }
    state = f"closed on {statement.closed_at:%Y-%m-%d}" if statement.closed_at else "not closed"
    output.print_table(statement.rows, columns, f"{statement.month} in {statement.zone}, {state}")
