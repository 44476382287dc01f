"""A DuckDB file that copies the output topics. Whenever it is in doubt, it starts anew."""

import os
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb
import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from msgspec.structs import replace

from turnstream.errors import BadQuery, TurnstreamError
from turnstream.store import tables
from turnstream.store.contents import (
    SCHEMAS,
    Contents,
    Coverage,
    FollowerProgress,
    Freshness,
    Kind,
    freshness,
    later,
    now_millis,
)
from turnstream.store.history import ArchivedHistory
from turnstream.store.scope import Scope, create_views
from turnstream.store.tables import LABELS, ROW_GROUP, Tables, place

QUERIES_AT_ONCE = 3

_TABLES: dict[Kind, tuple[str, ...]] = {
    "summaries": ("turns", "lines", "repeats"),
    "revisions": ("revisions",),
    "open": ("open_turns", "open_lines", "closing"),
    "feed": ("steps",),
}
_MAX_LABEL_NAMES = 100
_IDLE_MILLIS = 86_400_000  # by default, a worker closes a turn that has been silent for this long
_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "memory_limit": "450MB",
    "threads": min(4, os.cpu_count() or 1),  # each needs memory of its own
    "write_buffer_row_group_count": 1,  # a full one is written at once, and leaves the memory
    "allocator_background_threads": True,  # they give freed memory back to the system
}


class StoreUnavailable(TurnstreamError):
    """The store failed, or has changed under its caller. Trying again may succeed."""


class Snapshot:
    """The store as it was at one moment, and as far as `scope` may see it."""

    def __init__(
        self, cursor: duckdb.DuckDBPyConnection, contents: Contents, freshness: Freshness, scope: Scope | None
    ) -> None:
        self.cursor = cursor
        self.contents = contents
        self.freshness = freshness
        self.scope = scope

    @property
    def hides_costs(self) -> bool:
        return self.scope is not None and self.scope.hides_costs

    @cached_property
    def label_names(self) -> list[str]:
        """Those that its turns have, in the order in which they were first seen."""
        names = self.contents.label_names
        if self.scope is None:
            return names
        counts = ", ".join(f"count({column})" for column in LABELS)
        (found,) = self.cursor.execute(f"SELECT {counts} FROM lines").fetchall()
        seen = {name for name, count in zip(names, found, strict=False) if count}
        if len(names) > len(LABELS):
            more = self.cursor.execute("SELECT DISTINCT unnest(map_keys(more_labels)) FROM lines")
            seen.update(name for (name,) in more.fetchall())
        return [name for name in names if name in seen]

    def rows(self, sql: str, parameters: Mapping[str, object] | None = None) -> list[dict[str, Any]]:
        found = self.cursor.sql(sql, params=parameters or None).to_arrow_table()
        return found.to_pylist(maps_as_pydicts="lossy")  # type: ignore[no-any-return]


