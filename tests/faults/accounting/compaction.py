"""Making a broker do in seconds what it does to the changelog in days."""

from tests.faults.accounting.checker import records
from turnstream.kafka import clients
from turnstream.runtime.codec import RESERVED


def compact_eagerly(scene, tombstone_ms=1000):
    eager = {"max.compaction.lag.ms": "500", "delete.retention.ms": str(tombstone_ms)}
    scene.configure(scene.settings.changelog_topic, eager)


def until_compacted(scene, condition):
    """Waits for a condition on the changelog's keys, tombstones included."""
    name = scene.settings.changelog_topic

    def holds():
        for partition in scene.partitions(name):  # only a write closes a segment, and so lets it be cleaned
            clients.write_now(scene.settings, name, {RESERVED + b"nudge": b"0"}, partition)
        return condition([record.key() for record in records(scene.settings, name)])

    scene.until(holds, "compaction")
