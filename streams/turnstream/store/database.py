"""A DuckDB file that copies the summaries' topic and the feed. Whenever it is in doubt, it starts anew."""

import os
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import duckdb
import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from turnstream.errors import BadQuery, TurnstreamError
from turnstream.kafka.avro_tables import arrow_schema
from turnstream.kafka.schemas import Schema, packaged
from turnstream.store import tables

Kind = Literal["summaries", "feed"]

SCHEMAS: dict[Kind, Schema] = {"summaries": packaged("TurnUsage"), "feed": packaged("JobEvent")}
QUERIES_AT_ONCE = 3

_TABLES: dict[Kind, tuple[str, ...]] = {"summaries": ("turns", "splits", "repeats"), "feed": ("steps",)}
_MAX_LABEL_NAMES = 100
_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "memory_limit": "450MB",
    "threads": min(4, os.cpu_count() or 1),  # each needs memory of its own
    "allocator_background_threads": True,  # they give freed memory back to the system
}


class Unavailable(TurnstreamError):
    """The store failed, or has changed under its caller. Trying again may succeed."""


class Source(msgspec.Struct, frozen=True):
    """How much of one topic the store holds: each partition from `starts` up to `positions`."""

    topic_id: str | None = None
    starts: dict[int, int] = {}
    positions: dict[int, int] = {}
    unreadable: int = 0
    complete_at: int | None = None
    """It has every record that was in the topic at this time, in milliseconds."""


class Contents(msgspec.Struct):
    """Stored in the same transaction as the rows that it describes."""

    layout: str
    sources: dict[Kind, Source]
    label_names: list[str] = []


class Snapshot:
    """The store as it was at one moment."""

    def __init__(self, cursor: duckdb.DuckDBPyConnection) -> None:
        self.cursor = cursor
        self.contents = _read_contents(cursor)

    @property
    def is_partial(self) -> bool:
        """It has yet to reach the topic's end for the first time, so its sums are only lower bounds."""
        return self.contents.sources["summaries"].complete_at is None

    def rows(self, sql: str, parameters: Mapping[str, object] | None = None) -> list[dict[str, Any]]:
        found = self.cursor.sql(sql, params=parameters or None).to_arrow_table()
        return found.to_pylist(maps_as_pydicts="lossy")  # type: ignore[no-any-return]


