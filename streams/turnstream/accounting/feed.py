"""Records of the job-events feed."""

from msgspec.structs import astuple

from turnstream.accounting.summary import occupancy
from turnstream.model.events import KINDS, Event, ObservationEvent, TransformEvent
from turnstream.model.summary import JobEvent, MeasuredObservation, Summary


def of_event(event: Event, at: int | None) -> JobEvent:
    record = _about(KINDS[type(event)], event, at)
    if isinstance(event, ObservationEvent):
        record.observation = MeasuredObservation(*astuple(event.observation))
        record.observation.context_occupancy_percent = occupancy(event.observation)
    elif isinstance(event, TransformEvent):
        record.transform = event.transform
    else:
        record.outcome = event.outcome
    return record


def of_summary(summary: Summary[int]) -> JobEvent:
    record = _about("turn_usage", summary, summary.closed_at)
    record.usage = summary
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
