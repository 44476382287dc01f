"""Records of the job-events feed."""

from msgspec.structs import astuple

from turnstream.accounting.summary import occupancy
from turnstream.model.events import KINDS, Event, Observation, ObservationEvent, TransformEvent
from turnstream.model.limits import MAX_COUNT
from turnstream.model.summary import JobEvent, MeasuredObservation, Summary
from turnstream.pricing.card import USAGE_UNKNOWN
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
    record = MeasuredObservation(*astuple(call))
    record.context_occupancy_percent = occupancy(call)
    charge = USAGE_UNKNOWN
    if call.scope == "per_call":
        tariff = prices.tariff(call)
        record.priced_as = tariff.priced_as
        charge = tariff.charge(call, at)
    at_least, reason = charge
    if at_least is not None and at_least > MAX_COUNT:
        at_least, reason = USAGE_UNKNOWN
    record.cost_nano_usd = None if reason else at_least
    record.cost_at_least_nano_usd = at_least
    record.cost_unknown_reason = reason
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
