import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from turnstream.cli import files, output
from turnstream.errors import TurnstreamError

_KEYS = "label.NAME, model, provider, session, status, hour, day or month"
_TIMES = "A date, a time, or an age such as 7d."


def command(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Files or folders, in place of the topic."),
    ] = None,
    by: Annotated[list[str] | None, typer.Option(metavar="KEY,...", help=f"Group by {_KEYS}.")] = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="KEY:VALUE", help="Only these turns. May be repeated.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=_TIMES)] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Up to, but not including.")] = None,
    zone: Annotated[str, typer.Option(metavar="NAME", help="For days, such as Europe/Paris.")] = "UTC",
    format: Annotated[
        Literal["table", "jsonl", "json", "csv", "parquet"] | None,
        typer.Option(help="By default a table on a terminal, and JSON Lines in a pipe."),
    ] = None,
    destination: Annotated[
        Path | None, typer.Option("--output", metavar="FILE", help="Write here, and not to standard output.")
    ] = None,
    source: files.Format = "events",
    labels: files.Labels = None,
    provider: files.Provider = None,
) -> None:
    """Sum cost and tokens, from the topic or from files. Exits 1 if some turns may be missing."""
    from turnstream.reports.query import Query

    question: dict[str, Any] = {
        "by": by or [],
        "where": where or [],
        "since": since,
        "until": until,
        "zone": zone,
    }
    query, problems = Query.parse(**question), files.Problems()
    is_terminal = destination is None and sys.stdout.isatty()
    if format == "parquet" and is_terminal:
        raise TurnstreamError("Parquet is not text; add --output usage.parquet")
    if format == "table" and destination:
        raise TurnstreamError("--output: expected a --format of csv, parquet, jsonl or json")
    if not paths and (source != "events" or labels or provider):
        raise TurnstreamError(
            "--from, --label and --provider are for files; name some, or - for standard input"
        )

    from turnstream import log_format
    from turnstream.cli.summarizing import summaries
    from turnstream.reports import exports, reporting
    from turnstream.settings import Settings

    if paths:
        read = summaries(paths, source, problems, labels=files.parse_labels(labels), provider=provider)
        batches, warnings = reporting.of_summaries(read, query)
    else:
        log_format.configure("error")
        with output.progress("summaries read") as advance:
            batches, warnings = reporting.of_the_topic(Settings.load(), question, advance)
    if format == "table" or (format is None and is_terminal):
        _print_table(query.by, batches)
    elif destination:
        with destination.open("wb") as file:
            exports.WRITERS[format or _format_of(destination)](file, query.by, batches)
    else:
        exports.WRITERS[format or "jsonl"](sys.stdout.buffer, query.by, batches)
    for warning in warnings:
        output.complain(f"turnstream: {warning}")
    problems.exit_if_any()
    raise typer.Exit(1 if warnings else 0)


def _format_of(path: Path) -> str:
    return path.suffix[1:] if path.suffix in (".csv", ".parquet", ".json") else "jsonl"


def _print_table(keys: Sequence[str], batches: Iterator[list[dict[str, Any]]]) -> None:
    from turnstream.reports import words

    columns: dict[str, Any] = {key: lambda row, key=key: words.value_name(row[key], key) for key in keys}
    columns |= {
        "turns": lambda row: row["turns"],
        "unknown": lambda row: row["unknown_turns"],
        "input": lambda row: words.tokens(row, "input"),
        "cached": lambda row: words.tokens(row, "cache_read"),
        "output": lambda row: words.tokens(row, "output"),
        "cost": words.cost,
    }
    is_empty = True
    for rows in batches:
        output.print_table(rows, columns)
        is_empty = False
    if is_empty:
        output.complain("No turn matches.")
