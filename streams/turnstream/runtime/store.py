"""One partition's RocksDB: committed values, an index of their deadlines, and how far they go.

It is a copy of the changelog that may be behind it and is never ahead, so it can always be rebuilt.
"""

import errno
import os
import shutil
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import rocksdict

from turnstream.runtime.codec import RESERVED

_CHECKPOINT = RESERVED + b"checkpoint.1"
_DUE = RESERVED + b"due"
_PAST_DUE = RESERVED + b"duf"
_NEVER = 2**63
# Deadlines within one slot share an index entry, and fire together at its end.
_SLOT_MS = 250
_ENTRY_KEYS = 1000
# These are the machine's troubles and say nothing against the files. RocksDB passes on only their text.
_PASSING = [
    os.strerror(getattr(errno, name))
    for name in (
        "ENOSPC",
        "EDQUOT",
        "EMFILE",
        "ENFILE",
        "ENOMEM",
        "EAGAIN",
        "ENOLCK",
        "EACCES",
        "EPERM",
        "EROFS",
    )
]


class StoreError(OSError):
    """The disk failed. The store has been closed, and removed if it cannot be trusted."""


class Checkpoint(msgspec.Struct):
    """The store holds the changelog `topic_id` up to `offset`, and missed no tombstone before `synced_at`."""

    topic_id: str
    offset: int
    synced_at: float


class StateStore:
    """Lives for one assignment. Every method may raise `StoreError`."""

    def __init__(self, path: Path, write_buffer_bytes: int) -> None:
        self._path = path
        self._options = _options(write_buffer_bytes)
        self._unlogged = rocksdict.WriteOptions()  # the changelog is the log
        self._unlogged.disable_wal = True  # type: ignore[method-assign,assignment]
        self._open()

    def _open(self) -> None:
        self._db: Any = None
        self._next_entry = _DUE  # seeking from here skips the tombstones of swept entries
        self._swept: list[bytes] = []
        self.next_deadline = 0
        with self._guarded():
            # Unless the family is named, a store that exists gets its old options and a cache of its own.
            self._db = rocksdict.Rdict(str(self._path), self._options, {"default": self._options})
            stored = self._db.get(_CHECKPOINT)
            self.checkpoint = msgspec.json.decode(stored, type=Checkpoint) if stored else None

    def clear(self) -> None:
        self.close()
        shutil.rmtree(self._path, ignore_errors=True)
        self._open()

    def get(self, key: bytes) -> bytes | None:
        try:  # `_guarded` would take longer than the read
            return self._db.get(key)  # type: ignore[no-any-return]
        except Exception as error:
            raise self._failed(error) from None

    def keys(self) -> Iterator[bytes]:
        return (key for key, _ in self._entries(b"", RESERVED))

    def write(
        self,
        values: Mapping[bytes, bytes | None],
        deadlines: Mapping[int, list[bytes]],
        checkpoint: Checkpoint,
    ) -> None:
        """One atomic batch. Old index entries are not looked for: `take_due` drops them in their time."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key in sorted(values):  # the memtable takes sorted keys faster
            if (value := values[key]) is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        for entry in self._swept:
            batch.delete(entry)
        self._index(batch, deadlines, checkpoint.offset)
        batch.put(_CHECKPOINT, msgspec.json.encode(checkpoint))
        with self._guarded():
            self._db.write(batch, self._unlogged)
        self._swept = []
        self.checkpoint = checkpoint

    def _index(self, batch: rocksdict.WriteBatch, deadlines: Mapping[int, list[bytes]], offset: int) -> None:
        slots: dict[int, list[bytes]] = {}
        for deadline, keys in deadlines.items():
            slots.setdefault(deadline + -deadline % _SLOT_MS, []).extend(keys)
        for slot, keys in slots.items():
            prefix = _DUE + slot.to_bytes(8)
            for first in range(0, len(keys), _ENTRY_KEYS):
                entry = prefix + offset.to_bytes(8) + first.to_bytes(4)
                batch.put(entry, msgspec.msgpack.encode(keys[first : first + _ENTRY_KEYS]))
            self._next_entry = min(self._next_entry, prefix)
            self.next_deadline = min(self.next_deadline, slot)

    def take_due(self, until: int, limit: int) -> list[bytes]:
        """About `limit` keys that once had a deadline up to `until`. The next `write` forgets them."""
        keys: list[bytes] = []
        self.next_deadline = _NEVER
        with closing(self._entries(self._next_entry, _PAST_DUE)) as entries:
            for entry, listed in entries:
                slot = int.from_bytes(entry[len(_DUE) :][:8])
                if slot > until or len(keys) >= limit:
                    self.next_deadline = slot
                    break
                keys += msgspec.msgpack.decode(listed)
                self._swept.append(entry)
                self._next_entry = entry + b"\0"
        return keys

    def _entries(self, first: bytes, past: bytes) -> Generator[tuple[bytes, bytes], None, None]:
        with self._guarded():
            cursor = self._db.iter()
            try:
                cursor.seek(first)
                while cursor.valid() and (key := cursor.key()) < past:
                    yield key, cursor.value()
                    cursor.next()
                cursor.status()  # a damaged block otherwise looks like the end
            finally:
                del cursor  # a live iterator would keep the database locked after its close

    def size_bytes(self) -> int:
        sizes = ("rocksdb.total-sst-files-size", "rocksdb.cur-size-all-mem-tables")
        with self._guarded():
            return sum(self._db.property_int_value(name) or 0 for name in sizes)

    def close(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            with suppress(Exception):  # what could not be flushed is restored from the changelog
                db.close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # rocksdict raises plain `Exception`
            raise self._failed(error) from None

    def _failed(self, error: Exception) -> StoreError:
        self.close()
        if not any(text in str(error) for text in _PASSING):
            shutil.rmtree(self._path, ignore_errors=True)
        return StoreError(f"{self._path}: {error}")


@cache
def _block_cache() -> rocksdict.Cache:
    return rocksdict.Cache(32 << 20)


def _options(write_buffer_bytes: int) -> rocksdict.Options:
    table = rocksdict.BlockBasedOptions()
    table.set_block_cache(_block_cache())
    table.set_bloom_filter(10, False)  # most lookups are for a job that is new
    table.set_cache_index_and_filter_blocks(True)
    table.set_pin_l0_filter_and_index_blocks_in_cache(True)
    # In small pieces, so that a store larger than the cache costs a small read and not a whole filter.
    table.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    table.set_partition_filters(True)
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(table)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_write_buffer_size(write_buffer_bytes)
    options.set_max_bytes_for_level_base(8 * write_buffer_bytes)
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_memtable_whole_key_filtering(True)
    options.add_compact_on_deletion_collector_factory(10_000, 5_000, 0.3)  # expired values leave the disk
    options.set_keep_log_file_num(2)
    options.set_stats_dump_period_sec(0)
    return options