class UsageStore:
    """For one process, and any of its threads. The folder is the store's alone.

    With a `history`, what leaves a topic stays in the store. `origin` names that history, and a store
    that had another starts anew.
    """

    contents: Contents

    def __init__(self, folder: Path, history: ArchivedHistory | None = None, *, origin: str = "") -> None:
        self.history = history
        self.progress = dict.fromkeys(SCHEMAS, FollowerProgress())
        """Each follower keeps its own up to date."""
        self.is_final = False
        """It was filled from files, and follows no topic."""
        self._origin = origin
        self._folder = folder
        self._file = folder / "usage.duckdb"
        self._writing = threading.RLock()
        self._seats = threading.Semaphore(QUERIES_AT_ONCE)
        self._failure: duckdb.Error | None = None
        self._open()

    def freshness(self) -> Freshness:
        return freshness(self.contents, self.progress, is_final=self.is_final)

    def coverage(self, kind: Kind) -> Coverage:
        """Mends the store first, if it has failed or its file is gone."""
        with self._writing:
            if self._failure is not None or not self._file.exists():
                self._reopen()
            return self.contents.sources[kind]

    def advance(
        self,
        kind: Kind,
        before: Coverage,
        after: Coverage,
        batch: pa.Table | None = None,
        deleted: Sequence[str] = (),
    ) -> None:
        """Takes the store from `before` to `after` in one transaction.

        `batch` has a column of places. `deleted` names the open turns that have left their topic since.
        """
        with self._changing(kind, before) as (cursor, contents):
            contents.sources[kind] = after
            if batch and kind in ("summaries", "open"):
                contents.label_names = _with_label_names(contents.label_names, batch)
            stored = Tables(cursor, contents.label_names)
            if batch:
                self._add(stored, kind, batch)
            if deleted:
                stored.note_closing(deleted, now_millis())
            if kind == "summaries" and after.complete_at:
                stored.remove_closed(after.complete_at)
            for partition, start in after.starts.items():
                if start > before.starts.get(partition, start):
                    gone = f"place >= {place(partition, 0)} AND place < {place(partition, start)}"
                    self._expire(stored, kind, gone, contents)
            # An older worker closes a turn without deleting it, and only its summary hides it then.
            if lost_until := later(contents.lost_until, contents.sources["summaries"].lost_until):
                stored.remove_silent(min(lost_until, now_millis() - _IDLE_MILLIS))

    def forget(self, kind: Kind, before: Coverage) -> None:
        """Drops what it has of a topic. The other topics' records speak of summaries, and go with them."""
        with self._changing(kind, before) as (cursor, contents):
            forgotten: tuple[Kind, ...] = (
                ("summaries", "revisions", "open") if kind == "summaries" else (kind,)
            )
            contents.sources |= dict.fromkeys(forgotten, Coverage())
            if kind == "summaries":
                contents.label_names, contents.lost_until = [], None
            if kind != "revisions":  # which stay as long as their summaries
                Tables(cursor).delete({table: "true" for one in forgotten for table in _TABLES[one]})

    @contextmanager
    def snapshot(self, seconds: float | None = None, scope: Scope | None = None) -> Iterator[Snapshot]:
        """Raises `StoreUnavailable`, or `BadQuery` for a question that outlasts `seconds` or the memory."""
        with self._seats, self._watched(), self._database.cursor() as cursor:
            timer = threading.Timer(seconds, cursor.interrupt) if seconds else None
            try:
                if timer:
                    timer.start()
                progress = dict(self.progress)  # first, so that it claims no more than the snapshot has
                cursor.begin()
                contents = _read_contents(cursor)
                create_views(cursor, contents.label_names, scope)
                yield Snapshot(cursor, contents, freshness(contents, progress, is_final=self.is_final), scope)
            except (duckdb.InterruptException, duckdb.OutOfMemoryException):
                raise BadQuery("the question is too large; ask for a shorter period, or fewer keys") from None
            finally:
                if timer:
                    timer.cancel()

    def close(self) -> None:
        with self._writing, self._without_readers(), suppress(duckdb.Error), closing(self._database):
            # Merging row groups would hold up the exit. A later checkpoint does it.
            self._database.execute("SET max_vacuum_tasks = 0")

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
        self._database = database = duckdb.connect(config=_CONFIG | {"temp_directory": f"{self._file}.tmp"})
        # Only an attached file can be given a size of row group.
        path = str(self._file).replace("'", "''")
        database.execute(f"ATTACH '{path}' AS stored (TYPE duckdb, ROW_GROUP_SIZE {ROW_GROUP})")
        database.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_external_access = false")
        # The keys are DuckDB's hashes, which another version of it may compute differently.
        schemas = [one.fingerprint for one in SCHEMAS.values()]
        described = [tables.DEFINITION, duckdb.__version__, schemas, self._origin]
        layout = xxhash.xxh3_64_hexdigest(msgspec.json.encode(described))
        if anew:
            database.begin()
            Tables(database).create()
            contents = Contents(layout, dict.fromkeys(SCHEMAS, Coverage()))
            text = msgspec.json.encode(contents)
            database.execute("CREATE TABLE stored.contents AS SELECT ? AS json", [text])
            database.commit()
        self.contents = _read_contents(database)
        if self.contents.layout != layout:
            raise ValueError("another version wrote it")

    @contextmanager
    def _changing(self, kind: Kind, before: Coverage) -> Iterator[tuple[duckdb.DuckDBPyConnection, Contents]]:
        with self._writing:
            if self.coverage(kind) != before:
                raise StoreUnavailable("the store was started anew")
            contents = replace(self.contents, sources=dict(self.contents.sources))
            with self._watched(), self._database.cursor() as cursor:
                cursor.begin()
                yield cursor, contents
                cursor.execute("UPDATE stored.contents SET json = ?", [msgspec.json.encode(contents)])
                cursor.commit()
            self.contents = contents

    def _add(self, stored: Tables, kind: Kind, batch: pa.Table) -> None:
        match kind:
            case "summaries":
                stored.add_summaries(batch, keeps_repeats=self.history is None)
            case "revisions":
                stored.add_revisions(batch)
            case "open":
                stored.add_open_turns(batch)
            case "feed":
                stored.add_feed(batch)

    def _expire(self, stored: Tables, kind: Kind, condition: str, contents: Contents) -> None:
        if kind == "feed":
            stored.delete({"steps": condition})
        elif kind == "summaries" and self.history is None:
            contents.lost_until = later(contents.lost_until, stored.expire_summaries(condition))
        elif kind == "revisions" and self.history is None:
            stored.expire_revisions(condition)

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
            raise StoreUnavailable(f"the store in {self._folder} {what} ({cause})") from None

    @contextmanager
    def _without_readers(self) -> Iterator[None]:
        with ExitStack() as seats:
            for _ in range(QUERIES_AT_ONCE):
                seats.enter_context(self._seats)
            yield


def _read_contents(cursor: duckdb.DuckDBPyConnection) -> Contents:
    ((text,),) = cursor.execute("SELECT json FROM stored.contents").fetchall()
    return msgspec.json.decode(text, type=Contents)


def _with_label_names(known: list[str], batch: pa.Table) -> list[str]:
    seen = [name for chunk in batch["labels"].chunks for name in pc.unique(chunk.keys).to_pylist()]
    return list(dict.fromkeys([*known, *seen]))[:_MAX_LABEL_NAMES]


def _is_disk_full(error: duckdb.Error | None) -> bool:
    return any(words in str(error) for words in ("No space left", "quota exceeded", "File too large"))


def _is_damage(error: duckdb.Error | None) -> bool:
    is_unreadable = isinstance(error, duckdb.IOException | duckdb.SerializationException)
    # A wrong checksum has no class of its own.
    return "Corrupt database" in str(error) or (is_unreadable and not _is_disk_full(error))
