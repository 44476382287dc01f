"""Records of the job-events feed."""

from typing import Any

from msgspec.structs import astuple

from turnstream.accounting.calls import line_of_call
from turnstream.accounting.line_matchers import LineMatcher
from turnstream.accounting.lines import unpriced_line
from turnstream.accounting.summary import occupancy
from turnstream.accounting.sums import CallSums
from turnstream.model.events import KINDS, Event, Observation, ObservationEvent, TransformEvent
from turnstream.model.lines import Line
from turnstream.model.summary import JobEvent, MeasuredObservation, Summary
from turnstream.pricing.prices import Prices

CallCost = tuple[Any, ...]
"""The fields of a `MeasuredObservation` from `priced_as` on."""

NO_COST: CallCost = None, None, None, "usage_unknown"
_NO_LABELS: dict[str, str] = {}


def of_event(event: Event, at: int | None, cost: CallCost) -> JobEvent:
    """`cost` is for an observation."""
    job_id, session_id, turn_id, generation, _, trace_id, parent, labels, payload = astuple(event)
    kind, trace_id, parent = KINDS[type(event)], trace_id or None, parent or None
    record = JobEvent(
        kind, job_id, session_id, turn_id, generation, trace_id, parent, labels or _NO_LABELS, at
    )
    if type(event) is ObservationEvent:
        record.observation = _measured(payload, cost)
    elif type(event) is TransformEvent:
        record.transform = payload
    else:
        record.outcome = payload
    return record


def of_summary(summary: Summary[int]) -> JobEvent:
    return JobEvent(
        "turn_usage",
        summary.runtime_job_id,
        summary.session_id,
        summary.turn_id,
        summary.generation,
        summary.trace_id,
        summary.parent_job_id,
        summary.labels,
        summary.closed_at,
        summary,
    )


def measured(call: Observation, at: int | None, prices: Prices) -> MeasuredObservation:
    """With the price that it would have in a line of its own."""
    return _measured(
        call, _cost_of_line(line_of_call(call, at, prices)) if call.scope == "per_call" else NO_COST
    )


def cost_of_call(matcher: LineMatcher, sums: CallSums, prices: Prices) -> CallCost:
    """That of a line with these `sums` alone. Where there is a shortcut, only the first call builds it."""
    if matcher.shortcut is not None:
        output, written = sums.whole_output(), sums.whole_cache_write()
        amounts = matcher.shortcut.amounts(
            sums.max_input, output, sums.cache_read, written, sums.cache_write_1h, False
        )
        if amounts is not None:
            return matcher.priced_as, amounts[0], amounts[0], None
    line = unpriced_line(matcher.key, sums)
    prices.price(line)
    if matcher.is_ordinary and not matcher.is_priced:
        matcher.is_priced, matcher.priced_as = True, line.priced_as
        matcher.shortcut = prices.tariff(line).shortcut(line)
    return _cost_of_line(line)


def _cost_of_line(line: Line[int]) -> CallCost:
    at_least, reason = line.cost_at_least_nano_usd, line.cost_unknown_reason
    return line.priced_as, None if reason else at_least, at_least, reason


def _measured(call: Observation, cost: CallCost) -> MeasuredObservation:
    return MeasuredObservation(*(astuple(call) + (occupancy(call),) + cost))  # noqa: RUF005 (no list between)
