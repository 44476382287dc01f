"""Reading one output topic in large batches of Arrow rows, for the store and for the archive."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc
from confluent_kafka import Message, TopicPartition

from turnstream.kafka import clients, offsets, topics
from turnstream.kafka.avro_tables import AvroTableReader
from turnstream.kafka.fetcher import Fetcher
from turnstream.kafka.scanning import scan
from turnstream.kafka.schemas import Schema
from turnstream.kafka.stalls import Watched
from turnstream.log_format import log
from turnstream.settings import Settings
from turnstream.store.contents import later, now_millis
from turnstream.store.tables import ROW_GROUP, place, placed

BATCH_RECORDS = 2 * ROW_GROUP
_FETCH_RECORDS = 8192
_BATCH_SECONDS = 2
_AVRO_FRAMINGS = (b"\x00", b"\xc3\x01")


@dataclass(frozen=True)
class Extent:
    topic_id: str
    starts: dict[int, int]
    ends: dict[int, int]


@dataclass
class TableBatch:
    table: pa.Table
    """The records that could be read, with their places."""
    unreadable: int = 0
    losses: dict[str, int] = field(default_factory=dict)
    """Up to when turns may be missing, by cause: an `unreadable` record of ours, or a `lost_input`."""
    deleted: set[str] = field(default_factory=set)
    """In a compacted topic, the keys whose last record deletes them."""

    def note_loss(self, cause: str, times: Iterable[int]) -> None:
        if (until := later(self.losses.get(cause), *times)) is not None:
            self.losses[cause] = until


class TopicReader:
    """Its methods block, and raise `KafkaException` or `TurnstreamError`."""

    def __init__(
        self,
        settings: Settings,
        group: str,
        topic: str,
        schema: Schema,
        *,
        batch_bytes: int = 80 << 20,
        is_compacted: bool = False,
    ) -> None:
        self.topic = topic
        self._settings = settings
        self._batch_bytes, self._is_compacted = batch_bytes, is_compacted
        self._admin = clients.admin(settings)
        self._avro = AvroTableReader(settings, schema)
        self._fetcher = Fetcher(settings, group, topic)
        # Not the admin client, whose commit can abort the process if it times out in an outage.
        self._committer = Watched(f"lag of {topic}", topic, lambda: clients.consumer(settings, group))

    @property
    def positions(self) -> dict[int, int]:
        return dict(self._fetcher.positions)

    def survey(self) -> Extent | None:
        """None if there is no such topic."""
        topic = topics.find(self._admin, self.topic)
        if topic is None:
            return None
        asked = self._admin, self.topic, range(topic.partitions)
        return Extent(topic.id, offsets.starts(*asked), offsets.ends(*asked))

    def add(self, positions: dict[int, int]) -> None:
        """Takes up these partitions."""
        self._fetcher.add(positions)

    def behind(self, ends: Mapping[int, int]) -> int:
        return sum(max(0, end - self._fetcher.positions[one]) for one, end in ends.items())

    def read_batch(
        self, ends: Mapping[int, int], advance: Callable[[int], None] = lambda _: None
    ) -> TableBatch:
        """Until it has reached `ends`, or is full, or a few seconds have passed."""
        batch = TableBatch(placed(self._avro.read([]).table, []))
        parts, count, size, give_up = [batch.table], 0, 0, time.monotonic() + _BATCH_SECONDS
        while self.behind(ends) and count < BATCH_RECORDS and size < self._batch_bytes:
            if fetched := self._fetcher.fetch(min(_FETCH_RECORDS, BATCH_RECORDS - count), 0.2):
                parts.append(part := self._decoded(fetched, batch))
                records = sum(map(len, fetched.values()))
                count, size = count + records, size + part.get_total_buffer_size()
                advance(records)
            if time.monotonic() > give_up:
                break
        batch.table = pa.concat_tables(parts).combine_chunks()
        if self.topic == self._settings.revisions_topic:
            lost = batch.table.filter(pc.field("kind") == "lost_input")
            batch.note_loss("lost_input", lost["revised_at"].drop_null().cast(pa.int64()).to_pylist())
        return batch

    def written_at(self, starts: Mapping[int, int]) -> int:
        """A time by which every record before these offsets had been written, in milliseconds."""
        times = []
        for partition, start in starts.items():
            found = scan(self._settings, self.topic, partitions=[partition], first={partition: start})
            with closing(found):
                first = next(found, None)
            times.append((first and clients.timestamp_of(first[0])) or now_millis())
        return max(times)

    def retention_millis(self) -> int | None:
        """None if records do not expire by their age alone."""
        config = topics.config(self._admin, self.topic)
        millis = int(config.get("retention.ms", -1))
        return millis if millis > 0 and config.get("retention.bytes") == "-1" else None

    def show_lag(self, positions: Mapping[int, int]) -> None:
        """Commits them to the group. Not waited for: a failure only leaves the lag too high for a while."""
        if read := [TopicPartition(self.topic, *position) for position in positions.items()]:
            consumer = self._committer.client
            consumer.consume(100, 0)  # earlier answers and errors would pile up
            consumer.commit(offsets=read, asynchronous=True)

    def close(self) -> None:
        self._fetcher.close()
        self._committer.close()

    def _decoded(self, fetched: dict[int, list[Message]], batch: TableBatch) -> pa.Table:
        records: list[Message] = []
        places: list[int] = []
        for partition, some in fetched.items():
            records += (some := _without_deletions(some, batch.deleted) if self._is_compacted else some)
            places += map(place(partition, 0).__add__, map(Message.offset, some))  # type: ignore[arg-type]
        table, unreadable = self._avro.read(list(map(Message.value, records)))
        if unreadable:
            bad = [records[index] for index in sorted(unreadable)]
            where = {"topic": self.topic, "partition": bad[0].partition(), "offset": bad[0].offset()}
            log.warning("passed over records that cannot be read", count=len(bad), **where)
            framed = [one for one in bad if (one.value() or b"").startswith(_AVRO_FRAMINGS)]
            batch.note_loss("unreadable", (clients.timestamp_of(one) or now_millis() for one in framed))
            batch.unreadable += len(bad)
            places = [one for index, one in enumerate(places) if index not in unreadable]
        return placed(table, places)


def _without_deletions(records: list[Message], deleted: set[str]) -> list[Message]:
    for record in records:
        key = (record.key() or b"").decode(errors="replace")
        (deleted.add if record.value() is None else deleted.discard)(key)
    return [record for record in records if record.value() is not None]
