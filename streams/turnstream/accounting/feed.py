"""Records of the job-events feed."""

from msgspec.structs import astuple

from turnstream.accounting.calls import Price
from turnstream.accounting.summary import occupancy
from turnstream.model.events import KINDS, Event, Observation, ObservationEvent, TransformEvent
from turnstream.model.limits import MAX_COUNT
from turnstream.model.summary import JobEvent, MeasuredObservation, Summary
from turnstream.pricing.card import USAGE_UNKNOWN
from turnstream.pricing.prices import Prices


def of_event(event: Event, at: int | None, prices: Prices, price: Price | None) -> JobEvent:
    record = _about(KINDS[type(event)], event, at)
    if isinstance(event, ObservationEvent):
        record.observation = measured(event.observation, at, prices, price)
    elif isinstance(event, TransformEvent):
        record.transform = event.transform
    else:
        record.outcome = event.outcome
    return record


def of_summary(summary: Summary[int]) -> JobEvent:
    record = _about("turn_usage", summary, summary.closed_at)
    record.usage = summary
    return record


def measured(
    call: Observation, at: int | None, prices: Prices, price: Price | None = None
) -> MeasuredObservation:
    """Works out the price, unless it is given."""
    priced_as, at_least, reason = price or _price_of(call, at, prices)
    if at_least is not None and at_least > MAX_COUNT:
        at_least, reason = USAGE_UNKNOWN
    added = occupancy(call), priced_as, None if reason else at_least, at_least, reason
    return MeasuredObservation(*(astuple(call) + added))


def _price_of(call: Observation, at: int | None, prices: Prices) -> Price:
    if call.scope != "per_call":
        return None, *USAGE_UNKNOWN
    tariff = prices.tariff(call)
    return tariff.priced_as, *tariff.charge(call, at)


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
