"""One set of rates as whole numbers, and what it charges for a call."""

from bisect import bisect_left
from collections.abc import Mapping
from math import lcm
from typing import NamedTuple

from turnstream.model.events import Observation
from turnstream.model.money import NANO_PER_USD
from turnstream.model.summary import CostUnknownReason
from turnstream.pricing.counts import Counts, counts_of
from turnstream.pricing.offers import Rates
from turnstream.pricing.shortcut import Shortcut, rounded
from turnstream.pricing.units import (
    CACHE_READ,
    CACHE_WRITE,
    CACHE_WRITE_1H,
    INPUT,
    OUTPUT,
    REASONING,
    REQUESTS,
    Unit,
    Units,
)

_CACHE = CACHE_READ, CACHE_WRITE, CACHE_WRITE_1H
# Every call has a field for these, so a null there does not say that they were used.
_ALWAYS_ASKED = frozenset({INPUT, OUTPUT, REASONING, *_CACHE})


class Charge(NamedTuple):
    """Without a reason, `at_least` is the call's cost. In nano-dollars."""

    at_least: int | None
    unknown_reason: CostUnknownReason | None = None


USAGE_UNKNOWN = Charge(None, "usage_unknown")


class RateCard:
    """Rates are in nano-dollars times `_scale`, which makes each of them whole. A call is rounded once."""

    def __init__(self, rates: Rates, units: Units) -> None:
        self._units = units
        # Parts before their wholes, since a whole pays only for what its parts leave of it.
        self._priced = sorted((units[name] for name in rates), key=lambda unit: -len(unit.traits))
        self._parts = {
            whole.name: [part for part in self._priced if whole.name in part.wholes] for whole in self._priced
        }
        self._starts = sorted({start for rate in rates.values() for start, _ in rate.tiers})
        exact = [
            {name: rate.at(tokens) * NANO_PER_USD / units[name].per for name, rate in rates.items()}
            for tokens in (0, *(start + 1 for start in self._starts))
        ]
        self._scale = lcm(*(rate.denominator for tier in exact for rate in tier.values()))
        self._tiers = [{name: int(rate * self._scale) for name, rate in tier.items()} for tier in exact]

    def charge(self, call: Observation) -> Charge:
        counts = counts_of(call, self._units)
        if counts is None:
            return USAGE_UNKNOWN
        unknown = self._unknown_rated_units(counts)
        scaled = self._scaled_amount(counts, unknown)
        if scaled is None:
            return USAGE_UNKNOWN
        if reason := self._unknown_reason(counts, unknown):
            return Charge(scaled // self._scale or None, reason)
        return Charge(rounded(scaled, self._scale))

    def _unknown_rated_units(self, counts: Counts) -> set[str]:
        """A unit that is not mentioned was not used, unless the ones that are say that it may have been."""
        amounts = counts.amounts
        unknown = counts.unknown.intersection(self._parts)
        used = {name for name, amount in amounts.items() if amount and name in self._units} | unknown
        for unit in self._priced:
            if unit.name not in amounts:
                implied = frozenset().union(*(self._units[name].traits for name in unit.wholes & used))
                has_used_part = any(unit.name in self._units[name].wholes for name in used)
                if has_used_part or implied == unit.traits or (implied and unit.is_remainder):
                    unknown.add(unit.name)
        return unknown

    def _unknown_reason(self, counts: Counts, unknown: set[str]) -> CostUnknownReason | None:
        amounts, rated = counts.amounts, self._parts.keys()
        lacks_tokens = INPUT in counts.unknown or OUTPUT in counts.unknown
        is_by_token = INPUT in rated or OUTPUT in rated
        is_measured = is_by_token or any(amounts.get(name) for name in rated)
        if unknown or (lacks_tokens and (is_by_token or not is_measured)):
            return "usage_unknown"
        if counts.multi_pass and len(self._possible_tiers(counts)) > 1:
            return "usage_unknown"
        for name, amount in amounts.items():
            is_used = amount or (name in counts.unknown and name not in _ALWAYS_ASKED)
            if is_used and name not in rated and name != REQUESTS:
                unit = self._units.get(name)
                if unit is None or unit.wholes.isdisjoint(rated):
                    return "no_price"
        return None if is_measured else "no_price"

    def _scaled_amount(self, counts: Counts, unknown: set[str]) -> int | None:
        """The least that the counts allow: the cost, if none is unknown. None if parts exceed their whole."""
        amounts = counts.amounts
        rates = self._cheapest_tier(counts)
        if unknown:
            amounts, unknown = self._without_overlaps(amounts, unknown)
        own: dict[str, int] = {}
        total = 0
        for unit in self._priced:
            name, parts = unit.name, self._parts[unit.name]
            rest = amounts.get(name, 0) - sum([own[part.name] for part in parts])
            if rest < 0 and name not in unknown:
                return None
            own[name] = rest = max(rest, 0)
            rate = rates[name]
            for part in parts if unknown and rest else ():
                if _may_be(unit, part, unknown, counts.cache_apart):
                    rate = min(rate, rates[part.name])
            total += rest * rate
        return total

    def _possible_tiers(self, counts: Counts) -> list[dict[str, int]]:
        tier = bisect_left(self._starts, counts.amounts[INPUT])
        return self._tiers[0 if counts.multi_pass else tier : None if INPUT in counts.unknown else tier + 1]

    def _cheapest_tier(self, counts: Counts) -> Mapping[str, int]:
        tiers = self._possible_tiers(counts)
        if len(tiers) == 1:
            return tiers[0]
        return {name: min(rates[name] for rates in tiers) for name in self._parts}

    def _without_overlaps(
        self, amounts: dict[str, int], unknown: set[str]
    ) -> tuple[dict[str, int], set[str]]:
        """Forgets audio and the like where it may share tokens with an unknown count."""
        shared = {
            unit.name
            for unit in self._priced
            if unit.is_modality and amounts.get(unit.name)
            if any(unit.overlaps(self._units[name]) for name in unknown - unit.wholes)
        }
        return amounts | dict.fromkeys(shared, 0), unknown | shared

    def shortcut(self, since: int | None, until: int | None) -> Shortcut | None:
        """For the usual call, made in that period: it has only token counts, and is in the first tier."""
        rates = self._tiers[0]
        if INPUT not in rates or OUTPUT not in rates or REQUESTS in rates or REASONING in rates:
            return None
        if any(unit.is_remainder for unit in self._priced):
            return None
        try:
            return Shortcut(rates, self._scale, self._starts[0] if self._starts else None, since, until)
        except OverflowError:
            return None


def _may_be(whole: Unit, part: Unit, unknown: set[str], cache_apart: bool) -> bool:
    """Whether what is left of the whole could really belong to this part of it."""
    between = {part.name, *part.wholes} - {whole.name, *whole.wholes}
    return between <= unknown and not (cache_apart and between & {CACHE_READ, CACHE_WRITE})
