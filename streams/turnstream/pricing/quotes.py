"""What a model would be charged at, rate by rate, and where each rate comes from."""

from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from fractions import Fraction

from msgspec import Struct

from turnstream.model.times import to_datetime
from turnstream.pricing.offers import STANDARD, Context, changes_around
from turnstream.pricing.prices import Prices
from turnstream.pricing.tariff import Sources


class Quote(Struct):
    """`usd` buys `per` of the unit, in a call whose input is above `above_input_tokens`, if that is set."""

    provider: str
    priced_as: str
    when: dict[str, str]
    unit: str
    usd: Decimal
    per: int
    above_input_tokens: int | None
    until: datetime | None
    source: str


def quotes(prices: Prices, model: str, provider: str | None, at: int) -> Iterator[Quote]:
    """Without a provider, of each one that has the model."""
    for name in [provider] if provider else dict.fromkeys([*prices.own.prices, *prices.table.providers]):
        if sources := prices.sources(name, model):
            for context in sorted({STANDARD, *(offer.context for offer in sources.offers)}, key=sorted):
                yield from _in_context(prices, name, sources, context, at)


def _in_context(
    prices: Prices, provider: str, sources: Sources, context: Context, at: int
) -> Iterator[Quote]:
    rates = sources.rates(context, at)
    later = (time for time in changes_around(sources.offers, at) if time > at)
    until = to_datetime(next((time for time in later if sources.rates(context, time) != rates), None))
    if own := sources.own_offer(context, at):
        source = prices.own.describe(own)
    else:
        discount = _decimal(100 - 100 * sources.share_paid)
        source = prices.table.name + (f", less {discount}%" if discount else "")
    for unit, rate in (rates or {}).items():
        for above, usd in [(None, rate.base), *rate.tiers]:
            amount = _decimal(usd), prices.units[unit].per
            yield Quote(
                provider, sources.priced_as, dict(sorted(context)), unit, *amount, above, until, source
            )


def _decimal(number: Fraction) -> Decimal:
    return Decimal(number.numerator) / number.denominator
