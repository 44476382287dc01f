"""Records of the job-events feed."""

from msgspec.structs import astuple

from turnstream.accounting.calls import LineMatchers, line_of_call
from turnstream.accounting.summary import occupancy
from turnstream.model.events import KINDS, Event, Observation, ObservationEvent, TransformEvent
from turnstream.model.summary import JobEvent, MeasuredObservation, Summary
from turnstream.pricing.prices import Prices

_NO_LABELS: dict[str, str] = {}


def of_event(event: Event, at: int | None, prices: Prices, matchers: LineMatchers) -> JobEvent:
    job_id, session_id, turn_id, generation, _, trace_id, parent, labels, payload = astuple(event)
    kind, trace_id, parent = KINDS[type(event)], trace_id or None, parent or None
    record = JobEvent(
        kind, job_id, session_id, turn_id, generation, trace_id, parent, labels or _NO_LABELS, at
    )
    if type(event) is ObservationEvent:
        record.observation = measured(payload, at, prices, matchers)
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


def measured(
    call: Observation, at: int | None, prices: Prices, matchers: LineMatchers | None = None
) -> MeasuredObservation:
    """With the price that it would have in a line of its own."""
    record = MeasuredObservation(*astuple(call))
    record.context_occupancy_percent = occupancy(call)
    if call.scope != "per_call":
        record.cost_unknown_reason = "usage_unknown"
        return record
    line = line_of_call(call, at, prices, matchers)
    record.priced_as = line.priced_as
    record.cost_at_least_nano_usd = at_least = line.cost_at_least_nano_usd
    if reason := line.cost_unknown_reason:
        record.cost_unknown_reason = reason
    else:
        record.cost_nano_usd = at_least
    return record
