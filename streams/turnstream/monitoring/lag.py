"""How far a consumer group is behind, from what Kafka holds: it needs no worker."""

import time
from collections.abc import Collection, Iterable
from functools import cached_property

from confluent_kafka.admin import AdminClient
from msgspec import Struct

from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, offsets, topics
from turnstream.monitoring import groups
from turnstream.monitoring.oldest import OldestRecords
from turnstream.settings import Settings


class Lag(Struct):
    """One group on one partition. `offset` is where it would read next."""

    group: str
    topic: str
    partition: int
    lag_records: int
    lag_seconds: float | None
    uncommitted_records: int
    offset: int


class LagMeter:
    """Use it from one thread. Its methods block, and raise `TurnstreamError` rather than guess."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.worker_groups = groups.of_workers(settings, has_traces=False)
        self._topic_of = groups.of_workers(settings, has_traces=True)
        self._oldest = OldestRecords(settings)
        self._offsets: dict[str, groups.GroupOffsets] = {}

    @cached_property
    def _admin(self) -> AdminClient:
        return clients.admin(self._settings)

    def groups(self) -> list[str]:
        """The workers' groups, then every other that has committed an offset on one of the app's topics."""
        with clients.explained("list the consumer groups"):
            partitions = self._every_partition()
            has_traces = self._settings.spans_topic in partitions
            self.worker_groups = groups.of_workers(self._settings, has_traces=has_traces)
            readers = groups.reading(self._admin, self._settings, partitions)
        for gone in self._offsets.keys() - {*self.worker_groups, *readers}:
            self._offsets.pop(gone).close()
        return list(dict.fromkeys([*self.worker_groups, *readers]))

    def measure(self, group: str, partitions: Collection[int] | None = None) -> list[Lag]:
        """On each of the app's topics that the group reads. `partitions` narrows a worker's group."""
        with clients.explained(f"measure the lag of group {group}"):
            if own := self._topic_of.get(group):
                wanted: groups.Partitions = {
                    own: partitions or range(topics.require(self._admin, own).partitions)
                }
            else:
                wanted = self._every_partition()
            group_offsets = self._offsets.setdefault(group, groups.GroupOffsets(self._settings, group))
            committed = group_offsets.committed(wanted)
            if not (own or committed):
                raise TurnstreamError(
                    f"group {group} has committed no offset on a topic of app {self._settings.app_id}"
                )
            return [
                row
                for topic in ([own] if own else committed)
                for row in self._on_topic(group, topic, wanted[topic], committed.get(topic, {}))
            ]

    def close(self) -> None:
        self._oldest.close()
        for group_offsets in self._offsets.values():
            group_offsets.close()

    def _every_partition(self) -> dict[str, range]:
        """Of those of the app's topics that exist, and that this principal may see."""
        names = *self._settings.topics.values(), self._settings.spans_topic
        found = (groups.visible_topic(self._admin, name) for name in names)
        return {topic.name: range(topic.partitions) for topic in found if topic}

    def _on_topic(
        self, group: str, topic: str, partitions: Collection[int], committed: dict[int, int]
    ) -> Iterable[Lag]:
        # In this order, after the group's offsets, each is at least the one before.
        starts = offsets.starts(self._admin, topic, partitions)
        readable = offsets.stable_ends(self._admin, topic, partitions)
        ends = offsets.ends(self._admin, topic, partitions)
        # Without an offset inside the log, a group starts at the oldest record.
        positions = starts | {
            partition: offset
            for partition, offset in committed.items()
            if partition in starts and starts[partition] <= offset <= ends[partition]
        }
        behind = {partition: at for partition, at in positions.items() if at < readable[partition]}
        oldest = self._oldest.timestamps(topic, behind)
        now = time.time()
        for partition, at in sorted(positions.items()):
            seconds: float | None
            records, seconds = 0, 0.0
            if partition in oldest:
                records, seconds = readable[partition] - at, _age(oldest[partition], now)
            yield Lag(group, topic, partition, records, seconds, ends[partition] - readable[partition], at)


def _age(millis: int | None, now: float) -> float | None:
    """A producer's clock may be ahead of ours."""
    return None if millis is None else round(max(now - millis / 1000, 0.0), 3)