class Store:
    """For one process, and any of its threads. The folder is the store's alone."""

    contents: Contents

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = folder / "usage.duckdb"
        self._writing = threading.RLock()
        self._seats = threading.Semaphore(QUERIES_AT_ONCE)
        self._failure: duckdb.Error | None = None
        self._open()

    def source(self, kind: Kind) -> Source:
        """Mends the store first, if it has failed or its file is gone."""
        with self._writing:
            if self._failure is not None or not self._file.exists():
                self._reopen()
            return self.contents.sources[kind]

    def advance(self, kind: Kind, before: Source, after: Source, batch: pa.Table | None = None) -> None:
        """Takes the store from `before` to `after` in one transaction. `batch` has a column of places."""
        with self._writing:
            if self.source(kind) != before:
                raise Unavailable("the store was started anew")
            contents = msgspec.structs.replace(self.contents, sources=self.contents.sources | {kind: after})
            with self._watched(), self._database.cursor() as cursor:
                cursor.begin()
                if after.topic_id != before.topic_id:
                    self._delete(cursor, kind, "true")
                    contents.label_names = [] if kind == "summaries" else contents.label_names
                if batch and kind == "feed":
                    tables.add_feed(cursor, batch)
                elif batch:
                    contents.label_names = _with_label_names(contents.label_names, batch)
                    tables.add_summaries(cursor, batch, contents.label_names)
                self._expire(cursor, kind, before, after, contents.label_names)
                cursor.execute("UPDATE contents SET json = ?", [msgspec.json.encode(contents)])
                cursor.commit()
            self.contents = contents

    @contextmanager
    def snapshot(self, seconds: float | None = None) -> Iterator[Snapshot]:
        """Raises `Unavailable`, or `BadQuery` for a question that outlasts `seconds` or the memory."""
        with self._seats, self._watched(), self._database.cursor() as cursor:
            timer = threading.Timer(seconds, cursor.interrupt) if seconds else None
            try:
                if timer:
                    timer.start()
                cursor.begin()
                yield Snapshot(cursor)
            except (duckdb.InterruptException, duckdb.OutOfMemoryException):
                raise BadQuery("the question is too large; ask for a shorter period, or fewer keys") from None
            finally:
                if timer:
                    timer.cancel()

    def close(self) -> None:
        with self._writing, self._without_readers(), suppress(duckdb.Error):
            self._database.close()

    def _open(self) -> None:
        try:
            self._connect(anew=not self._file.exists())
        except (duckdb.Error, ValueError, msgspec.MsgspecError):
            with suppress(AttributeError, duckdb.Error):
                self._database.close()
            with self._watched():
                self._connect(anew=True)
        self._failure = None

    def _reopen(self) -> None:
        with self._without_readers():
            is_lost = not self._file.exists() or _is_damage(self._failure)
            with suppress(duckdb.Error):
                self._database.close()
            if is_lost:
                self._file.unlink(missing_ok=True)
            self._open()

    def _connect(self, *, anew: bool) -> None:
        if anew:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder.mkdir(parents=True, mode=0o700)
        self._database = database = duckdb.connect(self._file, config=_CONFIG)
        database.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_external_access = false")
        # The keys are DuckDB's hashes, which another version of it may compute differently.
        described = [tables.DEFINITION, duckdb.__version__, *(one.fingerprint for one in SCHEMAS.values())]
        layout = xxhash.xxh3_64_hexdigest(msgspec.json.encode(described))
        if anew:
            database.begin()
            tables.create(
                database, *(placed(arrow_schema(one).empty_table(), []) for one in SCHEMAS.values())
            )
            contents = Contents(layout, dict.fromkeys(SCHEMAS, Source()))
            database.execute("CREATE TABLE contents AS SELECT ? AS json", [msgspec.json.encode(contents)])
            database.commit()
        self.contents = _read_contents(database)
        if self.contents.layout != layout:
            raise ValueError("another version wrote it")

    def _expire(
        self, cursor: duckdb.DuckDBPyConnection, kind: Kind, before: Source, after: Source, names: list[str]
    ) -> None:
        gone = [
            f"place >= {place(partition, 0)} AND place < {place(partition, start)}"
            for partition, start in after.starts.items()
            if start > before.starts.get(partition, start)
        ]
        for condition in gone:
            self._delete(cursor, kind, condition)
        if gone and kind == "summaries" and (waiting := cursor.sql("FROM repeats").to_arrow_table()):
            cursor.execute("DELETE FROM repeats")
            tables.add_summaries(cursor, waiting, names)

    @staticmethod
    def _delete(cursor: duckdb.DuckDBPyConnection, kind: Kind, condition: str) -> None:
        for table in _TABLES[kind]:
            cursor.execute(f"DELETE FROM {table} WHERE {condition}")

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """Notes a failure, so that `source` mends it. DuckDB's message may quote a row, so it stays here."""
        try:
            yield
        except duckdb.ProgrammingError:
            raise
        except duckdb.Error as error:
            self._failure = self._failure if _is_damage(self._failure) else error
            what = "is damaged, and will be read again from Kafka" if _is_damage(error) else "failed"
            cause = "its disk is full" if _is_disk_full(error) else type(error).__name__
            raise Unavailable(f"the store in {self._folder} {what} ({cause})") from None

    @contextmanager
    def _without_readers(self) -> Iterator[None]:
        with ExitStack() as seats:
            for _ in range(QUERIES_AT_ONCE):
                seats.enter_context(self._seats)
            yield


def place(partition: int, offset: int) -> int:
    return partition << tables.OFFSET_BITS | offset


def placed(records: pa.Table, places: list[int]) -> pa.Table:
    return records.append_column("place", pa.array(places, pa.int64()))


def _read_contents(cursor: duckdb.DuckDBPyConnection) -> Contents:
    ((text,),) = cursor.execute("SELECT json FROM contents").fetchall()
    return msgspec.json.decode(text, type=Contents)


def _with_label_names(known: list[str], batch: pa.Table) -> list[str]:
    seen = [name for chunk in batch["labels"].chunks for name in pc.unique(chunk.keys).to_pylist()]
    return list(dict.fromkeys([*known, *seen]))[:_MAX_LABEL_NAMES]


def _is_disk_full(error: duckdb.Error | None) -> bool:
    return "No space left" in str(error)


def _is_damage(error: duckdb.Error | None) -> bool:
    is_unreadable = isinstance(error, duckdb.IOException | duckdb.SerializationException)
    # A wrong checksum has no class of its own.
    return "Corrupt database" in str(error) or (is_unreadable and not _is_disk_full(error))
