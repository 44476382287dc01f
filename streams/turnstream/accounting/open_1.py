"""An open turn as versions 0.1 and 0.2 stored it, and the lines that its sums become."""

from msgspec import Struct

from turnstream.accounting.line_keys import CarriedPrice, LineKey, Particulars
from turnstream.accounting.sums import (
    CACHE_READ,
    CACHE_WRITE,
    CACHE_WRITE_1H,
    INPUT,
    OUTPUT,
    REASONING,
    CallSums,
    StoredSums,
    restored,
)
from turnstream.model.events import Outcome
from turnstream.model.limits import MAX_COUNT
from turnstream.model.lines import CostUnknownReason
from turnstream.model.summary import Projection
from turnstream.model.times import quarter_of

# The bits of `cost_gaps`.
_USAGE_UNKNOWN, _NO_PROVIDER = 1, 2


class _ModelSums(Struct, array_like=True, gc=False):
    """A sum is None until a call supplies it."""

    model: str | None
    service_tier: str | None
    input_includes_cache: bool | None
    calls: int = 0
    lacking: int = 0
    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    cache_write_1h: int | None = None
    cost: int | None = None
    provider: str | None = None
    priced_as: str | None = None


class Open1(Struct, array_like=True, gc=False, tag="open.1"):
    """A field that has the name of one of `OpenTurn` means the same. Version 0.1 lacks the last four."""

    closes_at: int
    session_id: str
    turn_id: str
    generation: int
    opened_under: Projection
    by_model: list[_ModelSums]
    identities: bytes = b""
    meanings: bytes = b""
    chunks: int = 0
    unused: None = None
    observations: int = 0
    calls_without_usage: int = 0
    transforms: int = 0
    last: bytes | None = None
    last_sequence: int | None = None
    last_at: int | float | None = None
    outcome: Outcome | None = None
    started_at: int | None = None
    ended_at: int | None = None
    trace_id: str | None = None
    parent_job_id: str | None = None
    labels: dict[str, str] | None = None
    in_grace: bool = False
    has_snapshot: bool = False
    has_conflict: bool = False
    over_capacity: bool = False
    priced_calls: int = 0
    cost_gaps: int = 0
    carried_table: str | None = None
    marked_transforms: int = 0


def carried_lines(turn: Open1) -> dict[LineKey, CallSums]:
    """The calls' own times were not kept, so they are placed at the latest event."""
    period_start = None if turn.ended_at is None else quarter_of(turn.ended_at)
    reason = _cost_unknown_reason(turn)
    lines = {}
    for old in turn.by_model:
        sums = _sums(old)
        price = CarriedPrice(old.cost, reason, old.priced_as)
        if (old.cost or 0) > MAX_COUNT:
            price = CarriedPrice(None, "usage_unknown", old.priced_as)
        key = LineKey(
            period_start=period_start,
            provider=old.provider,
            model=old.model,
            service_tier=old.service_tier,
            includes_cache=old.input_includes_cache,
            lacking=sums.lacking,
            thresholds_passed=0,
            particulars=Particulars("carried_over"),
            carried_price=price,
        )
        lines[key] = sums
    return lines


def _sums(old: _ModelSums) -> CallSums:
    counts = {
        INPUT: old.input,
        OUTPUT: old.output,
        CACHE_READ: old.cache_read,
        CACHE_WRITE: old.cache_write,
        REASONING: old.reasoning,
        CACHE_WRITE_1H: old.cache_write_1h,
    }
    absent = sum(count for count, total in counts.items() if total is None)
    totals = [min(total or 0, MAX_COUNT) for total in counts.values()]
    too_large = sum(count for count, total in counts.items() if (total or 0) > MAX_COUNT)
    sums = restored(StoredSums(old.calls, old.lacking | CACHE_WRITE_1H, absent, too_large, *totals))  # type: ignore[arg-type]
    sums.max_input = sums.whole_input(old.input_includes_cache)
    return sums


def _cost_unknown_reason(turn: Open1) -> CostUnknownReason | None:
    """It was kept for the turn, and not for each model."""
    if not turn.cost_gaps and turn.priced_calls == sum(old.calls for old in turn.by_model):
        return None
    if turn.calls_without_usage or turn.cost_gaps & _USAGE_UNKNOWN:
        return "usage_unknown"
    # Version 0.1 priced nothing and so left no gap, but it kept no provider either.
    return "no_provider" if turn.cost_gaps & _NO_PROVIDER or not turn.cost_gaps else "no_price"
