"""The accounting's results to records, and to metrics once they are committed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Any

from confluent_kafka import Message

from turnstream.accounting import Result
from turnstream.kafka import framing, schemas
from turnstream.kafka.avro_batches import AvroWriter
from turnstream.kafka.clients import timestamp_of
from turnstream.kafka.forwarding import Place
from turnstream.model.events import Event
from turnstream.model.reject import Reject, RejectReason
from turnstream.model.summary import JobEvent, Summary
from turnstream.pipeline.counting import counting
from turnstream.pipeline.rejects import Rejects
from turnstream.runtime.batch import BY_KEY, Batch, Outgoing
from turnstream.settings import Settings


class Outputs:
    """Building one publishes the schemas, so that no record is ever ahead of its schema."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.send_rejects = Rejects(settings.rejects_topic).send
        written = {settings.turn_usage_topic: schemas.packaged("TurnUsage")}
        if settings.projection != "off":
            written[settings.job_events_topic] = schemas.packaged("JobEvent")
        headers = framing.publish(settings, written)
        self._avro: dict[str, Callable[[Sequence[Summary[int] | JobEvent]], Iterable[Outgoing]]] = {
            topic: partial(_avro_records, topic, AvroWriter(schema, headers[topic]))
            for topic, schema in written.items()
        }

    def publish(self, batch: Batch, result: Result) -> None:
        batch.send(self._avro[self._settings.turn_usage_topic], result.summaries)
        if result.feed:
            batch.send(self._avro[self._settings.job_events_topic], result.feed)
        rejects = [
            self.reject(origin, event.runtime_job_id, reason, detail, event)
            for origin, event, reason, detail in result.refusals
        ]
        self.send_rejects(batch, rejects)
        batch.after_commit(counting(result))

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


def _avro_records(
    topic: str, writer: AvroWriter, items: Sequence[Summary[int] | JobEvent]
) -> Iterator[Outgoing]:
    keys = [item.runtime_job_id.encode() for item in items]
    return zip(repeat(topic), _encoded(writer, items), keys, repeat(BY_KEY), repeat(None))


def _encoded(writer: AvroWriter, items: Sequence[Any]) -> list[bytes]:
    """Feed events are encoded by kind, since nulls that come in one run cost next to nothing."""
    if not isinstance(items[0], JobEvent):
        return writer.write(items)
    kinds = [item.kind for item in items]
    order = sorted(range(len(items)), key=kinds.__getitem__)
    bodies = [b""] * len(items)
    for place, body in zip(order, writer.write([items[place] for place in order]), strict=True):
        bodies[place] = body
    return bodies
