"""Keeping the store level with one topic. After any failure it starts again from what the store holds."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

import pyarrow as pa
from confluent_kafka import ConsumerGroupTopicPartitions, Message, TopicPartition
from msgspec.structs import replace

from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, offsets, topics
from turnstream.kafka.avro_tables import AvroTableReader
from turnstream.kafka.fetcher import Fetcher
from turnstream.log_format import log
from turnstream.settings import Settings
from turnstream.store.database import SCHEMAS, Kind, Source, Store, place, placed

# One of DuckDB's row groups, which it compresses once and writes without its log.
BATCH_RECORDS = 122_880
_BATCH_BYTES = {"summaries": 80 << 20, "feed": 16 << 20}
_FETCH_RECORDS = 8192
_ROUND_SECONDS = 1.0
_IDLE_WRITE_MILLIS = 5000
_PATIENCE_SECONDS = 60


class Follower:
    """With `shows_lag`, it also commits its offsets to the store's group. Nothing reads them back."""

    def __init__(self, settings: Settings, store: Store, kind: Kind, *, shows_lag: bool = False) -> None:
        self.topic = settings.turn_usage_topic if kind == "summaries" else settings.job_events_topic
        self.complete_at = store.source(kind).complete_at
        """Like `Source.complete_at`, which an idle follower writes less often."""
        self.problem: str | None = None
        self.behind = 0
        self.settings, self.store, self.kind, self.shows_lag = settings, store, kind, shows_lag

    def catch_up(self, advance: Callable[[int], None] = lambda _: None) -> None:
        """Returns once the store has all that is in the topic now. Raises `TurnstreamError`."""
        with closing(_Session(self, threading.Event(), advance)) as session:
            session.read_to_the_end()

    def follow(self, stop: threading.Event) -> None:
        """Until `stop` is set."""
        while not stop.is_set():
            try:
                self.store.source(self.kind)  # mends it, even if Kafka is away
                with closing(_Session(self, stop, lambda _: None)) as session:
                    while not stop.is_set():
                        began = time.monotonic()
                        session.read_to_the_end()
                        stop.wait(began + _ROUND_SECONDS - time.monotonic())
            except Exception as error:  # the page goes on answering, and says why its data is old
                problem = str(error) if isinstance(error, TurnstreamError) else type(error).__name__
                if problem != self.problem:
                    log.warning("the store is not being updated", topic=self.topic, why=problem)
                self.problem = problem
                stop.wait(_ROUND_SECONDS)


