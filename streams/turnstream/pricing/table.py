"""The list prices of the genai-prices package. Only its data is used: its own arithmetic is too slow."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from fractions import Fraction
from functools import cache, cached_property

from genai_prices import types
from genai_prices.data import providers
from genai_prices.data_units import unit_data

from turnstream.model.times import to_millis
from turnstream.pricing.names import ModelNames, NameIndex
from turnstream.pricing.offers import DAY, Listing, Offer, Rate, Schedule, start_of
from turnstream.pricing.units import units_from

_COMPACT_DATE = re.compile(r"-(20\d{6})(?=[-:]|$)")
# Groq bills these for at least ten seconds a call, which no rate can say.
_NOT_BY_RATE = {("groq", "whisper-large-v3"), ("groq", "whisper-large-v3-turbo")}
# The table lets a reseller fall back on several vendors' prices. Only these are known to be the same there.
_RESOLD_AT_LIST_PRICE = ("openai", "anthropic")
_COPIED = "Imported from OpenRouter pricing"


class ListPrices:
    """A model's rates are converted when it is first found."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.units = units_from(unit_data)
        self._unit_names = {unit.rate_name: unit.name for unit in self.units.values()}
        self._providers = {provider.id: provider for provider in providers}
        self.providers = list(self._providers)
        self._models = cache(self._list_models)
        self._index = cache(self._build_index)
        self._listing = cache(self._build_listing)
        self._names = cache(lambda provider, place: ModelNames(self._models(provider)[place]))

    def find(self, provider: str, model: str) -> Listing | None:
        if provider not in self._providers:
            return None
        if provider == "google":
            model = model.removeprefix("models/")  # as some of its replies name them
        index = self._index(provider)
        place = index.first_match(model)
        if place is None and "-20" in model and (dashed := _COMPACT_DATE.sub(_with_dashes, model)) != model:
            place = index.first_match(model := dashed)
        if place is None or model not in self._names(provider, place):
            return None
        return self._listing(provider, place)

    def names(self, provider: str) -> list[str]:
        return [model.id.lower() for model in self._models(provider)] if provider in self._providers else []

    @cached_property
    def thresholds(self) -> frozenset[int]:
        return frozenset(
            tier.start
            for provider in providers
            for model in provider.models
            for prices in _all_prices(model)
            for price in vars(prices).values()
            if isinstance(price, types.TieredPrices)
            for tier in price.tiers
        )

    def _list_models(self, provider: str) -> list[types.ModelInfo]:
        """Its own, then those of the vendors that it resells at their prices."""
        resold = [
            one
            for one in self._providers[provider].fallback_model_providers or ()
            if one in _RESOLD_AT_LIST_PRICE
        ]
        return [model for one in (provider, *resold) for model in self._providers[one].models]

    def _build_index(self, provider: str) -> NameIndex:
        return NameIndex([model.match for model in self._models(provider)])

    def _build_listing(self, provider: str, place: int) -> Listing:
        model = self._models(provider)[place]
        is_copied = provider != "openrouter" and (model.price_comments or "").startswith(_COPIED)
        if (provider, model.id) in _NOT_BY_RATE or is_copied or not model.prices:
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
            return Offer(rates, context, Schedule(start_of(constraint.start_date)))
        if isinstance(constraint, types.TimeOfDateConstraint):
            window = _of_day(constraint.start_time), _of_day(constraint.end_time)
            return Offer(rates, context, Schedule(hours=(window,)))
        return Offer(rates, context)


def _all_prices(model: types.ModelInfo) -> list[types.ModelPrice]:
    variants = [one.prices for one in model.price_variants or ()]
    if isinstance(model.prices, types.ModelPrice):
        return [model.prices, *variants]
    return [*(one.prices for one in model.prices), *variants]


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
