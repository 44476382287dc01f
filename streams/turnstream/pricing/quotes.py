"""What a model would be charged at, rate by rate, and where each rate comes from."""

from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from fractions import Fraction

from msgspec import Struct

from turnstream.model.times import to_datetime
from turnstream.pricing.offers import PLACE_KEYS, STANDARD, UNKNOWN, Context, changes_after
from turnstream.pricing.prices import Prices
from turnstream.pricing.sources import Resolved, Sources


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
    is_exact: bool
    """If not, it is the least that a call pays."""


def quotes(prices: Prices, model: str, provider: str | None, region: str | None, at: int) -> Iterator[Quote]:
    """Without a provider, of each one that has the model."""
    for name in [provider] if provider else dict.fromkeys([*prices.own.prices, *prices.table.providers]):
        if found := prices.sources(name, model, None, {"region": region} if region else None):
            sources, place = found
            for named in sorted({STANDARD, *(offer.context for offer in sources.offers)}, key=sorted):
                names_place = any(key in PLACE_KEYS for key, _ in named)
                yield from _in_context(prices, name, sources, named if names_place else named | place, at)


def _in_context(
    prices: Prices, provider: str, sources: Sources, context: Context, at: int
) -> Iterator[Quote]:
    resolved = sources.resolve(context, at)
    later = changes_after(sources.schedules, at)
    until = to_datetime(
        next((time for time in later if sources.resolve(context, time)[:2] != resolved[:2]), None)
    )
    when = {key: value for key, value in sorted(context) if value != UNKNOWN}
    source, is_exact = _source(prices, sources, resolved), not resolved.missing
    for unit, rate in resolved.rates.items():
        for above, usd in [(None, rate.base), *rate.tiers]:
            amount = _decimal(usd), prices.units[unit].per
            yield Quote(provider, sources.priced_as, when, unit, *amount, above, until, source, is_exact)


def _source(prices: Prices, sources: Sources, resolved: Resolved) -> str:
    if resolved.own:
        source = prices.own.describe(resolved.own)
    else:
        is_corrected = sources.listing and sources.listing.is_corrected
        source = "Turnstream's corrections" if is_corrected else prices.table.name
        if discount := _decimal(100 - 100 * sources.share_paid):
            source += f", less {discount}%"
    for one in resolved.adjustments:
        by = prices.own.describe(one) if one in sources.own_adjustments else "Turnstream's corrections"
        source += f", adjusted by {by}"
    return source


def _decimal(number: Fraction) -> Decimal:
    return Decimal(number.numerator) / number.denominator
