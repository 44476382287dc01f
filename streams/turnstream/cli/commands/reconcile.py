import sys
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from turnstream.cli import output
from turnstream.errors import TurnstreamError
from turnstream.model.money import dollars

if TYPE_CHECKING:
    from turnstream.reconcile.verdicts import ReconciledRow


def command(
    paths: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Reports of OpenAI, Anthropic or OpenRouter.")
    ],
    where: Annotated[
        list[str] | None, typer.Option(metavar="KEY:VALUE", help="Only these of our turns. May be repeated.")
    ] = None,
    tolerance: Annotated[
        str, typer.Option(metavar="PERCENT", help="The difference that still agrees.")
    ] = "1%",
    date_order: Annotated[
        Literal["dmy", "mdy"] | None,
        typer.Option(help="For dates such as 2/1/2026, which a spreadsheet wrote."),
    ] = None,
) -> None:
    """Compare a provider's own report with our sums, by UTC day and model. Exits 1 if a row differs."""
    from turnstream import log_format
    from turnstream.model.times import to_datetime
    from turnstream.pricing.loading import load_prices
    from turnstream.reconcile.comparing import compare
    from turnstream.reconcile.theirs import read_days
    from turnstream.reconcile.verdicts import DIFFERENCES
    from turnstream.reports import reporting
    from turnstream.reports.query import Query
    from turnstream.settings import Settings

    share, settings = _share(tolerance), Settings.load()
    Query.parse(where=where or [])
    days, prices = read_days(paths, date_order), load_prices(settings.prices_file)
    warnings: dict[str, None] = {}
    unserved: dict[object, int] = {}

    def our_rows(since: int, until: int) -> list[dict[str, Any]]:
        period = {"since": f"{to_datetime(since):%FT%TZ}", "until": f"{to_datetime(until):%FT%TZ}"}
        question = {"by": ["day", "provider", "model"], "where": where or [], **period}
        with output.progress("summaries read") as advance:
            report = reporting.of_the_topic(settings, question, advance)
        warnings.update(dict.fromkeys([*report.warnings, *report.hints]))
        rows = [row for batch in report.batches for row in batch]
        for row in rows:
            if row["provider"] is None:
                unserved.setdefault((row["day"], row["model"]), row["calls"])
        return rows

    log_format.configure("error")
    rows = compare(days, our_rows, prices, share)
    output.show([rows], _columns())
    _conclude(rows, sum(unserved.values()))
    for warning in warnings:
        output.complain(f"turnstream: {warning}")
    raise typer.Exit(1 if warnings or any(row.verdict in DIFFERENCES for row in rows) else 0)


def _share(percent: str) -> Fraction:
    try:
        if 0 <= (number := float(percent.removesuffix("%"))) <= 100:
            return Fraction(str(number)) / 100
    except ValueError:
        pass
    raise TurnstreamError("--tolerance: expected a percentage from 0 to 100, such as 0.5%")


def _columns() -> output.Columns:
    from turnstream.reports import words

    def their_cost(row: "ReconciledRow") -> str | None:
        return None if (cost := row.theirs["cost_nano_usd"]) is None else dollars(cost)

    return {
        "day": lambda row: row.day,
        "provider": lambda row: row.provider,
        "model": lambda row: "(all)" if row.model == "*" else row.model,
        "their input": lambda row: row.theirs["input_tokens"],
        "our input": lambda row: words.tokens(row.ours, "input"),
        "their output": lambda row: row.theirs["output_tokens"],
        "our output": lambda row: words.tokens(row.ours, "output"),
        "their cost": their_cost,
        "our cost": lambda row: words.cost(row.ours),
        "verdict": lambda row: row.verdict or "(part of a day)",
    }


def _conclude(rows: Sequence["ReconciledRow"], unserved_calls: int) -> None:
    verdicts = Counter(row.verdict or "not judged, for a part of a day" for row in rows)
    output.complain(
        "Rows: " + (", ".join(f"{count:,} {name}" for name, count in verdicts.most_common()) or "none")
    )
    if unserved_calls:
        output.complain(f"Calls of ours that name no provider, and are in no row: {unserved_calls:,}.")
    if suggested := [row.suggested_prices for row in rows if row.suggested_prices]:
        output.complain("Add this to the end of the prices file, then run `turnstream reprice --apply`.")
        output.complain("If that file has changed since the last reprice, reprice first and compare again.")
        print(file=sys.stderr)
        for line in "\n".join(suggested).splitlines():
            output.complain(line)
