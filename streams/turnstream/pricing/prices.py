"""Prices a line: by the user's own prices first, then by what its replies state, then by the price table."""

import re
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from fractions import Fraction
from functools import cached_property, lru_cache

from turnstream.model.events import Observation
from turnstream.model.lines import Line
from turnstream.pricing import counts
from turnstream.pricing.corrections import corrected_listing, with_adjustments, with_place
from turnstream.pricing.offers import UNKNOWN, Context, Listing, context_of
from turnstream.pricing.rules import PriceRules, PriceTable, StatedPrice
from turnstream.pricing.sources import Sources
from turnstream.pricing.tariff import RatedTariff, Tariff
from turnstream.pricing.units import Units

# Names come from producers, so there is no end to them. A full cache starts again.
_CACHED_NAMES = 4096
_CACHED_TARIFFS = 1024
_DATE_AT_END = re.compile(r"[-@]20\d\d-?\d\d-?\d\d\Z")
_ASSUMED = "assumed_provider"
_TRAIT_ORDER = {
    trait: place
    for place, trait in enumerate(
        ("multi_pass", "cut_off", "contradictory", _ASSUMED, "cache_unknown", "disputed")
    )
}


class Prices:
    """For one thread. `load_table` gives the table and its corrections, when the first call needs them."""

    def __init__(
        self, name: str, load_table: Callable[[], tuple[PriceTable, PriceRules]], own: PriceRules, today: int
    ) -> None:
        self.name = name
        self.own = own
        self.today = today
        """In milliseconds."""
        self.tariffs: dict[tuple[object, ...], Tariff] = {}
        """By provider, model and service tier. Look here first for a call without a `price_context`."""
        self._load_table = load_table
        self._rated = lru_cache(_CACHED_TARIFFS)(self._rate)

    @property
    def table(self) -> PriceTable:
        return self._load_table()[0]

    @property
    def corrections(self) -> PriceRules:
        return self._load_table()[1]

    @cached_property
    def units(self) -> Units:
        return {**self.table.units, **self.own.units}

    def price(self, line: Line[int]) -> None:
        """Writes the cost into a line of calls, or its bound and what is missing."""
        tariff = self.tariffs.get((line.provider, line.model, line.service_tier))
        if tariff is None or line.price_context:
            tariff = self.tariff(line)
        tariff.price(line)

    def priced_again(self, line: Line[int]) -> Line[int]:
        """A copy of a line of calls, as a worker with these prices would have written it."""
        new = copy(line)
        if line.provider is None or _ASSUMED in line.traits:
            new.provider = self.assumed_provider(line.model) if line.model else None
            traits = {*line.traits, _ASSUMED} if new.provider else set(line.traits) - {_ASSUMED}
            new.traits = tuple(sorted(traits, key=lambda trait: _TRAIT_ORDER.get(trait, len(_TRAIT_ORDER))))
        self.price(new)
        return new

    def contradicts(self, line: Line[int]) -> bool:
        """Whether the billed units of one call contradict its counts. A sum would hide that."""
        return counts.contradicts(line, self.table.units)

    def tariff(self, call: Observation | Line[int]) -> Tariff:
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

    def sources(
        self, provider: str, model: str, tier: str | None = None, shown: Mapping[str, str] | None = None
    ) -> tuple[Sources, Context] | None:
        """Also gives the context that a call with this tier and `price_context` is priced in."""
        provider, model = provider.lower(), model.lower()
        context = with_place(self.table, provider, model, {k: v.lower() for k, v in (shown or {}).items()})
        if tier and context.get("service_tier") == UNKNOWN:
            del context["service_tier"]
        assumed = self.own.assumptions.get(provider, {})
        context |= {key: assumed[key] for key in assumed if context.get(key) == UNKNOWN}
        listing = corrected_listing(self.table, self.corrections, provider, model, context)
        if context.get("profile") != UNKNOWN:
            context.pop("profile", None)  # it has chosen the listing

        is_in_file = provider in self.own.prices or self.own.adjustments
        other_names = list(self._other_names(provider, model)) if is_in_file else []
        own = self._own_prices(provider, model, other_names)
        if not own and listing is None:
            return None
        listing, corrections = with_adjustments(self.corrections, provider, model, listing)
        adjustments = [one for one in self.own.adjustments if one.covers(provider, [model, *other_names])]
        share_paid = self.own.shares_paid.get(provider, Fraction(1))
        offers = tuple(one.offer for one in own)
        sources = Sources(
            _priced_as(own, listing), offers, listing, share_paid, (*adjustments,), (*corrections,)
        )
        return sources, context_of(tier, context)

    @cached_property
    def _every_threshold(self) -> tuple[int, ...]:
        return tuple(sorted({*self.table.thresholds, *self.corrections.thresholds, *self.own.thresholds}))

    def _find(self, call: Observation | Line[int]) -> Tariff:
        provider = call.provider or (self.assumed_provider(call.model) if call.model else None)
        tier, context = call.service_tier, call.price_context
        if provider and call.model and (found := self.sources(provider, call.model, tier, context)):
            return self._rated(provider, *found)
        # A price may be added later, and its threshold is then likely to be one of these.
        return Tariff(provider, self._every_threshold)

    def _rate(self, provider: str, sources: Sources, context: Context) -> Tariff:
        cache_ttl = self.own.assumptions.get(provider.lower(), {}).get("cache_ttl")
        tariff = RatedTariff(provider, sources, context, cache_ttl, self.units, self.today)
        if not any(offer.rates for offer in sources.offers):
            tariff.thresholds = self._every_threshold
        return tariff

    def _own_prices(self, provider: str, model: str, other_names: list[str]) -> list[StatedPrice]:
        prices = self.own.prices.get(provider, ())
        own = [one for one in prices if one.model.matches(model)]
        for name in other_names:
            own += [one for one in prices if one.model.text.lower() == name and one not in own]
        return sorted(own, key=lambda one: "*" in one.model.text)

    def _other_names(self, provider: str, model: str) -> Iterator[str]:
        """What a user may call it: its name without a date, unless that is another model, and the table's."""
        listing = self.table.find(provider, model)
        if (undated := _DATE_AT_END.sub("", model)) != model:
            other = self.table.find(provider, undated)
            if other is None or listing is None or other is listing:
                yield undated
        if listing:
            yield listing.name.lower()


def _priced_as(own: list[StatedPrice], listing: Listing | None) -> str:
    if first := next((one for one in own if one.offer.is_standard), None):
        return first.model.text
    return listing.name if listing else own[0].model.text
