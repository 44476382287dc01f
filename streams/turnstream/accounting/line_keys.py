"""What the calls of one line share."""

from functools import lru_cache

from msgspec import Struct

from turnstream.model.lines import CostUnknownReason, LineKind


class Particulars(Struct, array_like=True, frozen=True, gc=False):
    """What few calls have."""

    kind: LineKind = "calls"
    traits: tuple[str, ...] = ()
    price_context: tuple[tuple[str, str], ...] = ()
    is_unit_used: tuple[tuple[str, bool | None], ...] = ()
    """For each of `billed_units`. None if its count was not given."""
    has_stated_cost: bool = False
    absent: int = 0
    comparisons: tuple[bool, ...] = ()
    """Answers that each call must share, if the rules that ask for them are to hold for the sum."""


class CarriedPrice(Struct, array_like=True, frozen=True, gc=False):
    """What a worker of version 0.1 or 0.2 made of the calls."""

    at_least: int | None
    unknown_reason: CostUnknownReason | None
    priced_as: str | None


class LineKey(Struct, array_like=True, frozen=True, cache_hash=True, gc=False):
    period_start: int | None
    provider: str | None
    model: str | None
    service_tier: str | None
    includes_cache: bool | None
    lacking: int
    thresholds_passed: int
    particulars: Particulars | None = None
    carried_price: CarriedPrice | None = None


@lru_cache(1024)
def shared(key: LineKey) -> LineKey:
    """One object for the equal keys of many turns, so that it is in the processor's cache for each."""
    return key
