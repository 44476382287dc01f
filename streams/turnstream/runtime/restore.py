"""Bringing stores up to the end of their changelog partitions."""

import time
from collections import defaultdict
from typing import Any

from confluent_kafka import Message
from confluent_kafka.admin import AdminClient

from turnstream import metrics
from turnstream.kafka import offsets
from turnstream.kafka.fetcher import Fetcher
from turnstream.log_format import log
from turnstream.runtime.changelog import Changelog
from turnstream.runtime.codec import RESERVED, Codec
from turnstream.runtime.gauge_part import GaugePart
from turnstream.runtime.store import Checkpoint, StateStore
from turnstream.settings import Settings

_STEP_RECORDS = 10_000


class Restore:
    """Build it only once the group's offsets are stable: by then a former owner can commit nothing more."""

    def __init__(
        self,
        settings: Settings,
        admin: AdminClient,
        changelog: Changelog,
        topic_id: str,
        codec: Codec[Any],
        stores: dict[int, StateStore],
    ) -> None:
        self._codec = codec
        self._stores = stores
        self._remaining = GaugePart(metrics.RESTORE_REMAINING)
        self._began = time.time()
        self._ends = offsets.ends(admin, changelog.name, stores)
        starts = offsets.starts(admin, changelog.name, stores)
        self._checkpoints: dict[int, Checkpoint] = {}
        for partition, store in stores.items():
            blank = Checkpoint(topic_id, starts[partition], self._began)
            if flaw := _flaw(store.checkpoint, blank, self._ends[partition], changelog.tombstone_seconds):
                log.warning("rebuilding a store from the changelog", partition=partition, because=flaw)
                store.clear()
            self._checkpoints[partition] = store.checkpoint or blank
        self._fetcher = Fetcher(settings, settings.app_id, changelog.name)
        self._fetcher.add(
            {partition: checkpoint.offset for partition, checkpoint in self._checkpoints.items()}
        )

    @property
    def is_done(self) -> bool:
        return not self._fetcher.positions

    def step(self) -> list[int]:
        """Restores a bounded part, and returns the partitions that it completed."""
        positions = self._fetcher.positions
        for partition, records in self._fetcher.fetch(_STEP_RECORDS, 0.01).items():
            checkpoint = self._checkpoints[partition]
            self._apply(
                partition,
                records,
                Checkpoint(checkpoint.topic_id, positions[partition], checkpoint.synced_at),
            )
        done = [partition for partition, position in positions.items() if position >= self._ends[partition]]
        for partition in done:
            self._apply(
                partition,
                [],
                Checkpoint(self._checkpoints[partition].topic_id, positions[partition], self._began),
            )
            self._fetcher.remove(partition)
        self._remaining.set(sum(self._ends[partition] - at for partition, at in positions.items()))
        if self.is_done:
            log.info(
                "state restored", changelog=self._fetcher.topic, seconds=round(time.time() - self._began, 2)
            )
        return done

    def close(self) -> None:
        self._fetcher.close()
        self._remaining.set(0)

    def _apply(self, partition: int, records: list[Message], checkpoint: Checkpoint) -> None:
        values: dict[Any, bytes | None] = dict(
            zip(map(Message.key, records), map(Message.value, records), strict=True)
        )
        deadlines: dict[Any, list[bytes]] = defaultdict(list)
        stored_deadline = self._codec.stored_deadline
        for key, value in values.items():
            if value is not None and key < RESERVED:
                deadlines[stored_deadline(value)].append(key)
        deadlines.pop(None, None)
        self._stores[partition].write(values, deadlines, checkpoint)
        metrics.RESTORED.inc(len(records))


def _flaw(stored: Checkpoint | None, blank: Checkpoint, end: int, tombstone_seconds: float) -> str | None:
    """Why reading on from a store's checkpoint would not give the changelog's state."""
    if stored is None:
        return None
    if stored.topic_id != blank.topic_id:
        return "it belongs to another topic"
    if not blank.offset <= stored.offset <= end:
        return "its offset is outside the changelog"
    # One offset behind is only its own commit marker. Half the retention leaves time for the restore itself.
    if end - stored.offset > 1 and blank.synced_at - stored.synced_at > tombstone_seconds / 2:
        return "deletions since it was written may have been compacted away"
    return None
