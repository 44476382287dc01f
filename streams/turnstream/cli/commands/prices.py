import sys
from datetime import UTC, datetime
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated

import typer

from turnstream.cli import output

if TYPE_CHECKING:
    from turnstream.pricing.quotes import Quote

_COLUMNS: output.Columns = {
    "when": lambda quote: " ".join(map("=".join, quote.when.items())) or "standard",
    "unit": attrgetter("unit"),
    "input above": lambda quote: "" if quote.above_input_tokens is None else quote.above_input_tokens,
    "price": lambda quote: f"{'' if quote.is_exact else '≥ '}${quote.usd:f} / {quote.per:,}",
    "until (UTC)": lambda quote: f"{quote.until:%Y-%m-%d %H:%M}" if quote.until else "",
}


def command(
    model: Annotated[str, typer.Argument(help="The model, as a reply names it.")],
    provider: Annotated[str | None, typer.Option(help="Who serves it. By default, each that does.")] = None,
    region: Annotated[str | None, typer.Option(help="Where it is served, such as eu or us-east-1.")] = None,
    at: Annotated[datetime | None, typer.Option(help="The call's time, in UTC. By default, now.")] = None,
) -> None:
    """Show what a model's calls are charged at, and where that comes from. Exits 1 if it has no price."""
    from turnstream.model.times import to_millis
    from turnstream.pricing.gaps import SETTING
    from turnstream.pricing.loading import load_prices
    from turnstream.pricing.quotes import quotes
    from turnstream.settings import Settings

    prices = load_prices(Settings.load().prices_file)
    time = to_millis(at.replace(tzinfo=UTC)) if at else prices.today
    found = list(quotes(prices, model, provider, region, time))
    if not found:
        others = sorted({quote.provider for quote in quotes(prices, model, None, None, prices.today)})
        hint = f"it has one at {', '.join(others)}" if others else f"add one to {SETTING}"
        output.complain(f"turnstream: {model} has no price{f' at {provider}' if provider else ''}; {hint}")
        raise typer.Exit(1)
    if not sys.stdout.isatty():
        output.show([found], _COLUMNS)
        return
    _print(found)
    if assumed := prices.assumed_provider(model):
        print(output.plain(f"A call that names no provider is taken to be {assumed}'s."))
    else:
        print("A call must name its provider to be priced.")


def _print(found: list["Quote"]) -> None:
    for (provider, priced_as, source), rows in groupby(found, attrgetter("provider", "priced_as", "source")):
        output.print_table(list(rows), _COLUMNS, f"{provider}: {priced_as}, from {source}")
        print()
