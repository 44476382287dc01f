from operator import attrgetter
from typing import TYPE_CHECKING, Annotated

import typer

from turnstream.cli import output
from turnstream.model.money import dollars

if TYPE_CHECKING:
    from turnstream.repricing.changes import Repricer

_COLUMNS: output.Columns = {
    "provider": lambda one: one.provider or "(none)",
    "model": lambda one: one.model or "(none)",
    "turns": attrgetter("turns"),
    "calls": attrgetter("calls"),
    "old cost": lambda one: dollars(one.old_cost_at_least_nano_usd, at_least=bool(one.old_unknown_lines)),
    "new cost": lambda one: dollars(one.new_cost_at_least_nano_usd, at_least=bool(one.new_unknown_lines)),
    "lines kept": attrgetter("kept_lines"),
}


def command(
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only calls from this UTC time on.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Up to, but not including.")] = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="KEY:VALUE", help="As for report. May be repeated.")
    ] = None,
    apply: Annotated[
        bool, typer.Option("--apply", help="Write the changes. Without it, only show them.")
    ] = False,
    force: Annotated[
        bool,
        typer.Option("--force", help="Also replace an own price by a list price, or an exact cost by null."),
    ] = False,
) -> None:
    """Price closed turns again, with today's price table and prices file."""
    from turnstream.reports.query import Query

    query = Query.parse(where=where or [], since=since, until=until)

    from turnstream import log_format
    from turnstream.pricing.loading import load_prices
    from turnstream.repricing.changes import Repricer
    from turnstream.repricing.history import PublishedTurns
    from turnstream.repricing.run import reprice
    from turnstream.settings import Settings

    log_format.configure("error")
    settings = Settings.load()
    prices = load_prices(settings.prices_file)
    repricer, history = Repricer(prices, force), PublishedTurns(settings, query)
    with output.progress("records read", total=history.size()) as advance:
        reprice(settings, history, repricer, advance, apply=apply)
    if changes := repricer.by_model:
        output.show([changes], _COLUMNS)
    _conclude(repricer, prices.name, apply)
    if history.has_lost_turns():
        output.complain(
            f"Older turns have expired from {settings.turn_usage_topic}. They are not counted here, "
            "and keep their costs in the archive."
        )
    if history.unreadable:
        output.complain(
            f"turnstream: records that could not be read, and were passed over: {history.unreadable:,}"
        )
        raise typer.Exit(1)


def _conclude(repricer: "Repricer", price_table: str, is_applied: bool) -> None:
    verb = "changed" if is_applied else "would change"
    output.complain(f"By {price_table}, {repricer.changed_turns:,} of {repricer.turns:,} turns {verb}.")
    if repricer.unrepriceable_turns:
        output.complain(
            f"Turns that cannot be repriced, wholly or in part: {repricer.unrepriceable_turns:,}. "
            "They are from version 0.1 or 0.2, have too many lines, or have only a provider's total."
        )
    if kept := sum(one.kept_lines for one in repricer.by_model):
        output.complain(
            f"Lines that keep an own price or an exact cost which these prices lack: {kept:,}. "
            "Check TURNSTREAM_PRICES_FILE, or add --force."
        )
    if repricer.changed_turns and not is_applied:
        output.complain("Nothing was written. Add --apply to write it.")
