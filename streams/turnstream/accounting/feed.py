"""Records of the job-events feed."""

from msgspec.structs import astuple

from turnstream.accounting.calls import line_of_call
from turnstream.accounting.summary import occupancy
from turnstream.model.events import KINDS, Event, Observation, ObservationEvent, TransformEvent
from turnstream.model.summary import JobEvent, MeasuredObservation, Summary
from turnstream.pricing.prices import Prices


def of_event(event: Event, at: int | None, prices: Prices) -> JobEvent:
    record = _about(KINDS[type(event)], event, at)
    if isinstance(event, ObservationEvent):
        record.observation = measured(event.observation, at, prices)
    elif isinstance(event, TransformEvent):
        record.transform = event.transform
    else:
        record.outcome = event.outcome
    return record


def of_summary(summary: Summary[int]) -> JobEvent:
    record = _about("turn_usage", summary, summary.closed_at)
    record.usage = summary
    return record


def measured(call: Observation, at: int | None, prices: Prices) -> MeasuredObservation:
    """With the price that it would have in a line of its own."""
    record = MeasuredObservation(*astuple(call))
    record.context_occupancy_percent = occupancy(call)
    if call.scope != "per_call":
        record.cost_unknown_reason = "usage_unknown"
        return record
    line = line_of_call(call, at, prices)
    record.priced_as = line.priced_as
    record.cost_at_least_nano_usd = line.cost_at_least_nano_usd
    record.cost_unknown_reason = line.cost_unknown_reason
    if line.cost_unknown_reason is None:
        record.cost_nano_usd = line.cost_at_least_nano_usd
    return record


def _about(kind: str, source: Event | Summary[int], at: int | None) -> JobEvent:
    return JobEvent(
        kind,
        source.runtime_job_id,
        source.session_id,
        source.turn_id,
        source.generation,
        source.trace_id or None,
        source.parent_job_id or None,
        source.labels or {},
        at,
    )
