"""The accounting's results to records, and to metrics once they are committed."""

from collections.abc import Iterator, Sequence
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
from turnstream.model.revision import lost_input
from turnstream.model.summary import JobEvent, Summary
from turnstream.pipeline.counting import counting
from turnstream.pipeline.rejects import Rejects
from turnstream.runtime.batch import BY_KEY, Batch, Outgoing, Output
from turnstream.settings import Settings


class Outputs:
    """Building one publishes the schemas, so that no record is ever ahead of its schema."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.send_rejects = Rejects(settings.rejects_topic).send
        summaries = schemas.packaged("TurnUsage")
        written = {
            settings.turn_usage_topic: summaries,
            settings.open_turns_topic: summaries,
            settings.revisions_topic: schemas.packaged("Revision"),
        }
        self.topics = (*written, settings.job_events_topic, settings.rejects_topic)
        if settings.projection != "off":
            written[settings.job_events_topic] = schemas.packaged("JobEvent")
        headers = framing.publish(settings, written)
        self._writers = {topic: AvroWriter(schema, headers[topic]) for topic, schema in written.items()}
        self._avro: dict[str, Output[Any]] = {topic: partial(self._records, topic) for topic in written}

    def publish(self, batch: Batch, result: Result) -> None:
        settings = self._settings
        batch.send(self._avro[settings.turn_usage_topic], result.summaries)
        batch.send(self._avro[settings.revisions_topic], result.revisions)
        open_turns: list[Summary[int] | bytes] = [*result.no_longer_open, *result.shown]
        # As one output, so that no turn is shown after its deletion.
        batch.send(self._open_turn_records, open_turns)
        if result.feed:
            batch.send(self._avro[settings.job_events_topic], result.feed)
        rejects = [
            self.reject(origin, event.runtime_job_id, reason, detail, event)
            for origin, event, reason, detail in result.refusals
        ]
        self.send_rejects(batch, rejects)
        self.publish_loss(batch)
        batch.after_commit(counting(result))

    def publish_loss(self, batch: Batch) -> None:
        """Turns that lost every event have no summary, so only this keeps readers' sums from being exact."""
        if batch.lost_from is not None:
            loss = lost_input(batch.topic, batch.partition, batch.lost_from, batch.now)
            batch.send(self._avro[self._settings.revisions_topic], [loss])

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

    def _records(self, topic: str, items: Sequence[Any]) -> Iterator[Outgoing]:
        keys = [item.runtime_job_id.encode() for item in items]
        return zip(repeat(topic), _encoded(self._writers[topic], items), keys, repeat(BY_KEY), repeat(None))

    def _open_turn_records(self, items: Sequence[Summary[int] | bytes]) -> list[Outgoing]:
        """A key alone deletes its turn."""
        topic = self._settings.open_turns_topic
        shown = self._records(topic, [item for item in items if not isinstance(item, bytes)])
        return [
            (topic, None, item, BY_KEY, None) if isinstance(item, bytes) else next(shown) for item in items
        ]


def _encoded(writer: AvroWriter, items: Sequence[Any]) -> list[bytes]:
    """Feed events are encoded by kind, since nulls that come in one run cost next to nothing."""
    if not (items and isinstance(items[0], JobEvent)):
        return writer.write(items)
    kinds = [item.kind for item in items]
    order = sorted(range(len(items)), key=kinds.__getitem__)
    bodies = [b""] * len(items)
    for place, body in zip(order, writer.write([items[place] for place in order]), strict=True):
        bodies[place] = body
    return bodies
