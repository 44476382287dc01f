"""One set of rates as whole numbers, and what it charges for a line."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import replace
from math import lcm
from typing import NamedTuple

from turnstream.model.lines import CostUnknownReason, Line
from turnstream.model.money import NANO_PER_USD
from turnstream.pricing import gaps
from turnstream.pricing.counts import FIELDS, Counts, counts_of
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
    """Without a reason, `at_least` is the line's cost. In nano-dollars."""

    at_least: int | None
    unknown_reason: CostUnknownReason | None = None
    missing: tuple[str, ...] = ()
    cache_saved: int | None = None
    cache_write_premium: int | None = None


CONTRADICTORY = Charge(None, "usage_unknown", (gaps.CONTRADICTION,))


class RateCard:
    """Rates are in nano-dollars times `_scale`, which makes each of them whole. A line is rounded once."""

    def __init__(self, rates: Rates, units: Units) -> None:
        self._units = units
        # Parts before their wholes, since a whole pays only for what its parts leave of it.
        self._priced = sorted((units[name] for name in rates), key=lambda unit: -len(unit.traits))
        self._parts = {
            whole.name: [part for part in self._priced if whole.name in part.wholes] for whole in self._priced
        }
        self.thresholds = sorted({start for rate in rates.values() for start, _ in rate.tiers})
        exact = [
            {name: rate.at(tokens) * NANO_PER_USD / units[name].per for name, rate in rates.items()}
            for tokens in (0, *(start + 1 for start in self.thresholds))
        ]
        self._scale = lcm(*(rate.denominator for tier in exact for rate in tier.values()))
        self._tiers = [{name: int(rate * self._scale) for name, rate in tier.items()} for tier in exact]

    def charge(self, line: Line[int], cache_ttl: str | None, is_bound: bool) -> Charge:
        """With `is_bound`, the rates are the least that it can have paid, so the amount is rounded down."""
        counts = counts_of(line, self._units, cache_ttl)
        if counts is None:
            return CONTRADICTORY
        unknown = self._unknown_rated_units(counts)
        scaled = self._scaled_amount(counts, unknown)
        if scaled is None:
            return CONTRADICTORY
        lacking, unpriced = self._lacking_counts(counts, unknown), self._lacking_prices(counts)
        if not lacking and len(self._possible_tiers(counts)) > 1:
            if "multi_pass" in line.traits:
                lacking = [gaps.PASSES]
            else:
                unpriced.append(gaps.THRESHOLD)
        if lacking or unpriced or is_bound:
            reason: CostUnknownReason = "usage_unknown" if lacking else "no_price"
            return Charge(scaled // self._scale or None, reason, (*lacking, *unpriced))
        without_reads = self._scaled_without(counts, CACHE_READ)
        without_writes = self._scaled_without(counts, CACHE_WRITE)
        return Charge(
            rounded(scaled, self._scale),
            cache_saved=rounded(without_reads - scaled, self._scale),
            cache_write_premium=rounded(scaled - without_writes, self._scale),
        )

    def _scaled_without(self, counts: Counts, part: str) -> int:
        """What known counts would have cost if that part of the input had been fresh."""
        gone = [name for name in self._parts if name == part or part in self._units[name].wholes]
        return (
            self._scaled_amount(replace(counts, amounts=counts.amounts | dict.fromkeys(gone, 0)), set()) or 0
        )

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

    def _lacking_counts(self, counts: Counts, unknown: set[str]) -> list[str]:
        if INPUT in self._parts or OUTPUT in self._parts or not self._measures(counts):
            unknown = unknown | (counts.unknown & {INPUT, OUTPUT})
        cache = counts.unknown & {CACHE_READ, CACHE_WRITE}
        if cache and INPUT in unknown and counts.cache_apart and counts.amounts[INPUT]:
            unknown = unknown - {INPUT} | cache  # they are why the input is unknown
        # The parts of a count that is missing are no news.
        largest = [name for name in unknown if self._units[name].wholes.isdisjoint(unknown)]
        return sorted(gaps.of_count(FIELDS.get(name, name)) for name in largest)

    def _lacking_prices(self, counts: Counts) -> list[str]:
        lacking = []
        for name, amount in counts.amounts.items():
            is_used = amount or (name in counts.unknown and name not in _ALWAYS_ASKED)
            if is_used and name not in self._parts and name != REQUESTS:
                unit = self._units.get(name)
                if unit is None or unit.wholes.isdisjoint(self._parts):
                    lacking.append(gaps.of_unit(name))
        return lacking or ([] if self._measures(counts) else [gaps.MODEL])

    def _measures(self, counts: Counts) -> bool:
        return INPUT in self._parts or OUTPUT in self._parts or any(map(counts.amounts.get, self._parts))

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
        first = bisect_left(self.thresholds, counts.least_input)
        if INPUT in counts.unknown:
            return self._tiers[first:]
        return self._tiers[first : bisect_left(self.thresholds, counts.most_input) + 1]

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

    def shortcuts(self) -> list[Shortcut]:
        """One for each tier, or none if these rates need more than the usual counts."""
        rated = self._parts
        if INPUT not in rated or OUTPUT not in rated or REQUESTS in rated or REASONING in rated:
            return []
        if any(unit.is_remainder for unit in self._priced):
            return []
        return [Shortcut(rates, self._scale) for rates in self._tiers]


def _may_be(whole: Unit, part: Unit, unknown: set[str], cache_apart: bool) -> bool:
    """Whether what is left of the whole could really belong to this part of it."""
    between = {part.name, *part.wholes} - {whole.name, *whole.wholes}
    return between <= unknown and not (cache_apart and between & {CACHE_READ, CACHE_WRITE})
