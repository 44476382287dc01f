"""Rates, and when they apply: from which day, at which hours, and in which context."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from fractions import Fraction
from typing import Literal

DAY = 86_400_000
WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_EPOCH = date(1970, 1, 1)

Context = frozenset[tuple[str, str]]
"""What selects a price beside the model, such as `processing=batch`. Empty for the standard price."""

STANDARD: Context = frozenset()
UNKNOWN = "unknown"
"""As a context's value: it may change the price, and nothing shows it."""
PLACE_KEYS = ("region", "profile")
"""They say where a call was served. A user's price that names no place holds in all of them."""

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


def context_of(service_tier: str | None, price_context: Mapping[str, str] | None) -> Context:
    pairs = [*(price_context or {}).items(), ("service_tier", service_tier or "default")]
    lowered = ((name, value.lower()) for name, value in pairs)
    return frozenset(_RENAMED.get(pair, pair) for pair in lowered if pair not in _ORDINARY)


class NamePattern:
    """A name as the user wrote it. `*` stands for any text, and case does not matter."""

    def __init__(self, text: str) -> None:
        self.text = text
        first, *others = map(re.escape, text.lower().split("*"))
        # Atomic groups, so that no name makes it backtrack.
        middle = "".join(f"(?>.*?{piece})" for piece in others[:-1])
        self.matches = re.compile(first + middle + (f".*{others[-1]}" if others else ""), re.DOTALL).fullmatch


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


@dataclass(frozen=True)
class Schedule:
    """In UTC milliseconds: `since` from 1970, and `hours` from midnight. What is empty limits nothing."""

    since: int | None = None
    hours: tuple[tuple[int, int], ...] = ()
    days: frozenset[str | int] = frozenset()
    """Names of weekdays, and the starts of single days."""

    def holds_at(self, at: int) -> bool:
        if self.since is not None and at < self.since:
            return False
        if self.days and self.days.isdisjoint((at - at % DAY, WEEKDAYS[(at // DAY + _EPOCH.weekday()) % 7])):
            return False
        return not self.hours or any((at - start) % DAY < (end - start) % DAY for start, end in self.hours)


ALWAYS = Schedule()


@dataclass(frozen=True, eq=False)
class Offer:
    rates: Rates
    context: Context = STANDARD
    schedule: Schedule = ALWAYS

    @property
    def is_standard(self) -> bool:
        """In some place, or in all."""
        return all(key in PLACE_KEYS for key, _ in self.context)


Change = Fraction | Literal["more", "unknown"]
"""A factor; or no less than before, by how much is not known; or not known at all."""


@dataclass(frozen=True, eq=False)
class Adjustment:
    """Changes a price for calls whose `key` has one of `values`. With no key, it is for all calls."""

    providers: Sequence[NamePattern]
    models: Sequence[NamePattern]
    key: str | None
    values: Sequence[NamePattern]
    schedule: Schedule
    change: Change

    def covers(self, provider: str, names: Iterable[str]) -> bool:
        return any(one.matches(provider) for one in self.providers) and any(
            one.matches(name) for name in names for one in self.models
        )


@dataclass(frozen=True, eq=False)
class Listing:
    """A model in the price table. Of `standard` the last that holds wins; of `variants`, the first."""

    name: str
    standard: Sequence[Offer]
    variants: Sequence[Offer] = field(default_factory=tuple)
    is_corrected: bool = False

    def contexts(self, at: int) -> list[Context]:
        """Those that have a price. How two variants combine is not known."""
        return [STANDARD, *(one.context for one in self.variants if one.schedule.holds_at(at))]

    def rates(self, context: Context, at: int) -> Rates:
        standard = next((one for one in self.standard[::-1] if one.schedule.holds_at(at)), self.standard[0])
        rates = dict(standard.rates)
        for variant in reversed(self.variants):
            if variant.context <= context and variant.schedule.holds_at(at):
                rates |= variant.rates
        return rates


def start_of(day: date) -> int:
    return (day - _EPOCH).days * DAY


def changes_after(schedules: Iterable[Schedule], at: int) -> list[int]:
    """The later times at which one of them may begin or end: each first day, and a week's hours."""
    midnight = at - at % DAY
    times = set()
    for one in schedules:
        times.add(one.since or 0)
        times.update(day + step for day in one.days if isinstance(day, int) for step in (0, DAY))
        if one.hours or one.days:
            hours = [0, *(hour for window in one.hours for hour in window)]
            times.update(midnight + day * DAY + hour for hour in hours for day in range(9))
    return sorted(time for time in times if time > at)
