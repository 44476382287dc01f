"""A line's counts under the price table's names."""

from dataclasses import dataclass
from itertools import combinations

from turnstream.model.lines import COUNTS, UNIT_PREFIX, Line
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

FIELDS = dict(zip((INPUT, OUTPUT, CACHE_READ, CACHE_WRITE, REASONING, CACHE_WRITE_1H), COUNTS, strict=True))
"""The line's name for each of the table's."""


@dataclass(slots=True)
class Counts:
    """A unit in `unknown` was used at least as often as `amounts` says. One in neither was not mentioned."""

    amounts: dict[str, int]
    unknown: set[str]
    cache_apart: bool
    """The input was given without the cache, so none of it can turn out to be cached."""
    least_input: int
    """Of any one pass of the model."""
    most_input: int


def counts_of(line: Line[int], units: Units, cache_ttl: str | None = None) -> Counts | None:
    """None if they contradict each other. `cache_ttl` is assumed of the writes that do not give theirs."""
    amounts = {unit: getattr(line, field) for unit, field in FIELDS.items()}
    unknown = {unit for unit, field in FIELDS.items() if field in line.unknown}
    amounts[REQUESTS] = line.call_count
    has_input = "cache_unknown" in line.traits
    if len(unknown) == len(FIELDS) and not (has_input or line.billed_units):
        amounts[REQUESTS] = 0  # nothing shows that the provider served them
        unknown.add(REQUESTS)
    if has_input and line.input_includes_cache is None and not (amounts[CACHE_READ] or amounts[CACHE_WRITE]):
        unknown.discard(INPUT)

    for unit, count in line.billed_units.items():
        if UNIT_PREFIX + unit in line.unknown:
            if unit not in amounts:
                amounts[unit] = count
                unknown.add(unit)
        elif unit in amounts and unit not in unknown:
            if count != amounts[unit]:
                return None
        elif unit != INPUT:  # which would not say whether it includes the cache
            amounts[unit] = count
            unknown.discard(unit)
    if cache_ttl and CACHE_WRITE_1H in unknown and CACHE_WRITE not in unknown:
        unknown.remove(CACHE_WRITE_1H)
        if cache_ttl == "1h":
            amounts[CACHE_WRITE_1H] = amounts[CACHE_WRITE]

    least = 0 if "multi_pass" in line.traits else line.min_input_tokens
    counts = Counts(amounts, unknown, line.input_includes_cache is False, least, line.max_input_tokens)
    return counts if "contradictory" not in line.traits and _parts_fit(counts, units) else None


def lacking_tokens(line: Line[int]) -> list[str]:
    """Which of its input and its output a line's calls did not give."""
    return [
        name
        for name in (INPUT, OUTPUT)
        if name in line.unknown and not (name == INPUT and "cache_unknown" in line.traits)
    ]


def contradicts(line: Line[int], units: Units) -> bool:
    """Whether the parts of some count, such as the audio and the images of the input, exceed it together."""
    counts = counts_of(line, units)
    if counts is None:
        return True
    known = {name: amount for name, amount in counts.amounts.items() if name not in counts.unknown}
    used = [units[name] for name, amount in known.items() if amount and name in units]
    stated = {units[name].traits for name in known if name in units}
    own: dict[str, int] = {}
    for whole in sorted(used, key=lambda unit: -len(unit.traits)):
        parts = [part for part in used if whole.name in part.wholes]
        # Unless it is known how many tokens are in both of two parts, they cannot be added up.
        if any(a.overlaps(b) and a.traits | b.traits not in stated for a, b in combinations(parts, 2)):
            groups = [[b for b in parts if dict(b.traits).keys() == dict(a.traits).keys()] for a in parts]
            if any(sum(known[part.name] for part in group) > known[whole.name] for group in groups):
                return True
            continue
        own[whole.name] = known[whole.name] - sum(own.get(part.name, 0) for part in parts)
        if own[whole.name] < 0:
            return True
    return False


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
    return True
