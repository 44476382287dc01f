"""Rates, and when they apply: from which day, at which hours, and in which context."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from fractions import Fraction

DAY = 86_400_000

Context = frozenset[tuple[str, str]]
"""What selects a price beside the model, such as `processing=batch`. Empty for the standard price."""

STANDARD: Context = frozenset()

# A provider's ways of saying that nothing is special.
_ORDINARY = {
    ("service_tier", "default"),
    ("service_tier", "standard"),
    ("service_tier", "on_demand"),
    ("service_tier", "unspecified"),
    ("processing", "standard"),
    ("speed", "standard"),
    ("latency", "standard"),
    ("inference_geo", "global"),
    ("inference_geo", "not_available"),
}
_RENAMED = {("service_tier", "batch"): ("processing", "batch")}
# These only ever add to a price, so the price without them is a lower bound.
_SURCHARGES = {("inference_geo", "us"), ("speed", "fast"), ("latency", "optimized")}
_SURCHARGES |= {("search_context_size", size) for size in ("low", "medium", "high")}


def context_of(service_tier: str | None, price_context: Mapping[str, str] | None) -> Context:
    pairs = [*(price_context or {}).items(), ("service_tier", service_tier or "default")]
    lowered = ((name, value.lower()) for name, value in pairs)
    return frozenset(_RENAMED.get(pair, pair) for pair in lowered if pair not in _ORDINARY)


def without_surcharges(context: Context) -> Context:
    return context - _SURCHARGES


@dataclass(frozen=True)
class Rate:
    """US dollars for a unit's `per`. Once a call's input is above a tier's start, all of it pays that."""

    base: Fraction
    tiers: tuple[tuple[int, Fraction], ...] = ()

    def at(self, input_tokens: int) -> Fraction:
        return next((rate for start, rate in reversed(self.tiers) if input_tokens > start), self.base)

    def times(self, factor: Fraction) -> "Rate":
        return Rate(self.base * factor, tuple((start, rate * factor) for start, rate in self.tiers))


Rates = Mapping[str, Rate]
"""By the unit's name."""


@dataclass(frozen=True, eq=False)
class Offer:
    """Times are milliseconds: `since` from 1970, and `hours` from midnight in UTC."""

    rates: Rates
    context: Context = STANDARD
    since: int | None = None
    hours: tuple[int, int] | None = None

    def holds_at(self, at: int) -> bool:
        if self.hours is not None:
            start, end = self.hours
            return (at - start) % DAY < (end - start) % DAY
        return self.since is None or at >= self.since


@dataclass(frozen=True, eq=False)
class Listing:
    """A model in the price table. Of `standard` the last that holds wins; of `variants`, the first."""

    name: str
    standard: Sequence[Offer]
    variants: Sequence[Offer] = field(default_factory=tuple)

    def rates(self, context: Context, at: int) -> Rates | None:
        """None unless one variant names the whole context: how two of them combine is not known."""
        standard = next((one for one in reversed(self.standard) if one.holds_at(at)), self.standard[0])
        rates = dict(standard.rates)
        variants = [one for one in self.variants if one.context <= context and one.holds_at(at)]
        if context and not any(one.context == context for one in variants):
            return None
        for variant in reversed(variants):
            rates |= variant.rates
        return rates


def start_of(day: date) -> int:
    return (day - date(1970, 1, 1)).days * DAY


def changes_around(offers: Iterable[Offer], at: int) -> list[int]:
    """The times at which one of the offers starts or ends: every day, and the hours near `at`."""
    midnight = at - at % DAY
    times = set()
    for offer in offers:
        if offer.since is not None:
            times.add(offer.since)
        times.update(midnight + day * DAY + hour for hour in offer.hours or () for day in (-1, 0, 1))
    return sorted(times)
