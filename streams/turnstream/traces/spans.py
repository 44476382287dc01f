"""What is kept of a span, and the record that carries spans from the gateway to the workers.

These are stored data: a field is only ever added at the end of its type, with a default.
"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from turnstream.model.decoding import Unreadable
from turnstream.model.events import FailureCause
from turnstream.model.limits import MAX_LABELS, Count, Id, Name

# With every name and label at its limit, a span takes under 20 KB, so this many fit in a Kafka record.
_SPANS_IN_RECORD = 50

TraceId = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}$(?!\n)")]
Micros = Annotated[int, Meta(ge=0, le=2**64 // 1000)]
Counts = tuple[bool | None, Count | None, Count | None, Count | None, Count | None, Count | None]
"""The fields of a `ModelUsage`, without their names."""
StreamPart = Literal["start", "end"]
"""Logfire records a stream as a span that ends before the reply comes, and a log beside it at the end."""


class Compact(Struct, array_like=True, gc=False):
    pass


class Attribution(Compact):
    """Whose work a span is."""

    session: Id | None = None
    labels: Annotated[dict[Name, Name], Meta(max_length=MAX_LABELS)] | None = None


class ModelWork(Compact):
    """What a span says of a model's work. Whether it is a call depends on the spans around it."""

    counts: Counts | None = None
    is_partial: bool = False
    """The counts may be too low."""
    model: Name | None = None
    provider: Name | None = None
    response: int | None = None
    """A digest of the provider's id for its reply."""
    instrumentation: int = 0
    """A digest of the name of the library that made the span."""
    finish_reason: Name | None = None
    service_tier: Name | None = None
    failure_cause: FailureCause | None = None
    is_embedding: bool = False
    price_context: dict[Name, Name] | None = None
    billed_units: dict[Name, Count] | None = None
    hourly_cache_writes: Count | None = None
    is_output_partial: bool = False
    """Only the output may be too low."""
    is_sum: bool = False
    """An agent's span, whose counts add up those of calls that may have spans of their own."""
    compaction: tuple[Count, Count] | None = None
    """The input and output of a side call that the counts leave out."""


class Span(Compact):
    id: bytes
    parent: bytes
    """Empty for a root."""
    start: Micros
    end: Micros
    failed: bool = False
    attribution: Attribution | None = None
    work: ModelWork | None = None
    tool: Id | None = None
    service: Attribution | None = None
    """From the resource, which is every span's last resort."""
    observation_count: Count | None = None
    fails_parent: bool = False
    """It ran its parent's tool, and that failed."""
    stream_part: StreamPart | None = None
    is_counted: bool = False
    """By the Emitter of the turn in which it began, or by an earlier report of its trace."""

    @property
    def is_reportable(self) -> bool:
        return self.work is not None or self.tool is not None


class ReportedTrace(Compact):
    """What a trace's report leaves behind, so that a late span can be shown to be a call of its own."""

    outline: list[Span]
    """The calls that were counted, the spans above them, and those that give labels."""
    jobs: dict[int, str]
    """The turns so far, by a digest of their attribution."""
    forgotten_until: Micros = 0
    """Calls that began before this time may be missing from a long trace's outline."""


class SpanRecord(Compact, tag="spans.1"):
    trace_id: TraceId
    spans: list[Span]


pack = msgspec.msgpack.Encoder().encode
unpack_span = msgspec.msgpack.Decoder(Span).decode
_unpack_record = msgspec.msgpack.Decoder(SpanRecord).decode


def records_of(traces: Mapping[str, list[Span]]) -> Iterator[tuple[bytes, bytes]]:
    """Keys and values for the spans topic."""
    for trace_id, spans in traces.items():
        for first in range(0, len(spans), _SPANS_IN_RECORD):
            yield trace_id.encode(), pack(SpanRecord(trace_id, spans[first : first + _SPANS_IN_RECORD]))


def decode_record(raw: bytes | None) -> SpanRecord:
    """Raises `Unreadable`, and nothing else, whatever the bytes."""
    try:
        record: SpanRecord | None = _unpack_record(raw or b"")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        record = None
    if record is None or len(record.spans) > _SPANS_IN_RECORD:
        raise Unreadable("record: expected spans as `turnstream gateway` writes them")
    return record
