"""The list prices of the genai-prices package. Only its data is used: its own arithmetic is too slow."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from fractions import Fraction
from functools import cache

from genai_prices import types
from genai_prices.data import providers
from genai_prices.data_units import unit_data

from turnstream.model.times import to_millis
from turnstream.pricing.names import NameIndex
from turnstream.pricing.offers import DAY, Listing, Offer, Rate, start_of
from turnstream.pricing.units import units_from

_COMPACT_DATE = re.compile(r"-(20\d{6})(?=[-:]|$)")
# Groq bills these for at least ten seconds a call, which no rate can say.
_NOT_BY_RATE = {("groq", "whisper-large-v3"), ("groq", "whisper-large-v3-turbo")}


class ListPrices:
    """A model's rates are converted when it is first found."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.units = units_from(unit_data)
        self._unit_names = {unit.rate_name: unit.name for unit in self.units.values()}
        self._providers = {provider.id: provider for provider in providers}
        self.providers = list(self._providers)
        self._index = cache(self._build_index)
        self._listing = cache(self._build_listing)

    def find(self, provider: str, model: str) -> Listing | None:
        if provider not in self._providers:
            return None
        if provider == "google":
            model = model.removeprefix("models/")  # as some of its replies name them
        index = self._index(provider)
        place = index.first_match(model)
        if place is None and "-20" in model and (dashed := _COMPACT_DATE.sub(_with_dashes, model)) != model:
            place = index.first_match(dashed)
        return None if place is None else self._listing(provider, place)

    def _models(self, provider: str) -> list[types.ModelInfo]:
        """Its own, then those of the vendors that it resells at their prices."""
        resold = self._providers[provider].fallback_model_providers or ()
        return [model for one in (provider, *resold) for model in self._providers[one].models]

    def _build_index(self, provider: str) -> NameIndex:
        return NameIndex([model.match for model in self._models(provider)])

    def _build_listing(self, provider: str, place: int) -> Listing:
        model = self._models(provider)[place]
        if (provider, model.id) in _NOT_BY_RATE or not model.prices:
            return Listing(model.id, [Offer({})])
        if isinstance(model.prices, types.ModelPrice):
            standard = [self._offer(model.prices, None, {})]
        else:
            standard = [self._offer(one.prices, one.constraint, {}) for one in model.prices]
        # A vendor's batch and priority prices say nothing of a reseller's.
        is_own = place < len(self._providers[provider].models)
        variants = model.price_variants if is_own and model.price_variants else ()
        return Listing(
            model.id, standard, [self._offer(one.prices, one.constraint, one.when) for one in variants]
        )

    def _offer(self, prices: types.ModelPrice, constraint: object, when: dict[str, str]) -> Offer:
        stated = {name: price for name, price in vars(prices).items() if price is not None}
        rates = {self._unit_names[name]: _rate(price) for name, price in stated.items()}
        context = frozenset(when.items())
        if isinstance(constraint, types.StartDateConstraint):
            return Offer(rates, context, since=start_of(constraint.start_date))
        if isinstance(constraint, types.TimeOfDateConstraint):
            return Offer(rates, context, hours=(_of_day(constraint.start_time), _of_day(constraint.end_time)))
        return Offer(rates, context)


def _with_dashes(found: re.Match[str]) -> str:
    with suppress(ValueError):
        return f"-{date.fromisoformat(found[1])}"
    return found[0]


def _rate(price: Decimal | types.TieredPrices) -> Rate:
    if isinstance(price, Decimal):
        return Rate(Fraction(price))
    return Rate(Fraction(price.base), tuple((tier.start, Fraction(tier.price)) for tier in price.tiers))


def _of_day(moment: time) -> int:
    return to_millis(datetime.combine(date(1970, 1, 1), moment, moment.tzinfo or UTC)) % DAY
