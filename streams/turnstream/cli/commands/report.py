import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import typer

from turnstream.cli import files, output
from turnstream.errors import TurnstreamError

_KEYS = "a label, model, provider, session, status, hour, day, week or month"
_TIMES = "A date, a time, an age such as 7d, or yesterday."
_PERIODS = "A month, a date, today, yesterday, this week, last week, this month or last month."
_FORMATS = ("table", "jsonl", "json", "csv", "parquet")
_SUFFIXES = {f".{name}": name for name in _FORMATS[1:]} | {".ndjson": "jsonl", "": "jsonl"}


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
    period: Annotated[str | None, typer.Option(metavar="NAME", help=_PERIODS)] = None,
    zone: Annotated[str, typer.Option(metavar="NAME", help="For days, such as Europe/Paris.")] = "UTC",
    show: Annotated[
        Literal["sums", "changes", "turn-costs", "cache"],
        typer.Option(
            case_sensitive=False,
            help="Sums, the change from the period before, a turn's median and p95, or the cache's savings.",
        ),
    ] = "sums",
    format: Annotated[
        str | None,
        typer.Option(
            metavar="|".join(_FORMATS), help="By default a table on a terminal, and JSON Lines in a pipe."
        ),
    ] = None,
    destination: Annotated[
        Path | None, typer.Option("--output", metavar="FILE", help="Write here, and not to standard output.")
    ] = None,
    sources: files.Formats = None,
    labels: files.Labels = None,
    provider: files.Provider = None,
) -> None:
    """Sum cost and tokens, from the topic or from files. Exits 1 if some turns may be missing."""
    from turnstream.cli import report_tables
    from turnstream.cli.summarizing import summaries
    from turnstream.reports import exports, reporting
    from turnstream.settings import Settings

    format = _format(format, destination)
    if show != "sums" and format in ("csv", "parquet"):
        raise TurnstreamError(f"--show {show}: expected a --format of table or json")
    question: dict[str, Any] = {
        "by": by or [],
        "where": where or [],
        "total": format == "table",
        "show": show,
    }
    question |= {"since": since, "until": until, "period": period, "zone": zone}
    query, problems = reporting.parse_question(question), files.Problems()
    if paths or sources:
        given = files.parse_labels(labels)
        read = summaries(paths or [], sources or [], problems, labels=given, provider=provider)
        report = reporting.of_summaries(read, question, lambda: not problems.has_unread)
    elif labels or provider:
        raise TurnstreamError("--label and --provider are for files; name some, or - for standard input")
    else:
        from turnstream import log_format  # slow to import, and files need none

        log_format.configure("error")
        with output.progress("summaries read") as advance:
            report = reporting.of_the_topic(Settings.load(), question, advance)
    if format != "table":
        with destination.open("wb") if destination else nullcontext(sys.stdout.buffer) as file:
            if report.answer:
                file.write(msgspec.json.encode(report.answer) + b"\n")
            else:
                exports.WRITERS[format](file, query.by, report.batches)
    elif report.answer:
        report_tables.print_answer(show, report.answer, query.zone)
    else:
        report_tables.print_sums(query.by, report)
    for note in (*report.hints, *report.warnings):
        output.complain(f"turnstream: {note}")
    problems.exit_if_any()
    raise typer.Exit(1 if report.warnings else 0)


def _format(given: str | None, destination: Path | None) -> str:
    is_terminal = destination is None and sys.stdout.isatty()
    default = (
        _SUFFIXES.get(destination.suffix.lower()) if destination else "table" if is_terminal else "jsonl"
    )
    format = given.strip().lower() if given else default
    if format is None:
        raise TurnstreamError(
            "--output: expected a name that ends in .csv, .parquet, .jsonl or .json, or a --format. "
            "A spreadsheet opens .csv"
        )
    if format not in _FORMATS:
        raise typer.BadParameter(f"expected one of {', '.join(_FORMATS)}", param_hint="--format")
    if format == "parquet" and is_terminal:
        raise TurnstreamError("Parquet is not text; add --output usage.parquet")
    if format == "table" and destination:
        raise TurnstreamError("--output: expected a --format of csv, parquet, jsonl or json")
    return format
