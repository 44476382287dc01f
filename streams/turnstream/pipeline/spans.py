"""The spans topic's records to the `assemble` agent, and its results to records and metrics."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from confluent_kafka import Message, murmur2

from turnstream import metrics
from turnstream.kafka.clients import timestamp_of
from turnstream.kafka.inputs import record_of
from turnstream.model.decoding import Unreadable
from turnstream.model.events import Event
from turnstream.model.reject import Reject, RejectReason
from turnstream.model.tool_call import ToolCall
from turnstream.pipeline.rejects import Rejects
from turnstream.runtime.batch import BY_KEY, Batch, Outgoing
from turnstream.runtime.codec import Codec
from turnstream.settings import Settings
from turnstream.traces import assembly, stored
from turnstream.traces.spans import Span, decode_record, pack
from turnstream.traces.turns import observation_of

TRACE_CODEC = Codec[stored.Value](stored.encode, stored.decode, stored.stored_deadline, stored.cached_bytes)

_SPAN_SERIES = [metrics.SPANS.labels(result) for result in ("accepted", "repeated", "late", "capacity")]
_TRACE_SERIES = [metrics.TRACES.labels(result) for result in ("reported", "empty")]
_LATE = "span: expected it before its trace was reported"
_TOO_LONG = f"trace: expected at most {assembly.MAX_SPANS:,} spans and {assembly.MAX_TRACE_BYTES >> 20} MiB"


@dataclass
class Arrivals:
    """By trace id: a batch's spans, and the first of its records that held any."""

    spans: dict[str, list[Span]] = field(default_factory=dict)
    origins: dict[str, Message] = field(default_factory=dict)


class SpanRecords:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._rejects = Rejects(settings.rejects_topic)

    def read(self, batch: Batch) -> Arrivals:
        """The traces that the batch's partition owns. Other records are rejected or forwarded."""
        arrivals = Arrivals()
        strays: list[Outgoing] = []
        rejects: list[Reject] = []
        for record in batch.records:
            try:
                held = decode_record(record.value())
            except Unreadable as problem:
                rejects.append(self._reject(record, None, problem.reason, problem.detail))
                continue
            key = held.trace_id.encode()
            owner = murmur2(key, batch.table_partitions)
            if owner != batch.partition:  # the topic has been given more partitions than the table has
                strays.append((batch.topic, pack(held), key, owner, None))
            elif arrivals.origins.setdefault(held.trace_id, record) is record:
                arrivals.spans[held.trace_id] = held.spans
            else:
                arrivals.spans[held.trace_id] += held.spans
        batch.send(iter, strays)
        self._rejects.send(batch, rejects)
        return arrivals

    def publish(self, batch: Batch, arrivals: Arrivals, result: assembly.Assembled) -> None:
        batch.send(self._records, result.records)
        origins = arrivals.origins
        rejects = [self._reject(origins[id], id, "capacity", _TOO_LONG) for id in result.over_capacity]
        rejects += [
            self._reject(origins[id], id, "late", _LATE, observation_of(id, span)) for id, span in result.late
        ]
        self._rejects.send(batch, rejects)
        steps = [result.accepted, result.repeated, len(result.late), result.dropped]
        steps += [result.reported_traces, result.empty_traces]
        for series, step in zip(_SPAN_SERIES + _TRACE_SERIES, steps, strict=True):
            if step:
                batch.after_commit(partial(series.inc, step))

    def _reject(
        self,
        origin: Message,
        trace_id: str | None,
        reason: RejectReason,
        detail: str,
        event: Event | None = None,
    ) -> Reject:
        place = origin.partition() or 0, origin.offset() or 0, timestamp_of(origin)
        return Reject(self._settings.spans_topic, *place, trace_id, reason, detail, event)

    def _records(self, items: Sequence[Event | ToolCall]) -> Iterator[Outgoing]:
        for item in items:
            topic, key, value = record_of(self._settings, item)
            yield topic, value, key, BY_KEY, None
