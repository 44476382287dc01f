"""The table's changelog topic, and the checks that it is fit to build on."""

import uuid
from contextlib import closing
from dataclasses import dataclass

from confluent_kafka.admin import AdminClient

from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, topics
from turnstream.kafka.scanning import scan
from turnstream.runtime.codec import RESERVED
from turnstream.settings import Settings

_LAYOUT = RESERVED + b"partitions.1/"
_KAFKAS_TOMBSTONE_MS = 86_400_000  # a hosted cluster may leave the setting out


@dataclass(frozen=True)
class Changelog:
    name: str
    partitions: int
    tombstone_seconds: float

    @classmethod
    def check(
        cls,
        settings: Settings,
        admin: AdminClient,
        input_topic: str,
        name: str | None = None,
        *,
        record: bool = True,
    ) -> "Changelog":
        """Raises `TurnstreamError` where going on would lose state, or split a key between partitions.

        `name` is the accounting's unless given. Without `record`, it writes nothing, even at the first start.
        """
        name = name or settings.changelog_topic
        config = topics.config(admin, name)
        if config.get("cleanup.policy") != "compact":
            raise TurnstreamError(f"topic {name} may lose state; set its cleanup.policy to compact")
        partitions = topics.require(admin, name).partitions
        recorded = _recorded_partitions(settings, name, partitions, may_write=record)
        if recorded != partitions:
            variable = "CHANGELOG_TOPIC" if name == settings.changelog_topic else "TRACES_CHANGELOG_TOPIC"
            raise TurnstreamError(
                f"topic {name} had {recorded} partitions at the first start and has {partitions} now, which "
                f"moves every key's owner; copy its first {recorded} to a new TURNSTREAM_{variable}"
            )
        if (inputs := topics.require(admin, input_topic).partitions) < partitions:
            raise TurnstreamError(
                f"topic {input_topic} has {inputs} partitions and needs {partitions}, like {name}"
            )
        return cls(name, partitions, int(config.get("delete.retention.ms", _KAFKAS_TOMBSTONE_MS)) / 1000)


def _recorded_partitions(settings: Settings, name: str, partitions: int, *, may_write: bool) -> int:
    """Reads the count from the head of partition 0, where the first start writes it."""
    with closing(scan(settings, name, partitions=[0])) as batches:
        for records in batches:
            for record in records:
                if (record.key() or b"").startswith(_LAYOUT):
                    return int(record.value() or 0)
    if may_write:  # The key is never written again, so compaction leaves this record at the head.
        clients.write_now(settings, name, {_LAYOUT + uuid.uuid4().bytes: b"%d" % partitions}, partition=0)
    return partitions
