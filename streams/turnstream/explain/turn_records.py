"""Finding one turn's records. Its job id names the partition, and its first event the time to start at."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import msgspec
from confluent_kafka import Message, murmur2

from turnstream.accounting import state
from turnstream.kafka import clients, offsets, schemas, topics
from turnstream.kafka.forwarding import Place, forwarded_from
from turnstream.kafka.framing import AvroReader
from turnstream.kafka.scanning import scan
from turnstream.model.decoding import UnknownKind, Unreadable, decode_event
from turnstream.model.events import Event
from turnstream.model.revision import TurnRevision
from turnstream.model.summary import TurnUsage
from turnstream.monitoring import groups
from turnstream.settings import Settings


@dataclass(frozen=True)
class LocatedEvent:
    """An event, at the place where its producer wrote it."""

    event: Event
    place: Place
    is_processed: bool


class TurnRecords:
    """Its methods block, and raise `TurnstreamError` or `KafkaException`. Times are in milliseconds."""

    def __init__(self, settings: Settings, job_id: str) -> None:
        self._settings = settings
        self._job_id = job_id
        self._key = job_id.encode()
        self._admin = clients.admin(settings)
        self._owner = murmur2(self._key, topics.require(self._admin, settings.changelog_topic).partitions)
        # First of all, so that whatever a processed event caused is there to be found.
        inputs = settings.observations_topic
        committed = groups.committed(settings, settings.app_id, {inputs: self._partitions(inputs)})
        self._processed = committed.get(inputs, {})

    def events(self, since: int) -> list[LocatedEvent]:
        """From the owner's partition, to which the workers forward all others."""
        topic = self._settings.observations_topic
        return list(self._events(offsets.at_time(self._admin, topic, [self._owner], since)))

    def events_not_yet_forwarded(self) -> list[LocatedEvent]:
        others = set(self._partitions(self._settings.observations_topic)) - {self._owner}
        return list(self._events({partition: self._processed.get(partition, 0) for partition in others}))

    def stored(self, since: int) -> state.Value | None:
        """The turn as last committed. Reading stops where it closed."""
        topic = self._settings.changelog_topic
        turn = None
        for record in self._keyed(topic, offsets.at_time(self._admin, topic, [self._owner], since)):
            turn = state.decode(value) if (value := record.value()) else None
            if isinstance(turn, state.ClosedTurn):
                break
        return turn

    def summary(self, since: int, *, is_certain: bool) -> TurnUsage | None:
        """With `is_certain`, looks on other partitions too: more may have been added since it was written."""
        topic = self._settings.turn_usage_topic
        partitions = self._partitions(topic)
        home = murmur2(self._key, len(partitions))
        for chosen in ([home], set(partitions) - {home} if is_certain else ()):
            for record in self._keyed(topic, offsets.at_time(self._admin, topic, list(chosen), since)):
                reader = AvroReader(self._settings, schemas.packaged("TurnUsage"))
                return msgspec.convert(reader.read(record.value()), TurnUsage)
        return None

    def revisions(self) -> list[TurnRevision]:
        """From every partition that its job id has had, if more were added. Each id comes once."""
        topic = topics.find(self._admin, self._settings.revisions_topic)
        reader = AvroReader(self._settings, schemas.packaged("Revision"))
        found: dict[str, TurnRevision] = {}
        if topic:
            homes = {murmur2(self._key, count) for count in range(1, topic.partitions + 1)}
            for record in self._keyed(topic.name, dict.fromkeys(homes, 0)):
                revision = msgspec.convert(reader.read(record.value()), TurnRevision)
                found.setdefault(revision.id, revision)
        return list(found.values())

    def rejects(self, since: int) -> list[dict[str, Any]]:
        """A record's first. A replay rejects it again, and as `late` if its turn has closed since."""
        topic = self._settings.rejects_topic
        found: dict[str, dict[str, Any]] = {}
        for record in self._mentioning(
            topic, offsets.at_time(self._admin, topic, list(self._partitions(topic)), since)
        ):
            try:
                reject = msgspec.json.decode(record.value() or b"", type=dict[str, Any])
            except msgspec.DecodeError:
                continue
            if reject.get("runtime_job_id") == self._job_id:
                place = [reject.get(name) for name in ("topic", "partition", "offset", "timestamp")]
                found.setdefault(repr(place), reject)
        return list(found.values())

    def _events(self, first: Mapping[int, int]) -> Iterator[LocatedEvent]:
        app = self._settings.app_id
        for record in self._mentioning(self._settings.observations_topic, first):
            try:
                event, origin = decode_event(record.value()), forwarded_from(record)
            except (Unreadable, UnknownKind):
                continue  # what is unreadable shows among the rejects
            partition, offset = record.partition() or 0, record.offset() or 0
            place = origin or Place(app, partition, offset, clients.timestamp_of(record))
            if event.runtime_job_id == self._job_id and place.app == app:
                yield LocatedEvent(event, place, offset < self._processed.get(partition, 0))

    def _mentioning(self, topic: str, first: Mapping[int, int]) -> Iterator[Message]:
        """Spares decoding other turns' JSON. With an escape in it, a record may spell the id otherwise."""
        for record in self._records(topic, first):
            if (value := record.value()) and (self._key in value or b"\\" in value):
                yield record

    def _keyed(self, topic: str, first: Mapping[int, int]) -> Iterator[Message]:
        return (record for record in self._records(topic, first) if record.key() == self._key)

    def _records(self, topic: str, first: Mapping[int, int]) -> Iterator[Message]:
        if first:
            with closing(scan(self._settings, topic, partitions=first, first=first)) as batches:
                for batch in batches:
                    yield from batch

    def _partitions(self, topic: str) -> range:
        return range(topics.require(self._admin, topic).partitions)
