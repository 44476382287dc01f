"""A line of a summary, as of an invoice. The Avro schema says what each field means."""

from datetime import datetime
from typing import Generic, Literal, TypeVar

from msgspec import Struct

Time = TypeVar("Time", int, datetime)

CostUnknownReason = Literal["usage_unknown", "no_provider", "no_price", "other"]
CostSource = Literal["stated", "own", "list"]

LineKind = Literal[
    "calls",  # calls that are alike: the only kind that can be priced again
    "empty",  # the one line of a turn that has no other
    "reported",  # what the provider's own figure for the turn has beyond the calls that were seen
    "overflow",  # the calls that found no room in other lines
    "carried_over",  # calls that version 0.1 or 0.2 added up
    "other",  # never written: how a reader sees a kind that is newer than it is
]
Trait = Literal[
    "multi_pass",  # each call adds up several passes, whose inputs were smaller
    "cut_off",  # each call came with `usage_at_least`
    "contradictory",  # each call has a part that is larger than its whole
    "disputed",  # a repeat disagreed about what sets the price of a call that may be in this line
    "assumed_provider",  # the calls named no provider, and the prices file gave one
    "cache_unknown",  # the input was given, but not all the cache that may come on top of it
]

TOKEN_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_write_input_tokens",
    "reasoning_output_tokens",
)
COUNTS = (*TOKEN_COUNTS, "cache_write_1h_input_tokens")
COST = "cost"
UNIT_PREFIX = "billed_units."
"""`Line.unknown` holds names from `COUNTS`, this prefix with a unit's name, and `COST`."""


class Line(Struct, Generic[Time], gc=False):
    """Calls so alike that the price of their sum is the sum of their prices.

    Each figure is a lower bound, and is exact unless `unknown` names it. Input includes the cache.
    Lines may share their dicts, so never change one in place.
    """

    kind: LineKind = "calls"
    period_start: Time | None = None
    provider: str | None = None
    model: str | None = None
    service_tier: str | None = None
    price_context: dict[str, str] = {}
    input_includes_cache: bool | None = None
    """How the producer gave the input."""
    traits: tuple[str, ...] = ()
    """Of `Trait`, or newer."""
    call_count: int = 0
    min_input_tokens: int = 0
    max_input_tokens: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_write_input_tokens: int = 0
    reasoning_output_tokens: int = 0
    cache_write_1h_input_tokens: int = 0
    billed_units: dict[str, int] = {}
    stated_cost_nano_usd: int | None = None
    unknown: tuple[str, ...] = ()
    cost_at_least_nano_usd: int | None = None
    cost_unknown_reason: CostUnknownReason | None = None
    """Set when `unknown` names the cost, except in a line of version 0.1, which priced nothing."""
    cost_missing: tuple[str, ...] = ()
    """The counts or prices that an exact cost would need."""
    priced_as: str | None = None
    cost_source: CostSource | None = None
    cache_saved_nano_usd: int | None = None
    cache_write_premium_nano_usd: int | None = None


def set_price(
    line: Line[Time],
    at_least: int | None,
    reason: CostUnknownReason | None,
    missing: tuple[str, ...],
    priced_as: str | None,
    source: CostSource | None,
) -> None:
    """Keeps `unknown` in step with the cost."""
    line.cost_at_least_nano_usd = at_least
    line.cost_unknown_reason = reason
    line.cost_missing = missing
    line.priced_as = priced_as
    line.cost_source = source
    if COST in line.unknown:
        line.unknown = tuple(name for name in line.unknown if name != COST)
    if reason:
        line.unknown += (COST,)
