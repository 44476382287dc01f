"""A call's counts under the price table's names, where input includes cache."""

from dataclasses import dataclass

from turnstream.model.events import NO_USAGE, Observation
from turnstream.pricing.units import (
    CACHE_READ,
    CACHE_WRITE,
    CACHE_WRITE_1H,
    INPUT,
    OUTPUT,
    REASONING,
    REQUESTS,
    Units,
)

_FIELDS = {
    INPUT: "input_tokens",
    OUTPUT: "output_tokens",
    CACHE_READ: "cache_read_input_tokens",
    CACHE_WRITE: "cache_write_input_tokens",
    REASONING: "reasoning_output_tokens",
}


@dataclass(slots=True)
class Counts:
    """A unit in `unknown` was used at least as often as `amounts` says. One in neither was not mentioned."""

    amounts: dict[str, int]
    unknown: set[str]
    cache_apart: bool = False
    """The input was given without the cache, so none of it can turn out to be cached."""
    multi_pass: bool = False
    """They add up several passes, each of which had a smaller input."""


def counts_of(call: Observation, units: Units) -> Counts | None:
    """None if they contradict each other."""
    usage, floor = call.usage or NO_USAGE, call.usage_at_least or NO_USAGE
    stated: dict[str, int | None] = {unit: getattr(usage, field) for unit, field in _FIELDS.items()}
    stated[CACHE_WRITE_1H] = call.cache_write_1h_input_tokens
    stated[REQUESTS] = 1 if call.usage or call.billed_units else None
    for unit, count in (call.billed_units or {}).items():
        if stated.get(unit) is None:
            stated[unit] = count
        elif count is not None and count != stated[unit]:
            return None

    unknown = {unit for unit, count in stated.items() if count is None}
    amounts = {unit: count or 0 for unit, count in stated.items()}
    for unit in unknown.intersection(_FIELDS):
        amounts[unit] = getattr(floor, _FIELDS[unit]) or 0
    if CACHE_WRITE in unknown:
        amounts[CACHE_WRITE] = max(amounts[CACHE_WRITE], amounts[CACHE_WRITE_1H])
    counts = Counts(amounts, unknown, multi_pass=bool(call.multi_pass))
    _include_cache(counts, (floor if INPUT in unknown else usage).input_includes_cache)
    return counts if _parts_fit(counts, units) else None


def _include_cache(counts: Counts, is_included: bool | None) -> None:
    amounts, unknown = counts.amounts, counts.unknown
    cached = amounts[CACHE_READ] + amounts[CACHE_WRITE]
    if is_included is False:
        counts.cache_apart = True
        amounts[INPUT] += cached
        if CACHE_READ in unknown or CACHE_WRITE in unknown:
            unknown.add(INPUT)
    elif is_included is None and cached:
        unknown.add(INPUT)
    if INPUT in unknown:
        amounts[INPUT] = max(amounts[INPUT], cached)


def _parts_fit(counts: Counts, units: Units) -> bool:
    """Also settles a part of nothing: it is 0, whether or not it was counted."""
    amounts, unknown = counts.amounts, counts.unknown
    for name, amount in amounts.items():
        if (amount or name in unknown) and name in units:
            for whole in units[name].wholes:
                if whole in amounts and whole not in unknown:
                    if amount > amounts[whole]:
                        return False
                    if not amounts[whole]:
                        unknown.discard(name)
    return amounts[CACHE_READ] + amounts[CACHE_WRITE] <= amounts[INPUT]