class _Session:
    """The Kafka clients of one attempt. A batch is written while the next is being read."""

    def __init__(self, follower: Follower, stop: threading.Event, advance: Callable[[int], None]) -> None:
        self._follower, self._stop, self._advance = follower, stop, advance
        self._admin = clients.admin(follower.settings)
        self._avro = AvroTableReader(follower.settings, SCHEMAS[follower.kind])
        self._fetcher = Fetcher(follower.settings, follower.settings.store_group, follower.topic)
        self._source = follower.store.source(follower.kind)
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def read_to_the_end(self) -> None:
        follower = self._follower
        with clients.explained(f"read topic {follower.topic}"):
            asked_at = time.time_ns() // 1_000_000
            ends = self._survey()
            heard_at, is_complete = time.monotonic(), False
            while not (is_complete or self._stop.is_set()):
                table, unreadable = self._read_batch(ends)
                positions = dict(self._fetcher.positions)
                is_complete = not follower.behind
                if positions != self._source.positions:
                    heard_at, follower.problem = time.monotonic(), None
                elif time.monotonic() - heard_at > _PATIENCE_SECONDS:
                    raise TurnstreamError(f"cannot read {follower.topic} to its end: a transaction is open")
                elif not is_complete:
                    self._survey()  # raises if the broker has gone
                    continue
                elif asked_at - (self._source.complete_at or 0) < _IDLE_WRITE_MILLIS:
                    break
                complete_at = asked_at if is_complete else self._source.complete_at
                unreadable += self._source.unreadable
                self._write(table, positions=positions, unreadable=unreadable, complete_at=complete_at)
        self._finish_writing()
        if is_complete:
            follower.complete_at, follower.problem = asked_at, None

    def close(self) -> None:
        self._writer.shutdown()
        self._fetcher.close()

    def _survey(self) -> dict[int, int]:
        """Drops what the topic no longer has, takes up new partitions, and returns where each one ends."""
        follower = self._follower
        self._finish_writing()
        if follower.store.source(follower.kind) != self._source:
            raise TurnstreamError("the store was lost, and is being read again from Kafka")
        topic = topics.find(self._admin, follower.topic)
        if topic is None:
            self._forget()
            raise TurnstreamError(
                f"there is no topic {follower.topic}; start a worker, or check TURNSTREAM_APP_ID"
            )
        starts = offsets.starts(self._admin, topic.name, range(topic.partitions))
        ends = offsets.ends(self._admin, topic.name, range(topic.partitions))
        is_ahead = any(at > ends.get(partition, -1) for partition, at in self._source.positions.items())
        if topic.id != self._source.topic_id or is_ahead:
            self._forget()
            if self._fetcher.positions:
                raise TurnstreamError(f"topic {topic.name} was replaced, and is being read from its start")
        if starts != self._source.starts:
            self._write(None, topic_id=topic.id, starts=starts)
        if new := starts.keys() - self._fetcher.positions.keys():
            self._fetcher.add({one: max(starts[one], self._source.positions.get(one, 0)) for one in new})
        return ends

    def _forget(self) -> None:
        if self._source != Source():
            self._follower.store.advance(self._follower.kind, self._source, Source())
            self._source, self._follower.complete_at = Source(), None

    def _read_batch(self, ends: dict[int, int]) -> tuple[pa.Table, int]:
        """The records that could be read, with their places, and how many could not."""
        parts, count, size, unreadable = [self._decoded([], [])], 0, 0, 0
        give_up = time.monotonic() + 2 * _ROUND_SECONDS
        while True:
            positions = self._fetcher.positions
            self._follower.behind = sum(max(0, end - positions[one]) for one, end in ends.items())
            is_full = count >= BATCH_RECORDS or size >= _BATCH_BYTES[self._follower.kind]
            if is_full or not self._follower.behind or time.monotonic() > give_up:
                return pa.concat_tables(parts).combine_chunks(), unreadable
            values: list[bytes | None] = []
            places: list[int] = []
            fetched = self._fetcher.fetch(min(_FETCH_RECORDS, BATCH_RECORDS - count), 0.2)
            for partition, records in fetched.items():
                values += map(Message.value, records)
                places += map(place(partition, 0).__add__, map(Message.offset, records))  # type: ignore[arg-type]
            if values:
                parts.append(part := self._decoded(values, places))
                count, size = count + len(values), size + part.get_total_buffer_size()
                unreadable += len(values) - len(part)
                self._advance(len(values))

    def _decoded(self, values: list[bytes | None], places: list[int]) -> pa.Table:
        table, unreadable = self._avro.read(values)
        if unreadable:
            partition, offset = divmod(places[min(unreadable)], place(1, 0))
            where = {"topic": self._follower.topic, "partition": partition, "offset": offset}
            log.warning("passed over records that cannot be read", count=len(unreadable), **where)
            places = [one for index, one in enumerate(places) if index not in unreadable]
        return placed(table, places)

    def _write(self, table: pa.Table | None, **changes: object) -> None:
        self._finish_writing()
        before, self._source = self._source, replace(self._source, **changes)
        self._writing = self._writer.submit(self._store_then_commit, before, self._source, table)

    def _finish_writing(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _store_then_commit(self, before: Source, after: Source, table: pa.Table | None) -> None:
        follower = self._follower
        follower.store.advance(follower.kind, before, after, table)
        if follower.shows_lag and after.positions:
            read = [TopicPartition(follower.topic, *position) for position in after.positions.items()]
            # Not waited for: a commit that fails only leaves the lag too high until the next.
            request = ConsumerGroupTopicPartitions(follower.settings.store_group, read)
            self._admin.alter_consumer_group_offsets([request], request_timeout=clients.REQUEST_SECONDS)
