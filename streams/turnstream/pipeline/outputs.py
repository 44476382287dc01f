"""The accounting's results to records, and to metrics once they are committed."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import get_args

import msgspec
from confluent_kafka import Message
from msgspec.structs import astuple

from turnstream import metrics
from turnstream.accounting import Result
from turnstream.kafka import framing, schemas
from turnstream.kafka.avro_batches import AvroWriter
from turnstream.kafka.clients import timestamp_of
from turnstream.kafka.forwarding import Place
from turnstream.logs import Seldom
from turnstream.model.events import KINDS, Event, ModelUsage
from turnstream.model.reject import Reject, RejectReason
from turnstream.model.summary import JobEvent, Summary, UnknownReason
from turnstream.runtime.batch import BY_KEY, Batch, Outgoing
from turnstream.settings import Settings

# Made before their first use, since `increase()` misses the first step of a series that starts above zero.
_EVENT_SERIES = [metrics.EVENTS.labels(kind) for kind in KINDS.values()]
_TOKEN_SERIES = [
    metrics.TOKENS.labels(name.removesuffix("_tokens")) for name in ModelUsage.__struct_fields__[1:]
]
_SUMMARY_SERIES = {
    reason: metrics.SUMMARIES.labels("unknown" if reason else "per_call_sum", reason or "")
    for reason in (None, *get_args(UnknownReason)[:-1])
}


class Outputs:
    """Building one publishes the schemas, so that no record is ever ahead of its schema."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._seldom = Seldom()
        written = {settings.turn_usage_topic: schemas.packaged("TurnUsage")}
        if settings.projection != "off":
            written[settings.job_events_topic] = schemas.packaged("JobEvent")
        headers = framing.publish(settings, written)
        self._avro: dict[str, Callable[[Sequence[Summary[int] | JobEvent]], Iterable[Outgoing]]] = {
            topic: partial(_avro_records, topic, AvroWriter(schema, headers[topic]))
            for topic, schema in written.items()
        }
        for reason in get_args(RejectReason):
            metrics.REJECTS.labels(reason)

    def publish(self, batch: Batch, result: Result) -> None:
        batch.send(self._avro[self._settings.turn_usage_topic], result.summaries)
        if result.feed:
            batch.send(self._avro[self._settings.job_events_topic], result.feed)
        rejects = [
            self.reject(origin, event.runtime_job_id, reason, detail, event)
            for origin, event, reason, detail in result.refusals
        ]
        self.send_rejects(batch, rejects)
        batch.after_commit(_counting(result))

    def reject(
        self,
        origin: Message | Place,
        job_id: str | None,
        reason: RejectReason,
        detail: str,
        event: Event | None = None,
    ) -> Reject:
        """A forwarded event is reported where its producer wrote it."""
        if isinstance(origin, Place):
            place = origin.partition, origin.offset, origin.timestamp
        else:
            place = origin.partition() or 0, origin.offset() or 0, timestamp_of(origin)
        return Reject(self._settings.observations_topic, *place, job_id, reason, detail, event)

    def send_rejects(self, batch: Batch, rejects: list[Reject]) -> None:
        if rejects:
            batch.send(self._reject_records, rejects)
            batch.after_commit(partial(self._report, rejects))

    def _reject_records(self, rejects: Sequence[Reject]) -> Iterator[Outgoing]:
        for value in map(msgspec.json.encode, rejects):
            yield self._settings.rejects_topic, value, None, BY_KEY, None

    def _report(self, rejects: list[Reject]) -> None:
        for reason, count in Counter(reject.reason for reject in rejects).items():
            metrics.REJECTS.labels(reason).inc(count)
            one = next(reject for reject in rejects if reject.reason == reason)
            self._seldom.warning(
                f"records rejected as {reason}",
                count=count,
                detail=one.detail,
                runtime_job_id=one.runtime_job_id,
                partition=one.partition,
                offset=one.offset,
            )


def _avro_records(
    topic: str, writer: AvroWriter, items: Sequence[Summary[int] | JobEvent]
) -> Iterator[Outgoing]:
    keys = [item.runtime_job_id.encode() for item in items]
    return zip(repeat(topic), writer.write(items), keys, repeat(BY_KEY), repeat(None))


def _counting(result: Result) -> Callable[[], None]:
    """Reads the figures now, so that the summaries need not be kept until the commit."""
    accepted = result.observations, result.transforms, result.outcomes
    steps = [*zip(_EVENT_SERIES, accepted, strict=True), (metrics.DUPLICATES, result.duplicates)]
    summaries = result.summaries
    reasons = Counter([summary.unknown_reason for summary in summaries])
    steps += [(_SUMMARY_SERIES[reason], count) for reason, count in reasons.items()]
    usages = [astuple(entry.usage) for summary in summaries for entry in summary.observed_by_model]
    columns = list(zip(*usages, strict=True))[1:]
    steps += [
        (series, sum(filter(None, counts))) for series, counts in zip(_TOKEN_SERIES, columns, strict=False)
    ]
    percents = [percent for one in summaries if (percent := one.context_occupancy_percent) is not None]

    def count() -> None:
        for series, step in steps:
            if step:
                series.inc(step)
        if percents:
            metrics.OCCUPANCY.observe_all(percents)

    return count
