"""The events of a turn, as producers write them.

A payload settles its spelling when it is built, so two that mean the same are equal and encode alike.
"""

from datetime import datetime
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from turnstream.model.limits import MAX_BILLED_UNITS, MAX_PRICE_CONTEXT, Count, Id, Name

FailureCause = Literal[
    "incomplete",
    "context_window_exceeded",
    "rate_limited",
    "quota_exceeded",
    "overloaded",
    "authentication",
    "invalid_request",
    "content_filtered",
    "timeout",
    "connection",
    "invalid_response",
    "provider_error",
    "other",
]
Scope = Literal["per_call", "provider_snapshot"]
WindowSource = Literal["configured_model_endpoint", "native_pinned_config", "provider_reported"]
TransformSource = Literal["cognitive_core", "native_window", "tool_output_artifact"]
OutcomeStatus = Literal["completed", "failed", "cancelled", "uncertain"]
Hex = Annotated[str, Meta(pattern=r"^[0-9a-fA-F]+$(?!\n)", max_length=64)]
PriceContext = Annotated[dict[Name, Name], Meta(max_length=MAX_PRICE_CONTEXT)]
BilledUnits = Annotated[dict[Name, Count | None], Meta(max_length=MAX_BILLED_UNITS)]

FAILURE_CAUSES = frozenset(get_args(FailureCause))


class Record(Struct, omit_defaults=True, gc=False):
    """Leaves out absent fields. None refers back to itself, so the garbage collector can skip them."""


class ModelUsage(Struct, frozen=True, gc=False):
    """Token counts. None is unknown, never zero."""

    input_includes_cache: bool | None = None
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_write_input_tokens: Count | None = None
    reasoning_output_tokens: Count | None = None


NO_USAGE = ModelUsage()


class Observation(Record):
    """One model call, or one snapshot from an agent SDK."""

    id: Id
    scope: Scope | None = "per_call"
    sequence: Count | None = None
    model: Name | None = None
    service_tier: Name | None = None
    finish_reason: Name | None = None
    usage: ModelUsage | None = None
    failure_cause: str | None = None
    cache_write_1h_input_tokens: Count | None = None
    auxiliary: bool | None = None
    multi_pass: bool | None = None
    context_limit_tokens: Count | None = None
    context_window_source: WindowSource | None = None
    history_messages: Count | None = None
    history_bytes: Count | None = None
    model_messages: Count | None = None
    model_messages_bytes: Count | None = None
    estimated_input_tokens: Count | None = None
    usage_at_least: ModelUsage | None = None
    """What was certain of the counts that `usage` lacks. It enters lower bounds, and no total."""
    provider: Name | None = None
    """The price table's id for who served the call. Whoever names it vouches for the next two."""
    price_context: PriceContext | None = None
    billed_units: BilledUnits | None = None
    """A unit that is left out was not used. One that is None was, an unknown number of times."""
    stated_cost_nano_usd: Count | None = None
    """What the provider's reply says that the call cost. A gateway's or an SDK's estimate is not that."""
    uncounted: bool | None = None
    """It came after the turn's outcome, and no other event of the turn holds any of its usage.

    It adds to the turn's bounds even as a snapshot. A snapshot without a `sequence` is the rest of a call
    that is counted already, so it adds only its usage.
    """

    def __post_init__(self) -> None:
        if self.scope is None:
            self.scope = "per_call"
        if self.usage is not None and self.usage.input_tokens is None and self.usage == NO_USAGE:
            self.usage = None
        if self.failure_cause is not None and self.failure_cause not in FAILURE_CAUSES:
            self.failure_cause = "other"
        if self.auxiliary is False:
            self.auxiliary = None
        if self.multi_pass is False:
            self.multi_pass = None
        if self.uncounted is False:
            self.uncounted = None
        if self.context_limit_tokens == 0:
            self.context_limit_tokens = None


class Transform(Record):
    """A change made to the context before a call."""

    id: Id
    source: TransformSource
    before_bytes: Count | None = None
    after_bytes: Count | None = None
    dropped_messages: Count | None = None
    artifact_sha256: Hex | None = None

    def __post_init__(self) -> None:
        if self.artifact_sha256 is not None:
            self.artifact_sha256 = self.artifact_sha256.lower()
        if self.source != "tool_output_artifact":
            return
        for met, need in (
            (self.before_bytes is not None, "`before_bytes`"),
            (self.after_bytes is not None, "`after_bytes`"),
            (self.dropped_messages == 0, "`dropped_messages` of 0"),
            (len(self.artifact_sha256 or "") == 64, "`artifact_sha256` of 64 hex digits"),
        ):
            if not met:
                raise ValueError(f"Expected {need} with source tool_output_artifact")


class Outcome(Record):
    """How the producer says that the turn ended."""

    status: OutcomeStatus
    observation_count: Count | None = None
    fault_code: Name | None = None
    failure_cause: str | None = None
    reported_usage: ModelUsage | None = None
    last_call: Observation | None = None
    """The last main call, if more is known of it than its observation said. It is never counted."""

    def __post_init__(self) -> None:
        if self.reported_usage == NO_USAGE:
            self.reported_usage = None
        if self.failure_cause is not None and self.failure_cause not in FAILURE_CAUSES:
            self.failure_cause = "other"


class Envelope(Record, tag_field="kind", kw_only=True):
    """What every event has."""

    runtime_job_id: Id
    session_id: Id
    turn_id: Id
    generation: Count
    occurred_at: Annotated[datetime, Meta(tz=True)] | None = None
    trace_id: Name | None = None
    parent_job_id: Name | None = None
    labels: dict[Name, Name] | None = None


class ObservationEvent(Envelope, tag="model_observation", kw_only=True):
    observation: Observation


class TransformEvent(Envelope, tag="context_transform", kw_only=True):
    transform: Transform


class OutcomeEvent(Envelope, tag="turn_outcome", kw_only=True):
    outcome: Outcome


Event = ObservationEvent | TransformEvent | OutcomeEvent

KINDS: dict[type, str] = {kind: kind.__struct_config__.tag for kind in get_args(Event)}
