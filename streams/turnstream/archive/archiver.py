"""Keeping the archive level with the topics. After a failure it starts again from what the archive holds."""

import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Self

import pyarrow as pa

from turnstream import metrics
from turnstream.archive.delta import Overtaken
from turnstream.archive.tables import KINDS, Archive, RecordKind, TopicProgress, topic_key
from turnstream.archive.writer import ArchiveWriter, scratch_database
from turnstream.errors import TurnstreamError
from turnstream.kafka import clients
from turnstream.kafka.avro_tables import arrow_schema
from turnstream.log_format import log
from turnstream.model.times import to_datetime
from turnstream.settings import Settings
from turnstream.store.contents import SCHEMAS, now_millis
from turnstream.store.reading import Extent, TopicReader

# Each round that finds records writes a file to each table.
_ROUND_SECONDS = 5.0
_PATIENCE_SECONDS = 60
# A batch is in memory several times over while it is written, and revisions bring their turns along.
_BATCH_BYTES = {"summaries": 40 << 20, "revisions": 16 << 20}


class Archiver:
    def __init__(self, settings: Settings) -> None:
        Archive(settings)  # checks the address
        self.settings = settings
        self.problem: str | None = "starting"
        self.active_at = time.monotonic()
        self._writer: ArchiveWriter | None = None

    def catch_up(self, advance: Callable[[int], None] = lambda _: None) -> None:
        """Returns once the archive has all that is in the topics now. Raises `TurnstreamError`."""
        while True:
            with suppress(Overtaken), _Session(self, threading.Event(), advance) as session:
                return session.read_to_the_ends()
            time.sleep(random.random())

    def follow(self, stop: threading.Event) -> None:
        """Until `stop` is set."""
        while not stop.is_set():
            try:
                with _Session(self, stop, lambda _: None) as session:
                    while not stop.is_set():
                        began = time.monotonic()
                        session.read_to_the_ends()
                        stop.wait(began + _ROUND_SECONDS - time.monotonic())
            except Overtaken:  # another archiver is at work, so this one gives way for a while
                self.problem = None
            except Exception as error:
                problem = str(error) if isinstance(error, TurnstreamError) else type(error).__name__
                if problem != self.problem:
                    log.warning("the archive is not being updated", why=problem)
                self.problem, self._writer = problem, None
                metrics.ARCHIVE_FAILURES.inc()
            self.active_at = time.monotonic()
            stop.wait(_ROUND_SECONDS * random.uniform(0.5, 1.5))

    def writer(self) -> ArchiveWriter:
        """It outlasts a lost race, since its indexes take a while to read."""
        if self._writer is None:
            archive = Archive(self.settings)
            archive.create()
            self._writer = ArchiveWriter(archive, scratch_database())
        return self._writer


