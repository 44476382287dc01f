"""Finds each call's tariff: in the user's own prices first, then in the price table."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Protocol

from turnstream.model.events import Observation
from turnstream.pricing.offers import STANDARD, Context, Listing, Offer, context_of
from turnstream.pricing.tariff import NO_PROVIDER, RatedTariff, Sources, Tariff
from turnstream.pricing.units import Units

# Names come from producers, so there is no end to them. A full cache starts again.
_CACHED_NAMES = 4096
_CACHED_TARIFFS = 1024
_DATE_AT_END = re.compile(r"[-@]20\d\d-?\d\d-?\d\d\Z")


class Table(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def units(self) -> Units: ...

    @property
    def providers(self) -> Sequence[str]: ...

    def find(self, provider: str, model: str) -> Listing | None:
        """Both in lower case."""


class ModelPattern:
    """A model's name as the user wrote it. `*` stands for any text, and case does not matter."""

    def __init__(self, text: str) -> None:
        self.text = text
        first, *others = map(re.escape, text.lower().split("*"))
        # Atomic groups, so that no name makes it backtrack.
        middle = "".join(f"(?>.*?{piece})" for piece in others[:-1])
        self.matches = re.compile(first + middle + (f".*{others[-1]}" if others else ""), re.DOTALL).fullmatch


@dataclass(frozen=True, eq=False)
class OwnPrice:
    model: ModelPattern
    offer: Offer


@dataclass(frozen=True)
class OwnPrices:
    """What the user's file says. `prices` and `shares_paid` are by provider."""

    prices: Mapping[str, Sequence[OwnPrice]] = field(default_factory=dict)
    shares_paid: Mapping[str, Fraction] = field(default_factory=dict)
    assumed_providers: Sequence[tuple[ModelPattern, str]] = ()
    units: Units = field(default_factory=dict)
    describe: Callable[[Offer], str] = repr
    """Where the file states an offer."""


class Prices:
    """For one thread. `load_table` runs at the first call that has a provider; `today` is in milliseconds."""

    def __init__(self, name: str, load_table: Callable[[], Table], own: OwnPrices, today: int) -> None:
        self.name = name
        self.own = own
        self.today = today
        self.tariffs: dict[tuple[object, ...], Tariff] = {}
        """By provider, model and service tier. Look here first for a call without a `price_context`."""
        self._load_table = load_table
        self._rated = lru_cache(_CACHED_TARIFFS)(self._rate)
        self._context_of_tier = lru_cache(64)(lambda tier: context_of(tier, None))

    @cached_property
    def table(self) -> Table:
        return self._load_table()

    @cached_property
    def units(self) -> Units:
        return {**self.table.units, **self.own.units}

    def tariff(self, call: Observation) -> Tariff:
        key: tuple[object, ...] = call.provider, call.model, call.service_tier
        if call.price_context:
            key += (frozenset(call.price_context.items()),)
        tariff = self.tariffs.get(key)
        if tariff is None:
            if len(self.tariffs) >= _CACHED_NAMES:
                self.tariffs.clear()
            tariff = self.tariffs[key] = self._find(call)
        return tariff

    def assumed_provider(self, model: str) -> str | None:
        for pattern, provider in self.own.assumed_providers:
            if pattern.matches(model.lower()):
                return provider
        return None

    def sources(self, provider: str, model: str) -> Sources | None:
        own, listing = self._matches(provider.lower(), model.lower())
        return self._sources(provider.lower(), own, listing) if own or listing else None

    def _find(self, call: Observation) -> Tariff:
        provider = call.provider or (call.model and self.assumed_provider(call.model))
        if not provider:
            return NO_PROVIDER
        own, listing = self._matches(provider.lower(), call.model.lower()) if call.model else ((), None)
        if not own and listing is None:
            return Tariff(provider)
        if call.price_context:
            context = context_of(call.service_tier, call.price_context)
        else:
            context = self._context_of_tier(call.service_tier)
        return self._rated(provider, own, listing, context)

    def _matches(self, provider: str, model: str) -> tuple[tuple[OwnPrice, ...], Listing | None]:
        listing = self.table.find(provider, model)
        prices = self.own.prices.get(provider)
        if not prices:
            return (), listing
        own = [one for one in prices if one.model.matches(model)]
        for name in self._other_names(provider, model, listing):
            own += [one for one in prices if one.model.text.lower() == name and one not in own]
        own.sort(key=lambda one: "*" in one.model.text)
        return tuple(own), listing

    def _other_names(self, provider: str, model: str, listing: Listing | None) -> Iterator[str]:
        """What a user may call it: its name without a date, unless that is another model, and the table's."""
        if (undated := _DATE_AT_END.sub("", model)) != model:
            other = self.table.find(provider, undated)
            if other is None or listing is None or other is listing:
                yield undated
        if listing:
            yield listing.name.lower()

    def _sources(self, provider: str, own: Sequence[OwnPrice], listing: Listing | None) -> Sources:
        names = [one.model.text for one in own if one.offer.context == STANDARD or listing is None]
        priced_as = names[0] if names or listing is None else listing.name
        share_paid = self.own.shares_paid.get(provider, Fraction(1))
        return Sources(priced_as, [one.offer for one in own], listing, share_paid)

    def _rate(
        self, provider: str, own: tuple[OwnPrice, ...], listing: Listing | None, context: Context
    ) -> Tariff:
        sources = self._sources(provider.lower(), own, listing)
        return RatedTariff(provider, sources, context, self.units, self.today)
