"""What readers get. The Avro schemas say what each field means."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Generic, Literal

from msgspec import Struct
from msgspec.structs import astuple, replace

from turnstream.model.events import (
    NO_USAGE,
    FailureCause,
    ModelUsage,
    Observation,
    Outcome,
    OutcomeStatus,
    Transform,
)
from turnstream.model.lines import CostUnknownReason as CostUnknownReason
from turnstream.model.lines import Line, Time
from turnstream.model.times import to_datetime, to_millis

SCHEMA_VERSION = 1

UnknownReason = Literal[
    "conflict",
    "capacity",
    "no_outcome",
    "uncertain_outcome",
    "provider_snapshot",
    "no_observation_count",
    "missing_observations",
    "no_observations",
    "other",  # never written: how a reader sees a reason that is newer than it is
]


class ModelTotals(Struct, gc=False):
    """A lower bound for one model, provider, tier and cache convention."""

    model: str | None
    service_tier: str | None
    call_count: int
    usage: ModelUsage
    cache_write_1h_input_tokens: int | None
    provider: str | None = None
    priced_as: str | None = None
    cost_at_least_nano_usd: int | None = None


class Summary(Struct, Generic[Time], gc=False):
    """The accounting gives its times in milliseconds, which Avro takes as they are."""

    schema_version: int
    id: str
    runtime_job_id: str
    session_id: str
    turn_id: str
    generation: int
    trace_id: str | None = None
    parent_job_id: str | None = None
    labels: dict[str, str] = {}
    accounting: Literal["per_call_sum", "unknown"] = "unknown"
    unknown_reason: UnknownReason | None = None
    call_count: int | None = None
    usage: ModelUsage = NO_USAGE
    usage_known_calls: int | None = None
    observed_by_model: list[ModelTotals] = []
    last_model: str | None = None
    finish_reason: str | None = None
    context_limit_tokens: int | None = None
    context_occupancy_percent: float | None = None
    failure_cause: FailureCause | None = None
    terminal_code: str | None = None
    status: OutcomeStatus | Literal["abandoned"] = "abandoned"
    reported_usage: ModelUsage | None = None
    transform_count: int = 0
    started_at: Time | None = None
    ended_at: Time | None = None
    closed_at: Time | None = None
    cost_nano_usd: int | None = None
    cost_at_least_nano_usd: int | None = None
    cost_unknown_reason: CostUnknownReason | None = None
    price_table: str | None = None
    lines: list[Line[Time]] = []
    """Empty only as version 0.1 or 0.2 wrote it: `summary_lines.with_lines` fills them in."""
    lines_are_complete: bool = False


class TurnUsage(Summary[datetime]):
    """What one turn used. A number is right, or it is None."""

    # Again, for tools that read the hints without filling in `Time`.
    started_at: datetime | None = None
    ended_at: datetime | None = None
    closed_at: datetime | None = None
    lines: list[Line[datetime]] = []


def with_datetimes(summary: Summary[int]) -> TurnUsage:
    return TurnUsage(*_with_times(summary, to_datetime))


def with_millis(dated: TurnUsage) -> Summary[int]:
    """The inverse of `with_datetimes`."""
    return Summary(*_with_times(dated, lambda moment: moment and to_millis(moment)))


def _with_times(summary: Summary[Any], convert: Callable[[Any], Any]) -> tuple[Any, ...]:
    converted = replace(
        summary,
        started_at=convert(summary.started_at),
        ended_at=convert(summary.ended_at),
        closed_at=convert(summary.closed_at),
        lines=[replace(line, period_start=convert(line.period_start)) for line in summary.lines],
    )
    return astuple(converted)


class MeasuredObservation(Observation):
    """An observation with what the pipeline adds to it."""

    context_occupancy_percent: float | None = None
    priced_as: str | None = None
    cost_nano_usd: int | None = None
    cost_at_least_nano_usd: int | None = None
    cost_unknown_reason: CostUnknownReason | None = None

    def __post_init__(self) -> None:
        """The observation's spelling is settled already."""


class JobEvent(Struct, gc=False):
    """A record of the job-events feed. The field that goes with `kind` is set."""

    kind: str
    runtime_job_id: str
    session_id: str
    turn_id: str
    generation: int
    trace_id: str | None
    parent_job_id: str | None
    labels: dict[str, str]
    occurred_at: int | None
    usage: Summary[int] | None = None
    observation: MeasuredObservation | None = None
    transform: Transform | None = None
    outcome: Outcome | None = None


# Which records the feed carries: none, all but the summaries, or all.
Projection = Literal["off", "legacy", "whole"]
