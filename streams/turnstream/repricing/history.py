"""Each closed turn with its revisions, from the topics, in memory that does not grow with them."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, TypeVar

import msgspec
import pyarrow as pa

from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, offsets, topics
from turnstream.kafka.arrow_rows import structs
from turnstream.kafka.avro_tables import AvroTableReader
from turnstream.kafka.scanning import scan
from turnstream.kafka.schemas import packaged
from turnstream.model.revision import Revision
from turnstream.model.summary import Summary
from turnstream.model.summary_lines import with_lines
from turnstream.model.times import to_millis
from turnstream.reports.matching import SummaryFilter
from turnstream.reports.query import Query
from turnstream.repricing.changes import PricedTurn
from turnstream.settings import Settings

T = TypeVar("T")

_TURN_FIELDS = ("id", "runtime_job_id", "lines", "price_table")
_REVISION_FIELDS = ("id", "kind", "runtime_job_id", "target", "number", "lines", "price_table")


class PublishedTurns:
    def __init__(self, settings: Settings, query: Query) -> None:
        self.unreadable = 0
        """Records of the two topics that were passed over."""
        self._settings, self._since = settings, query.since
        self._summaries = AvroTableReader(settings, packaged("TurnUsage"))
        self._revisions = AvroTableReader(settings, packaged("Revision"))
        self._matcher = SummaryFilter(query) if query.where or query.since or query.until else None

    def size(self) -> int:
        """About how many records there are to read."""
        admin, size = clients.admin(self._settings), 0
        for topic in (self._settings.turn_usage_topic, self._settings.revisions_topic):
            partitions = range(topics.require(admin, topic).partitions)
            with clients.explained(f"read topic {topic}"):
                size += sum(offsets.ends(admin, topic, partitions).values())
                size -= sum(offsets.starts(admin, topic, partitions).values())
        return size

    def has_lost_turns(self) -> bool:
        """Whether the topic has dropped turns that may be of the period."""
        admin, topic = clients.admin(self._settings), self._settings.turn_usage_topic
        partitions = range(topics.require(admin, topic).partitions)
        with clients.explained(f"read topic {topic}"):
            starts = offsets.starts(admin, topic, partitions)
            firsts = offsets.ends(admin, topic, partitions)
            firsts |= offsets.at_time(admin, topic, partitions, to_millis(self._since) if self._since else 0)
        return any(start and firsts[partition] <= start for partition, start in starts.items())

    def batches(self, advance: Callable[[int], None]) -> Iterator[list[PricedTurn]]:
        """Those that the query selects. Of two summaries of one turn, only the first counts."""
        try:
            # With no name, SQLite spills to a file that is gone as soon as this process is.
            with closing(sqlite3.connect("", isolation_level=None)) as index:
                index.executescript(
                    """PRAGMA journal_mode = OFF; PRAGMA cache_size = -65536;
                    CREATE TABLE revisions (job TEXT, record BLOB);
                    CREATE TABLE seen (job TEXT PRIMARY KEY) WITHOUT ROWID; BEGIN"""
                )
                for records in scan(self._settings, self._settings.revisions_topic):
                    rows = [(record.key(), record.value()) for record in records]
                    index.executemany("INSERT INTO revisions VALUES (CAST(? AS TEXT), ?)", rows)
                    advance(len(records))
                index.execute("CREATE INDEX by_job ON revisions (job)")
                for records in scan(self._settings, self._settings.turn_usage_topic):
                    summaries = self._table(self._summaries, [record.value() for record in records])
                    if len(summaries):
                        summaries, revisions = _first_with_revisions(index, summaries)
                        yield self._turns(
                            summaries, self._table(self._revisions, revisions) if revisions else None
                        )
                    advance(len(records))
        except sqlite3.OperationalError as error:
            raise TurnstreamError(
                f"cannot use a temporary file ({error}); check TMPDIR and its space"
            ) from None

    def _turns(self, summaries: pa.Table, revisions: pa.Table | None) -> list[PricedTurn]:
        selected: dict[int, set[int]] = defaultdict(set)
        if self._matcher and len(summaries):
            for row, place in self._matcher.fitting_lines(summaries, revisions):
                selected[row].add(place)
            summaries = summaries.take(pa.array(selected, pa.int64()))
        turns = _rows(summaries.select(_TURN_FIELDS), PricedTurn)
        for turn, places in zip(turns, selected.values(), strict=False):
            turn.selected = places
        if older := [row for row, turn in enumerate(turns) if not turn.lines]:
            for row, summary in zip(older, _rows(summaries.take(older), Summary[int]), strict=True):
                turns[row].lines = with_lines(summary).lines
        if revisions and turns:
            by_job = defaultdict(list)
            for revision in _rows(revisions.select(_REVISION_FIELDS), Revision[int]):
                by_job[revision.runtime_job_id].append(revision)
            for turn in turns:
                turn.revisions = by_job.get(turn.runtime_job_id, ())
        return turns

    def _table(self, reader: AvroTableReader, values: Sequence[bytes | None]) -> pa.Table:
        decoded = reader.read(values)
        self.unreadable += len(decoded.unreadable)
        return decoded.table


def _first_with_revisions(index: sqlite3.Connection, summaries: pa.Table) -> tuple[pa.Table, list[bytes]]:
    """The summaries of turns that were not seen before, and those turns' revisions."""
    jobs = summaries["runtime_job_id"].to_pylist()
    marks = ", ".join(["(?)"] * len(jobs))  # a batch has at most 2,000, far below SQLite's limit
    new = index.execute(f"INSERT OR IGNORE INTO seen VALUES {marks} RETURNING job", jobs).fetchall()
    if len(new) < len(jobs):
        first_rows = {job: row for row, job in reversed(list(enumerate(jobs)))}
        summaries = summaries.take(pa.array([first_rows[job] for (job,) in new], pa.int64()))
    found = index.execute(f"SELECT record FROM revisions WHERE job IN (VALUES {marks}) ORDER BY rowid", jobs)
    return summaries, [record for (record,) in found]


def _rows(table: pa.Table, kind: type[T]) -> list[T]:
    listed: Any = list
    return msgspec.convert(structs(_in_millis(table)), listed[kind], from_attributes=True)  # type: ignore[no-any-return]


def _in_millis(table: pa.Table) -> pa.Table:
    return table.cast(pa.schema(_without_times(pa.struct(table.schema))))


def _without_times(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _without_times(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_without_times(kind.value_type))
    return pa.int64() if pa.types.is_timestamp(kind) else kind
