"""The accounting's results to records, and to metrics once they are committed."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import get_args

import msgspec
import prometheus_client
from confluent_kafka import Message
from msgspec.structs import astuple

from turnstream import metrics
from turnstream.accounting import Result
from turnstream.kafka import framing, schemas
from turnstream.kafka.avro_batches import AvroWriter
from turnstream.kafka.forwarding import Place
from turnstream.logs import Seldom
from turnstream.model.events import KINDS, Event, ModelUsage
from turnstream.model.reject import Reject, RejectReason
from turnstream.model.summary import JobEvent, TurnUsage, UnknownReason
from turnstream.runtime.batch import BY_KEY, Batch, Outgoing
from turnstream.settings import Settings

_TOKEN_KINDS = [name.removesuffix("_tokens") for name in ModelUsage.__struct_fields__[1:]]
_AVRO_RECORDS = 4096  # at a time, which bounds Arrow's memory


class Outputs:
    """Building one publishes the schemas, so that no record is ever ahead of its schema."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._seldom = Seldom()
        written = {settings.turn_usage_topic: schemas.packaged("TurnUsage")}
        if settings.projection != "off":
            written[settings.job_events_topic] = schemas.packaged("JobEvent")
        headers = framing.publish(settings, written)
        self._avro: dict[str, Callable[[Sequence[TurnUsage | JobEvent]], Iterable[Outgoing]]] = {
            topic: partial(_avro_records, topic, AvroWriter(schema, headers[topic]))
            for topic, schema in written.items()
        }
        _start_series_at_zero()

    def publish(self, batch: Batch, result: Result) -> None:
        batch.send(self._avro[self._settings.turn_usage_topic], result.summaries)
        if result.feed:
            batch.send(self._avro[self._settings.job_events_topic], result.feed)
        rejects = [
            self.reject(origin, event.runtime_job_id, reason, detail, event)
            for origin, event, reason, detail in result.refusals
        ]
        self.send_rejects(batch, rejects)
        batch.after_commit(partial(_count, result))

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
            timestamp = origin.timestamp()[1]
            place = origin.partition() or 0, origin.offset() or 0, timestamp if timestamp >= 0 else None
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
    topic: str, writer: AvroWriter, items: Sequence[TurnUsage | JobEvent]
) -> Iterator[Outgoing]:
    for first in range(0, len(items), _AVRO_RECORDS):
        some = items[first : first + _AVRO_RECORDS]
        keys = [item.runtime_job_id.encode() for item in some]
        yield from zip(repeat(topic), writer.write(some), keys, repeat(BY_KEY), repeat(None))


def _count(result: Result) -> None:
    for kind, count in zip(
        KINDS.values(), (result.observations, result.transforms, result.outcomes), strict=True
    ):
        if count:
            metrics.EVENTS.labels(kind).inc(count)
    metrics.DUPLICATES.inc(result.duplicates)
    if not (summaries := result.summaries):
        return
    for reason, count in Counter([summary.unknown_reason for summary in summaries]).items():
        _summaries_series(reason).inc(count)
    usages = [astuple(entry.usage) for summary in summaries for entry in summary.observed_by_model]
    for kind, counts in zip(_TOKEN_KINDS, list(zip(*usages, strict=True))[1:], strict=False):
        metrics.TOKENS.labels(kind).inc(sum(filter(None, counts)))
    percents = [summary.context_occupancy_percent for summary in summaries]
    metrics.OCCUPANCY.observe_all([percent for percent in percents if percent is not None])


def _summaries_series(reason: str | None) -> prometheus_client.Counter:
    return metrics.SUMMARIES.labels("unknown" if reason else "per_call_sum", reason or "")


def _start_series_at_zero() -> None:
    """`increase()` misses the first step of a series that starts above zero."""
    for kind in KINDS.values():
        metrics.EVENTS.labels(kind)
    for reason in get_args(RejectReason):
        metrics.REJECTS.labels(reason)
    for reason in (None, *get_args(UnknownReason)[:-1]):
        _summaries_series(reason)
