"""One partition of a table as the agent sees it: uncommitted changes over a cache over the store."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, MutableMapping
from itertools import islice
from typing import Any

import msgspec

from turnstream.errors import TurnstreamError
from turnstream.runtime.codec import RESERVED, Codec, V
from turnstream.runtime.store import Checkpoint, StateStore, StoreError

_TALLY = RESERVED + b"tally.1"
_DUE_KEYS = 2000
_DUE_BYTES = 4 << 20
_EARLIER_MS = 1000  # the index rounds a time up, and what was put off is due at once


class PartitionState(MutableMapping[bytes, V]):
    """Lives for one assignment, so a value changed in place and never committed dies with it.

    A failed read does not raise into the agent. It reads as absent and sets `failure`, and a state with a
    failure is never committed.
    """

    def __init__(self, store: StateStore, codec: Codec[V], cache_bytes: int) -> None:
        self.store = store
        self.failure: Exception | None = None
        self.loaded_bytes = 0
        self.cached_bytes = 0
        self.most_due = _DUE_KEYS
        tally = store.get(_TALLY)
        self.committed_tally: dict[str, int] = msgspec.json.decode(tally) if tally else {}
        self.tally = Counter(self.committed_tally)
        self.changes: dict[bytes, V | None] = {}
        self.reminders: dict[bytes, int] = {}
        self._codec = codec
        self._cache: dict[bytes, V] = {}  # least recently written first
        self._sizes: dict[bytes, int] = {}
        self._most_cached_bytes = cache_bytes
        self._put_off: dict[Any, list[bytes]] = defaultdict(list)  # due keys that go back into the index

    def load(self, key: bytes) -> V | None:
        if key in self.changes:
            return self.changes[key]
        if key in self._cache:
            return self._cache[key]
        try:
            if (stored := self.store.get(key)) is not None:
                self.loaded_bytes += len(stored)
                return self._codec.decode(stored)
        except (StoreError, TurnstreamError) as failure:
            self.failure = self.failure or failure
        return None

    def due(self, until: int) -> dict[bytes, V]:
        """A bounded number of the values whose deadline has passed. The agent must change or delete each."""
        keys: list[bytes] = []
        most = min(self.most_due, _DUE_KEYS)
        if self.store.next_deadline <= until:
            try:
                keys = self.store.take_due(until, most)
            except StoreError as failure:
                self.failure = self.failure or failure
        due: dict[bytes, V] = {}
        most_bytes = self.loaded_bytes + _DUE_BYTES
        for number, key in enumerate(keys):
            if len(due) >= most or self.loaded_bytes >= most_bytes:
                self._put_off[max(until - _EARLIER_MS, 0)] += keys[number:]
                break
            if (one := self.load(key)) is not None and one.deadline is not None and one.deadline <= until:
                due[key] = one
        return due

    def has_reminder_due(self, now: int) -> bool:
        return bool(self.reminders) and next(iter(self.reminders.values())) <= now

    def encode_changes(self) -> dict[bytes, bytes | None]:
        """The changelog records of the coming commit."""
        encode = self._codec.encode
        records = {key: None if value is None else encode(value) for key, value in self.changes.items()}
        if self.tally != Counter(self.committed_tally):
            records[_TALLY] = msgspec.json.encode(self.tally)
        return records

    def committed(
        self, records: Mapping[bytes, bytes | None], changelog_end: int | None, owned_at: float
    ) -> None:
        """Kafka has the `records`, up to `changelog_end` if it said. Moves them to store and cache.

        `owned_at` is a time from before the commit: after it, the process may have slept for any time.
        """
        deadlines, self._put_off = self._put_off, defaultdict(list)
        cache, sizes, cached_bytes = self._cache, self._sizes, self._codec.cached_bytes
        for key, value in self.changes.items():
            if key in cache:
                del cache[key]
                self.cached_bytes -= sizes.pop(key)
            if value is not None:
                deadlines[value.deadline].append(key)
                if size := cached_bytes(value):
                    cache[key], sizes[key] = value, size
                    self.cached_bytes += size
        deadlines.pop(None, None)
        before = self.store.checkpoint
        assert before is not None
        # Each record took an offset, and a checkpoint that is behind only means reading a little again.
        offset = changelog_end or before.offset + len(records)
        self.store.write(records, deadlines, Checkpoint(before.topic_id, offset, owned_at))
        self.changes = {}
        self.committed_tally = dict(self.tally)
        self.loaded_bytes = 0
        while self.cached_bytes > self._most_cached_bytes and len(cache) > 1:  # the newest stays
            self.evict()

    def evict(self) -> None:
        """Forgets the oldest eighth of the cache."""
        for key in list(islice(self._cache, 1 + len(self._cache) // 8)):
            del self._cache[key]
            self.cached_bytes -= self._sizes.pop(key)

    def __getitem__(self, key: bytes) -> V:
        if (value := self.load(key)) is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: bytes, value: V) -> None:
        self.changes[key] = value

    def __delitem__(self, key: bytes) -> None:
        self.changes[key] = None

    def __iter__(self) -> Iterator[bytes]:
        yield from [key for key, value in self.changes.items() if value is not None]
        yield from (key for key in self.store.keys() if key not in self.changes)  # noqa: SIM118

    def __len__(self) -> int:
        return sum(1 for _ in self)
