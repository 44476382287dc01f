"""Each closed turn with its revisions, from the topics, in memory that does not grow with them."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, TypeVar

import msgspec
import pyarrow as pa
from confluent_kafka import Message

from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, offsets, topics
from turnstream.kafka.arrow_rows import structs
from turnstream.kafka.avro_tables import AvroTableReader
from turnstream.kafka.scanning import scan
from turnstream.kafka.schemas import packaged
from turnstream.model.revision import Revision
from turnstream.model.summary import Summary
from turnstream.model.summary_lines import with_lines
from turnstream.repricing.changes import Turn
from turnstream.settings import Settings

T = TypeVar("T")

_ALWAYS_READ = ("id", "runtime_job_id", "lines")
_REVISION_FIELDS = ("id", "kind", "runtime_job_id", "target", "number", "lines")
_pack = msgspec.msgpack.Encoder().encode
_unpack_revision = msgspec.msgpack.Decoder(Revision[int]).decode


class History:
    def __init__(self, settings: Settings, *, for_filters: bool) -> None:
        self.unreadable = 0
        """Records of the two topics that were passed over."""
        self._settings = settings
        self._summaries = AvroTableReader(settings, packaged("TurnUsage"))
        self._revisions = AvroTableReader(settings, packaged("Revision"))
        self._fields = Turn.__struct_fields__[:-1] if for_filters else _ALWAYS_READ

    def size(self) -> int:
        """About how many records there are to read."""
        admin, size = clients.admin(self._settings), 0
        for topic in (self._settings.turn_usage_topic, self._settings.revisions_topic):
            partitions = range(topics.require(admin, topic).partitions)
            with clients.explained(f"read topic {topic}"):
                size += sum(offsets.ends(admin, topic, partitions).values())
                size -= sum(offsets.starts(admin, topic, partitions).values())
        return size

    def batches(
        self, advance: Callable[[int], None]
    ) -> Iterator[tuple[list[Turn], Mapping[str, list[Revision[int]]]]]:
        """Turns, and their revisions by job id. Of two summaries with one id, only the first counts."""
        try:
            # With no name, SQLite spills to a file that is gone as soon as this process is.
            with closing(sqlite3.connect("", isolation_level=None)) as index:
                index.executescript(
                    """PRAGMA journal_mode = OFF; PRAGMA cache_size = -65536;
                    CREATE TABLE revisions (job TEXT, packed BLOB);
                    CREATE TABLE seen (job TEXT PRIMARY KEY) WITHOUT ROWID; BEGIN"""
                )
                for records in scan(self._settings, self._settings.revisions_topic):
                    table = self._table(self._revisions, records).select(_REVISION_FIELDS)
                    rows = [(one.runtime_job_id, _pack(one)) for one in structs(_in_millis(table))]
                    index.executemany("INSERT INTO revisions VALUES (?, ?)", rows)
                    advance(len(records))
                index.execute("CREATE INDEX by_job ON revisions (job)")
                for records in scan(self._settings, self._settings.turn_usage_topic):
                    yield _joined(index, self._turns(records))
                    advance(len(records))
        except sqlite3.OperationalError as error:
            raise TurnstreamError(
                f"cannot use a temporary file ({error}); check TMPDIR and its space"
            ) from None

    def _turns(self, records: Sequence[Message]) -> list[Turn]:
        table = self._table(self._summaries, records)
        turns = _rows(table.select(self._fields), Turn)
        if older := [place for place, turn in enumerate(turns) if not turn.lines]:
            for place, summary in zip(older, _rows(table.take(older), Summary[int]), strict=True):
                summary = with_lines(summary)
                turns[place].lines, turns[place].lines_are_complete = (
                    summary.lines,
                    summary.lines_are_complete,
                )
        return turns

    def _table(self, reader: AvroTableReader, records: Sequence[Message]) -> pa.Table:
        decoded = reader.read([record.value() for record in records])
        self.unreadable += len(decoded.unreadable)
        return decoded.table


def _joined(
    index: sqlite3.Connection, turns: list[Turn]
) -> tuple[list[Turn], dict[str, list[Revision[int]]]]:
    """A statement takes all of a batch's ids at once: at most 2,000, far below SQLite's limit."""
    by_job = {turn.runtime_job_id: turn for turn in reversed(turns)}
    revisions = defaultdict(list)
    if not by_job:
        return [], {}
    marks = ", ".join(["(?)"] * len(by_job))
    new = [
        job for (job,) in index.execute(f"INSERT OR IGNORE INTO seen VALUES {marks} RETURNING job", [*by_job])
    ]
    found = index.execute(
        f"SELECT job, packed FROM revisions WHERE job IN (VALUES {marks}) ORDER BY rowid", [*by_job]
    )
    for job, packed in found:
        revisions[job].append(_unpack_revision(packed))
    return [by_job[job] for job in new], revisions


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
