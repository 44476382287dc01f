"""All that belongs to one grant of partitions. Dropping it drops everything uncommitted."""

import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sized
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Generic

from confluent_kafka.admin import AdminClient

from turnstream import metrics
from turnstream.kafka.backlog_fetcher import BacklogFetcher
from turnstream.kafka.fetcher import Fetcher
from turnstream.kafka.topics import Topic
from turnstream.runtime.batch import Batch, Outbox
from turnstream.runtime.changelog import Changelog
from turnstream.runtime.codec import Codec, V
from turnstream.runtime.deadline_clock import DeadlineClock
from turnstream.runtime.fair_reader import FairReader
from turnstream.runtime.membership import Grant, Membership
from turnstream.runtime.restore import Restore
from turnstream.runtime.sizing import TransactionSize
from turnstream.runtime.stage import Stage
from turnstream.runtime.state import PartitionState
from turnstream.runtime.store import StateStore
from turnstream.runtime.waiting_records import WaitingRecords
from turnstream.runtime.writer import TransactionWriter
from turnstream.runtime.writer_pool import WriterPool
from turnstream.settings import Settings

_SWEPT_PARTITIONS = 2
_REMINDERS_AT_ONCE = 4000
_BACKLOG_RECORDS = 5000
_BACKLOG_RECORDS_PER_REMINDER = 100
_IDLE_SECONDS = 0.2
# A transaction ends when the input is drained, or at the first of these.
_COMMIT_SECONDS = 1.0
_COMMIT_OUTPUT_BYTES = 32 << 20
_COMMIT_CHANGED_KEYS = 20_000
_COMMIT_LOADED_BYTES = 16 << 20
# Shared out among the partitions, so that memory does not depend on how many there are.
_CACHE_BYTES = 32 << 20
_WRITE_BUFFER_BYTES = 32 << 20


@dataclass
class _Uncommitted:
    """The work since the last commit."""

    outboxes: list[Outbox]
    """One for each writer."""
    admitted: set[int] = field(default_factory=set)
    """The partitions that the agent was given a batch of."""
    touched: set[int] = field(default_factory=set)
    """Those, and the ones whose position has only passed markers."""
    records: int = 0
    began: float = 0.0


