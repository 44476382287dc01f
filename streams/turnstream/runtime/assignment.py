"""All that belongs to one grant of partitions. Dropping it drops everything uncommitted."""

import shutil
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Generic

from confluent_kafka.admin import AdminClient

from turnstream import metrics
from turnstream.kafka.fetcher import Fetcher
from turnstream.runtime.batch import Batch, Outbox
from turnstream.runtime.changelog import Changelog
from turnstream.runtime.codec import Codec, V
from turnstream.runtime.horizon import Horizon
from turnstream.runtime.membership import Grant, Membership
from turnstream.runtime.restore import Restore
from turnstream.runtime.state import PartitionState
from turnstream.runtime.store import Store
from turnstream.runtime.supply import Supply
from turnstream.runtime.writer import Writer
from turnstream.settings import Settings

_SWEPT_PARTITIONS = 2
_IDLE_SECONDS = 0.2
# A transaction ends when the input is drained, or at the first of these.
_COMMIT_SECONDS = 1.0
_COMMIT_OUTPUT_BYTES = 32 << 20
_COMMIT_CHANGED_KEYS = 20_000
_COMMIT_LOADED_BYTES = 8 << 20
# Shared out among the partitions, so that memory does not depend on how many there are.
_CACHE_BYTES = 32 << 20
_WRITE_BUFFER_BYTES = 32 << 20


class Assignment(Generic[V]):
    """Restores its partitions, fetches from each as soon as it is restored, and commits."""

    def __init__(
        self,
        settings: Settings,
        admin: AdminClient,
        membership: Membership,
        grant: Grant,
        topic: str,
        changelog: Changelog,
        codec: Codec[V],
        folder: Path,
    ) -> None:
        self.grant = grant
        self.states: dict[int, PartitionState[V]] = {}
        self._changelog = changelog
        self._codec = codec
        self._committed = membership.committed(grant.partitions)
        self._starts = membership.resume_at(admin, grant, self._committed)
        self._outbox = Outbox()
        self._touched: set[int] = set()
        self._sweeping = False
        self._first_fetch_at = 0.0
        stateful = [partition for partition in grant.partitions if partition < changelog.partitions]
        _remove_stale_stores(folder, stateful, changelog.tombstone_seconds)
        with ExitStack() as owned:
            write_buffer = max(_WRITE_BUFFER_BYTES // (len(stateful) or 1), 1 << 20)
            self._stores = {
                partition: owned.enter_context(
                    closing(Store(folder / f"partition-{partition}", write_buffer))
                )
                for partition in stateful
            }
            self._restore = owned.enter_context(
                closing(Restore(settings, admin, changelog, codec, self._stores))
            )
            self._horizon = owned.enter_context(
                closing(Horizon(admin, topic, stateful, settings.grace_seconds))
            )
            self._input = owned.enter_context(closing(Fetcher(settings, settings.app_id, topic)))
            self._input.add(
                {number: start for number, start in self._starts.items() if number not in stateful}
            )
            self._supply = Supply(self._input)
            self.close = owned.pop_all().close

    @property
    def is_restored(self) -> bool:
        return len(self.states) == len(self._stores)

    @property
    def has_work(self) -> bool:
        return bool(self._touched)

    @property
    def can_fetch_at_once(self) -> bool:
        """Whether the next step is a `fetch` that will not block."""
        return (
            self.is_restored and self.has_work and not self._supply.is_refilling and not self.should_commit()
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
                cache_bytes = _CACHE_BYTES // len(self._stores)
                self.states[partition] = PartitionState(self._stores[partition], self._codec, cache_bytes)
                self._input.add({partition: self._starts[partition]})
        busy = self._touched or not self.is_restored or self._sweeping
        fetched = self._supply.fetch(0 if busy else _IDLE_SECONDS)
        now = int(time.time() * 1000)
        batches = []
        sweeps = self._sweeps()
        self._sweeping = bool(sweeps)
        for partition, position in self._input.positions.items():
            due = partition in sweeps
            if due or partition in fetched:
                records = fetched.get(partition, [])
                batches.append(
                    Batch(
                        self._input.topic,
                        partition,
                        records,
                        self._changelog.partitions,
                        now,
                        sweeps.get(partition, 0),
                        self._outbox,
                    )
                )
            if due or position != self._committed.get(partition):
                if not self._touched:
                    self._first_fetch_at = time.monotonic()
                self._touched.add(partition)
        return batches

    def _sweeps(self) -> dict[int, int]:
        """How far to fire deadlines, in the few most overdue partitions: all at once would be unbounded."""
        due = []
        for partition, state in self.states.items():
            settled = self._horizon.settled_until(partition, self._input.positions[partition])
            if settled and state.store.next_deadline <= settled:
                due.append((state.store.next_deadline, partition, settled))
        return {partition: settled for _, partition, settled in sorted(due)[:_SWEPT_PARTITIONS]}

    def should_commit(self) -> bool:
        """At once when caught up, for latency; seldom in a backlog, so most turns cost one write."""
        return self.has_work and (
            (self._supply.is_drained and not self._sweeping)
            or time.monotonic() - self._first_fetch_at >= _COMMIT_SECONDS
            or self._outbox.size_bytes >= _COMMIT_OUTPUT_BYTES
            or sum(len(state.changes) for state in self.states.values()) >= _COMMIT_CHANGED_KEYS
            or sum(state.loaded_bytes for state in self.states.values()) >= _COMMIT_LOADED_BYTES
        )

    def commit(self, writer: Writer) -> None:
        """Call it only when the agent has finished every batch. If it raises, drop the assignment."""
        started, owned_at = time.monotonic(), time.time()
        positions = {partition: self._input.positions[partition] for partition in self._touched}
        states = {partition: self.states[partition] for partition in self._touched & self.states.keys()}
        changes = {partition: state.encode_changes() for partition, state in states.items()}
        # 1. Offsets for every partition touched, even by a deadline alone: without them nothing is fenced.
        writer.begin(self._input.topic, positions, self.grant)
        # 2. The outputs, and one changelog record for each changed key.
        writer.send(self._outbox.take_records())
        for partition, records in changes.items():
            if records:
                writer.send_changes(self._changelog.name, partition, records)
        # 3. All of it becomes visible at once.
        changelog_ends = writer.commit()
        metrics.COMMIT_SECONDS.observe(time.monotonic() - started)
        # 4. Count what was committed.
        outbox, self._outbox = self._outbox, Outbox()
        self._committed |= positions
        self._touched = set()
        self._supply.committed()
        for effect in outbox.effects:
            effect()
        # 5. Only now the disk, so that it is never ahead of Kafka.
        for partition, state in states.items():
            state.committed(changes[partition], changelog_ends.get(partition), owned_at)


def _remove_stale_stores(folder: Path, held: list[int], tombstone_seconds: float) -> None:
    """A store of a partition that has moved away is kept for its return, until it is too old to be of use."""
    for store in set(folder.glob("partition-*")) - {folder / f"partition-{partition}" for partition in held}:
        if time.time() - store.stat().st_mtime > tombstone_seconds:
            shutil.rmtree(store, ignore_errors=True)
