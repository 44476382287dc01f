"""Keeping the store level with the topics. After any failure it starts again from what the store holds."""

import dataclasses
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from turnstream.errors import TurnstreamError
from turnstream.kafka import clients
from turnstream.log_format import log
from turnstream.settings import Settings
from turnstream.store.contents import SCHEMAS, SUMMED, Coverage, Kind, later, now_millis
from turnstream.store.database import UsageStore
from turnstream.store.reading import Extent, TopicReader
from turnstream.store.tables import place, placed

_BATCH_BYTES: dict[Kind, int] = {
    "summaries": 80 << 20,
    "revisions": 16 << 20,
    "open": 16 << 20,
    "feed": 16 << 20,
}
_ROUND_SECONDS = 1.0
_IDLE_WRITE_MILLIS = 5000
_PATIENCE_SECONDS = 60
_STOP_SECONDS = 3
# Compaction drops a deletion after a day, so a store that has been away for long may have missed some.
_OPEN_TURNS_KEEP_MILLIS = 3_600_000
# No topic has this partition. It gives places to the records that come from the store's history.
_ARCHIVED_PARTITION = 32_767


@contextmanager
def following(settings: Settings, store: UsageStore) -> Iterator[None]:
    """Keeps the store current from threads of its own, and shows how far it is in the store's group."""
    stop, followers = threading.Event(), [Follower(settings, store, kind, shows_lag=True) for kind in SCHEMAS]
    # One that is waiting for a broker must not hold up the exit.
    threads = [threading.Thread(target=one.follow, args=[stop], daemon=True) for one in followers]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        give_up = time.monotonic() + _STOP_SECONDS
        for thread in threads:
            thread.join(max(give_up - time.monotonic(), 0))


def catch_up(settings: Settings, store: UsageStore, advance: Callable[[int], None] = lambda _: None) -> None:
    """Returns once the store is current. Raises `TurnstreamError`."""
    # Open turns come first, so that one that closes meanwhile has its summary read too.
    kinds: Sequence[Kind] = SUMMED[::-1]
    for _ in range(3):  # a long read leaves the other topics behind, and a new topic makes the store forget
        for kind in kinds:
            Follower(settings, store, kind).catch_up(advance)
        if not store.freshness().is_old:
            return


class Follower:
    """Of one topic. With `shows_lag`, it also commits its offsets to the store's group."""

    def __init__(self, settings: Settings, store: UsageStore, kind: Kind, *, shows_lag: bool = False) -> None:
        self.settings, self.store, self.kind, self.shows_lag = settings, store, kind, shows_lag
        self.topic = {
            "summaries": settings.turn_usage_topic,
            "revisions": settings.revisions_topic,
            "open": settings.open_turns_topic,
            "feed": settings.job_events_topic,
        }[kind]

    def catch_up(self, advance: Callable[[int], None] = lambda _: None) -> None:
        """Returns once the store has all that is in the topic now. Raises `TurnstreamError`."""
        try:
            with closing(_Session(self, threading.Event(), advance)) as session:
                session.read_to_the_end()
        except TurnstreamError as error:
            self.note(problem=str(error))
            raise

    def follow(self, stop: threading.Event) -> None:
        """Until `stop` is set."""
        while not stop.is_set():
            try:
                self.store.coverage(self.kind)  # mends it, even if Kafka is away
                with closing(_Session(self, stop, lambda _: None)) as session:
                    while not stop.is_set():
                        began = time.monotonic()
                        session.read_to_the_end()
                        stop.wait(began + _ROUND_SECONDS - time.monotonic())
            except Exception as error:  # the page goes on answering, and says why its data is old
                problem = str(error) if isinstance(error, TurnstreamError) else type(error).__name__
                if problem != self.store.progress[self.kind].problem:
                    log.warning("the store is not being updated", topic=self.topic, why=problem)
                self.note(problem=problem)
                stop.wait(_ROUND_SECONDS)

    def note(self, **changes: Any) -> None:
        self.store.progress[self.kind] = dataclasses.replace(self.store.progress[self.kind], **changes)