class Assignment(Generic[V]):
    """Restores its partitions, fetches from each as soon as it is restored, and commits."""

    def __init__(
        self,
        settings: Settings,
        admin: AdminClient,
        membership: Membership,
        grant: Grant,
        *,
        stage: Stage,
        topics: Mapping[str, Topic],
        changelog: Changelog,
        codec: Codec[V],
        folder: Path,
        size: TransactionSize,
        fetch_bytes: int,
    ) -> None:
        self.grant = grant
        self.states: dict[int, PartitionState[V]] = {}
        self._input = topics[stage.input_topic]
        self._changelog = changelog
        self._codec = codec
        self._size = size
        self._committed, self._starts = membership.resume(self._input, grant)
        self._lost = {one: offset for one, offset in self._committed.items() if offset < self._starts[one]}
        self._waiting = WaitingRecords()
        self._positions: dict[int, int] = {}
        self._sweeping = False
        self._ranks = {partition: rank for rank, partition in enumerate(grant.partitions)}
        self._begin_next()
        stateful = [partition for partition in grant.partitions if partition < changelog.partitions]
        _remove_stale_stores(folder, stateful, changelog.tombstone_seconds)
        with ExitStack() as owned:
            write_buffer = max(_WRITE_BUFFER_BYTES // (len(stateful) or 1), 1 << 20)
            self._stores = {
                partition: owned.enter_context(
                    closing(StateStore(folder / f"partition-{partition}", write_buffer))
                )
                for partition in stateful
            }
            changelog_id = topics[changelog.name].id
            self._restore = owned.enter_context(
                closing(Restore(settings, admin, changelog, changelog_id, codec, self._stores))
            )
            self._clock = owned.enter_context(
                closing(DeadlineClock(admin, stage.input_topic, stateful, stage.hold_seconds))
            )
            self.fetcher: Fetcher = owned.enter_context(
                closing(BacklogFetcher(settings, stage.group, stage.input_topic, fetch_bytes))
            )
            self.fetcher.add(
                {number: start for number, start in self._starts.items() if number not in stateful}
            )
            self._reader = FairReader(self.fetcher)
            self.close = owned.pop_all().close

    @property
    def is_restored(self) -> bool:
        return len(self.states) == len(self._stores)

    @property
    def has_work(self) -> bool:
        return bool(self._next.touched)

    @property
    def can_fetch_at_once(self) -> bool:
        """Whether the next step is a `fetch` that will not block."""
        return (
            self.is_restored and self.has_work and not self._reader.is_refilling and not self.should_commit()
        )

    def tally(self) -> Counter[str]:
        """The committed tallies of the restored partitions. Any thread may ask."""
        return sum((Counter(state.committed_tally) for state in list(self.states.values())), Counter())

    def size_bytes(self) -> int:
        return sum(store.size_bytes() for store in self._stores.values())

    def fetch(self) -> list[Batch]:
        """Call it only when the agent has finished every earlier batch."""
        if not self.is_restored:
            for partition in self._restore.step():
                self.states[partition] = PartitionState(self._stores[partition], self._codec, _CACHE_BYTES)
                self.fetcher.add({partition: self._starts[partition]})
        coming = self._next
        if not self._waiting.is_full:
            busy = self.has_work or self._waiting or not self.is_restored or self._sweeping
            self._waiting.add(self._reader.fetch(0 if busy else _IDLE_SECONDS))
        taken = self._waiting.take(self._size.records - coming.records, self._admit)
        coming.records += sum(map(len, taken.values()))
        self._positions = self._waiting.positions(self.fetcher.positions)
        now, owners = int(time.time() * 1000), self._changelog.partitions
        sweeps, reminders = self._sweeps(), self._reminders(now, taken)
        self._sweeping = bool(sweeps)
        lost = {one: self._lost.pop(one) for one in self._lost.keys() & self._positions.keys()}
        if not self.has_work:
            coming.began = time.monotonic()
        coming.touched |= coming.admitted
        coming.touched.update(dict(self._positions.items() - self._committed.items()))
        return [
            Batch(
                self._input.name,
                one,
                taken.get(one, []),
                owners,
                now,
                sweeps.get(one, 0),
                coming.outboxes[self._writer_of(one)],
                reminders.get(one, 0),
                lost.get(one),
            )
            for one in taken | sweeps | reminders | lost
        ]

    def _begin_next(self) -> None:
        self._next = _Uncommitted([Outbox() for _ in range(self._size.writers)])

    def _writer_of(self, partition: int) -> int:
        return self._ranks[partition] % len(self._next.outboxes)

    def _admit(self, partition: int) -> bool:
        """Gives the partition a place in the coming transaction, if it has room."""
        admitted = self._next.admitted
        if len(admitted) < self._size.partitions:
            admitted.add(partition)
        return partition in admitted

    def _sweeps(self) -> dict[int, int]:
        """How far to fire deadlines, in the few most overdue partitions: all at once would be unbounded."""
        due = []
        for partition, state in self.states.items():
            settled = self._clock.settled_until(partition, self._positions[partition])
            if settled and state.store.next_deadline <= settled:
                due.append((state.store.next_deadline, partition, settled))
                state.most_due = self._size.records
        due.sort()
        if due and not self.has_work:
            self._next.admitted.add(due[0][1])  # even with no room, or steady input would keep it out
        admitted = ((partition, settled) for _, partition, settled in due if self._admit(partition))
        return dict(islice(admitted, _SWEPT_PARTITIONS))

    def _reminders(self, now: int, taken: Mapping[int, Sized]) -> dict[int, int]:
        """How many may be served, in each partition that has some due."""
        due = [partition for partition, state in self.states.items() if state.has_reminder_due(now)]
        most = {}
        for partition in due:
            if self.fetcher.backlog(partition) < _BACKLOG_RECORDS:
                if self._admit(partition):
                    most[partition] = min(_REMINDERS_AT_ONCE, self._size.records) // len(due) + 1
            elif partition in taken:
                most[partition] = len(taken[partition]) // _BACKLOG_RECORDS_PER_REMINDER + 1
        return most

    def _changed_keys(self) -> int:
        return sum(len(state.changes) for state in self.states.values())

    def should_commit(self) -> bool:
        """At once when caught up, for latency; seldom in a backlog, so most turns cost one write."""
        coming = self._next
        return self.has_work and (
            (self._reader.is_drained and not self._sweeping)
            or time.monotonic() - coming.began >= _COMMIT_SECONDS
            or sum(outbox.size_bytes for outbox in coming.outboxes) >= _COMMIT_OUTPUT_BYTES
            or coming.records >= self._size.records
            or self._changed_keys() >= min(_COMMIT_CHANGED_KEYS, self._size.records)
            or sum(state.loaded_bytes for state in self.states.values()) >= _COMMIT_LOADED_BYTES
            or self._waiting.is_full
        )

    def commit(self, writers: WriterPool) -> None:
        """Call it only when the agent has finished every batch. If it raises, drop the assignment."""
        self._reader.finished()
        ending, owned_at = self._next, time.time()
        states = {partition: self.states[partition] for partition in ending.touched & self.states.keys()}
        positions: dict[int, dict[int, int]] = defaultdict(dict)
        for partition in ending.touched:
            positions[self._writer_of(partition)][partition] = self._positions[partition]
        changelog_ends: dict[int, int] = {}

        def transact(number: int, writer: TransactionWriter) -> None:
            # 1. The outputs, and one changelog record for each changed key.
            writer.begin()
            writer.send(ending.outboxes[number].take_records())
            for partition in positions[number]:
                if records := changes.get(partition):
                    writer.send_changes(self._changelog.name, partition, records)
            # 2. Offsets for every partition touched, even by a deadline alone: they are what is fenced.
            writer.send_offsets(self._input, positions[number], self.grant)
            # 3. All of it becomes visible at once.
            changelog_ends.update(writer.commit())

        with self._timed(ending):
            changes = {partition: state.encode_changes() for partition, state in states.items()}
            for outbox in ending.outboxes:
                outbox.encode_the_rest()  # here, since encoders are not made for threads
            writers.run({number: partial(transact, number) for number in positions}, len(ending.outboxes))
        # 4. Count what was committed.
        self._committed |= {partition: self._positions[partition] for partition in ending.touched}
        self._begin_next()
        self._reader.committed()
        for outbox in ending.outboxes:
            for effect in outbox.effects:
                effect()
        # 5. Only now the disk, so that it is never ahead of Kafka.
        for partition, state in states.items():
            state.committed(changes[partition], changelog_ends.get(partition), owned_at)
        # The fullest cache gives way, so one partition's long turns may use what the others leave.
        while sum(state.cached_bytes for state in self.states.values()) > _CACHE_BYTES:
            max(self.states.values(), key=lambda state: state.cached_bytes).evict()

    @contextmanager
    def _timed(self, ending: _Uncommitted) -> Iterator[None]:
        started, failed = time.monotonic(), True
        try:
            yield
            failed = False
            metrics.COMMIT_SECONDS.observe(time.monotonic() - started)
        finally:
            size = len(ending.admitted), max(ending.records, self._changed_keys())
            self._size.learn(time.monotonic() - started, *size, held=len(self._starts), failed=failed)


def _remove_stale_stores(folder: Path, held: list[int], tombstone_seconds: float) -> None:
    """A store of a partition that has moved away is kept for its return, until it is too old to be of use."""
    for store in set(folder.glob("partition-*")) - {folder / f"partition-{partition}" for partition in held}:
        if time.time() - store.stat().st_mtime > tombstone_seconds:
            shutil.rmtree(store, ignore_errors=True)
