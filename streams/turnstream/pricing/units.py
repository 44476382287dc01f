"""The things that are charged for, and which of them are parts of which."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

INPUT = "input_tokens"
OUTPUT = "output_tokens"
CACHE_READ = "cache_read_tokens"
CACHE_WRITE = "cache_write_tokens"
CACHE_WRITE_1H = "cache_write_1h_tokens"
REASONING = "output_reasoning_tokens"
REQUESTS = "requests"


@dataclass(frozen=True)
class Unit:
    """`traits` place it: audio input has all the traits of input, and `modality=audio` besides."""

    name: str
    rate_name: str
    per: int
    traits: frozenset[tuple[str, str]]
    wholes: frozenset[str] = frozenset()
    """The units that it is a part of, at any depth."""

    @property
    def is_remainder(self) -> bool:
        """Text and five-minute writes are what is left of their wholes, so no producer counts them."""
        traits = self.traits
        return ("cache_ttl", "5m") in traits or {("modality", "text"), ("family", "tokens")} <= traits

    @property
    def is_modality(self) -> bool:
        return any(trait == "modality" for trait, _ in self.traits)

    def overlaps(self, other: "Unit") -> bool:
        """Whether one token can be in both, as in audio input and a cache read."""
        both = self.traits | other.traits
        return len(dict(both)) == len(both)


Units = Mapping[str, Unit]


def units_from(definitions: Mapping[str, Mapping[str, Any]]) -> Units:
    traits = {name: frozenset(one["dimensions"].items()) for name, one in definitions.items()}
    return {
        name: Unit(
            name,
            one.get("price_key", name),
            one["per"],
            traits[name],
            frozenset(other for other in traits if traits[other] < traits[name]),
        )
        for name, one in definitions.items()
    }


def custom_unit(name: str) -> Unit:
    """One that only the user's file knows. It is charged on top of all others."""
    return Unit(name, name, 1, frozenset({("family", f"custom {name}")}))