class _Session:
    """The Kafka clients of one attempt. A batch is written while the next is being read."""

    def __init__(self, follower: Follower, stop: threading.Event, advance: Callable[[int], None]) -> None:
        self._follower, self._stop, self._advance = follower, stop, advance
        self._store, self._kind, settings = follower.store, follower.kind, follower.settings
        self._coverage = self._store.coverage(self._kind)
        self._reader = TopicReader(
            settings,
            settings.store_group,
            follower.topic,
            SCHEMAS[self._kind],
            batch_bytes=_BATCH_BYTES[self._kind],
            is_compacted=self._kind == "open",
        )
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def read_to_the_end(self) -> None:
        follower = self._follower
        with clients.explained(f"read topic {follower.topic}"):
            asked_at = now_millis()
            ends = self._survey()
            heard_at, is_complete = time.monotonic(), False
            while not (is_complete or self._stop.is_set()):
                follower.note(behind=self._reader.behind(ends))
                batch, positions = self._reader.read_batch(ends, self._advance), self._reader.positions
                is_complete = not self._reader.behind(ends)
                if positions != self._coverage.positions:
                    heard_at = time.monotonic()
                elif time.monotonic() - heard_at > _PATIENCE_SECONDS:
                    raise TurnstreamError(f"cannot read {follower.topic} to its end: a transaction is open")
                elif not is_complete:
                    self._survey()  # raises if the broker has gone
                    continue
                elif asked_at - (self._coverage.complete_at or 0) < _IDLE_WRITE_MILLIS:
                    break
                self._write(
                    batch.table,
                    list(batch.deleted),
                    positions=positions,
                    unreadable=self._coverage.unreadable + batch.unreadable,
                    # An open turn is written again, or closed, so one that cannot be read is not lost.
                    lost_until=later(
                        self._coverage.lost_until, *(() if self._kind == "open" else batch.losses.values())
                    ),
                    complete_at=asked_at if is_complete else self._coverage.complete_at,
                )
        self._finish_writing()
        if is_complete:
            follower.note(complete_at=asked_at, behind=0, problem=None)

    def close(self) -> None:
        self._writer.shutdown()
        self._reader.close()

    def _survey(self) -> dict[int, int]:
        """Drops what the topic no longer has, takes up new partitions, and returns where each one ends."""
        self._finish_writing()
        if self._store.coverage(self._kind) != self._coverage:
            raise TurnstreamError("the store was lost, and is being read again from Kafka")
        extent = self._reader.survey()
        if extent is None and self._kind in ("revisions", "open"):
            extent = Extent("", {}, {})  # workers before 0.3 make neither topic, and write to neither
        if self._must_start_over(extent):
            self._forget()
        if extent is None:
            raise TurnstreamError(
                f"there is no topic {self._reader.topic}; start a worker, or check TURNSTREAM_APP_ID"
            )
        if self._coverage.topic_id is None:
            self._load_history(extent)
        held = self._coverage.positions | self._reader.positions
        missed = {one: start for one, start in extent.starts.items() if start > held.get(one, 0)}
        if extent.starts != self._coverage.starts or missed:
            lost_until = later(self._coverage.lost_until, self._lost_until(missed))
            positions = self._coverage.positions | missed
            self._write(None, starts=extent.starts, positions=positions, lost_until=lost_until)
        if missed.keys() & self._reader.positions.keys():
            raise TurnstreamError(f"records of {self._reader.topic} expired before the store had read them")
        if new := extent.starts.keys() - self._reader.positions.keys():
            self._reader.add({one: self._coverage.positions.get(one, 0) for one in new})
        return extent.ends

    def _must_start_over(self, extent: Extent | None) -> bool:
        held = self._coverage
        if held.topic_id is None:
            return False
        if extent is None or extent.topic_id != held.topic_id:
            return True
        if any(at > extent.ends.get(partition, -1) for partition, at in held.positions.items()):
            return True
        if self._kind == "open":
            return now_millis() - (held.complete_at or now_millis()) > _OPEN_TURNS_KEEP_MILLIS
        has_history = self._store.history is not None and self._kind != "feed"
        return has_history and any(start > held.positions.get(one, 0) for one, start in extent.starts.items())

    def _forget(self) -> None:
        self._store.forget(self._kind, self._coverage)
        self._coverage = Coverage()
        if self._reader.positions:
            raise TurnstreamError(f"topic {self._reader.topic} has changed, and is being read from its start")

    def _load_history(self, extent: Extent) -> None:
        """Until the topic's id is stored, a crash makes this happen again, and repeats count once."""
        positions: dict[int, int] = {}
        gap_until = None
        if self._store.history and (self._kind == "summaries" or self._kind == "revisions"):
            archived = self._store.history.read(self._kind, extent.topic_id)
            positions, gap_until = archived.positions, archived.gap_until
            for records in archived.batches:
                first = self._coverage.archived
                places = range(
                    place(_ARCHIVED_PARTITION, first), place(_ARCHIVED_PARTITION, first + len(records))
                )
                self._write(placed(records, places), archived=first + len(records))
                self._advance(len(records))
        self._write(
            None, topic_id=extent.topic_id, positions=positions, lost_until=gap_until, complete_at=None
        )

    def _lost_until(self, missed: dict[int, int]) -> int | None:
        """The records before these offsets are gone, and the store never had them."""
        if not missed or self._kind not in ("summaries", "revisions"):
            return None
        written_at = self._reader.written_at(missed)
        # Revisions are rare, so the first one left says little. If summaries expired too, age did it.
        if self._kind == "revisions" and self._summaries_have_expired():
            with suppress(TurnstreamError):  # the store need not be allowed to see the topic's settings
                return min(written_at, now_millis() - (self._reader.retention_millis() or 0))
        return written_at

    def _summaries_have_expired(self) -> bool:
        settings = self._follower.settings
        reader = TopicReader(settings, settings.store_group, settings.turn_usage_topic, SCHEMAS["summaries"])
        with closing(reader):
            extent = reader.survey()
        return extent is not None and any(extent.starts.values())

    def _write(self, table: pa.Table | None, deleted: Sequence[str] = (), **changes: object) -> None:
        self._finish_writing()
        before, self._coverage = self._coverage, replace(self._coverage, **changes)
        self._writing = self._writer.submit(self._store_then_commit, before, self._coverage, table, deleted)

    def _finish_writing(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _store_then_commit(
        self, before: Coverage, after: Coverage, table: pa.Table | None, deleted: Sequence[str]
    ) -> None:
        self._store.advance(self._kind, before, after, table, deleted)
        if table:
            self._follower.note(problem=None)
        if self._follower.shows_lag:
            self._reader.show_lag(after.positions)