class _Session:
    """The Kafka clients of one attempt. A batch is written while the next is being read."""

    def __init__(self, archiver: Archiver, stop: threading.Event, advance: Callable[[int], None]) -> None:
        self._archiver, self._stop, self._advance = archiver, stop, advance
        self._writer = archiver.writer()
        self._archive = self._writer.archive
        self._progress: dict[RecordKind, TopicProgress] = {}
        self._writing: Future[None] | None = None

    def __enter__(self) -> Self:
        settings = self._archiver.settings
        with ExitStack() as owned:
            self._readers = {
                kind: owned.enter_context(
                    closing(
                        TopicReader(
                            settings,
                            settings.archive_group,
                            topic,
                            SCHEMAS[kind],
                            batch_bytes=_BATCH_BYTES[kind],
                        )
                    )
                )
                for kind, topic in self._archive.topics.items()
            }
            self._thread = owned.enter_context(ThreadPoolExecutor(1))
            self._owned = owned.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._owned.close()

    def read_to_the_ends(self) -> None:
        asked_at = time.time()
        # Revisions first: most then have their turn in the same round.
        extents = {kind: self._survey(kind) for kind in reversed(KINDS)}
        # After the survey, or what another archiver has copied and Kafka has dropped would look lost.
        self._archive.refresh()
        self._writer.finish()
        for kind in KINDS:
            with clients.explained(f"read topic {self._archive.topics[kind]}"):
                self._take_up(kind, extents[kind])
                self._read(kind, extents[kind])
                self._readers[kind].show_lag(self._progress[kind].positions)  # an earlier one may have failed
        if not self._stop.is_set():
            metrics.ARCHIVE_CURRENT_AT.set(asked_at)
            metrics.ARCHIVE_GAPS.set(len(self._archive.gaps.read(["id"])))
            for table in self._archive.tables:
                table.tidy()
        self._archiver.problem, self._archiver.active_at = None, time.monotonic()

    def _survey(self, kind: RecordKind) -> Extent:
        topic = self._archive.topics[kind]
        with clients.explained(f"read topic {topic}"):
            extent = self._readers[kind].survey()
        if extent is None:
            raise TurnstreamError(f"there is no topic {topic}; start a worker, or check TURNSTREAM_APP_ID")
        return extent

    def _take_up(self, kind: RecordKind, extent: Extent) -> None:
        """Notes what was lost unread, and starts on the partitions that are not being read yet."""
        reader, stored = self._readers[kind], self._archive.progress(kind)
        if self._progress.setdefault(kind, stored) != stored:
            raise Overtaken
        had = stored.positions if stored.is_on(extent.topic_id) else {}
        if stored.topic_key is not None and not stored.is_on(extent.topic_id):
            self._note_gap(stored.topic, "replaced", extent.topic_id, now_millis())
        if lost := {one: start for one, start in extent.starts.items() if start > had.get(one, 0)}:
            self._note_gap(stored.topic, "expired", f"{extent.topic_id}/{lost}", reader.written_at(lost))
        # A log that has become shorter is read again, which is safe since repeats are dropped.
        positions = {
            one: had[one] if start <= had.get(one, -1) <= extent.ends[one] else start
            for one, start in extent.starts.items()
        }
        wanted = TopicProgress(stored.topic, topic_key(extent.topic_id), positions)
        if wanted != stored:
            self._write(kind, arrow_schema(SCHEMAS[kind]).empty_table(), wanted)
        if reader.positions and wanted != stored:
            self._finish_writing()
            raise Overtaken  # by Kafka: a new session reads from the new positions
        if not reader.positions:
            reader.add(positions)

    def _read(self, kind: RecordKind, extent: Extent) -> None:
        reader, heard_at = self._readers[kind], time.monotonic()
        while reader.behind(extent.ends) and not self._stop.is_set():
            batch = reader.read_batch(extent.ends)
            after = replace(self._progress[kind], positions=dict(reader.positions))
            if after != self._progress[kind]:
                for cause, until in batch.losses.items():
                    self._finish_writing()
                    self._note_gap(after.topic, cause, f"{extent.topic_id}/{until}", until)
                self._write(kind, batch.table.drop_columns("place"), after)
                heard_at = self._archiver.active_at = time.monotonic()
            elif time.monotonic() - heard_at > _PATIENCE_SECONDS:
                raise TurnstreamError(f"cannot read {after.topic} to its end: a transaction is open")
            else:
                reader.survey()  # raises if the broker has gone
        self._finish_writing()

    def _note_gap(self, topic: str, cause: str, where: str, until: int) -> None:
        """Before the offsets move past it, so that a crash cannot hide it."""
        gaps, id = self._archive.gaps, f"{cause}/{where}"
        if id not in gaps.read(["id"])["id"].to_pylist():
            row = {"id": id, "topic": topic, "cause": cause, "lost_until": to_datetime(until)}
            gaps.append(pa.Table.from_pylist([row], gaps.schema))
            log.warning("records were lost before they were archived", topic=topic, cause=cause)

    def _write(self, kind: RecordKind, records: pa.Table, after: TopicProgress) -> None:
        self._finish_writing()
        before, self._progress[kind] = self._progress[kind], after
        self._writing = self._thread.submit(self._add, kind, records, before, after)

    def _add(self, kind: RecordKind, records: pa.Table, before: TopicProgress, after: TopicProgress) -> None:
        metrics.ARCHIVE_RECORDS.labels(kind).inc(self._writer.add(kind, records, before, after))
        self._readers[kind].show_lag(after.positions)
        self._advance(len(records))

    def _finish_writing(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()
