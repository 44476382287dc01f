"""Every server that a worker can use."""

from pathlib import Path

from turnstream.local.group import Group
from turnstream.local.kafka import Kafka
from turnstream.local.redis import Redis
from turnstream.local.temporal import Temporal

_KEEPING = {
    # A lone broker has no replica to recover from after a power cut, so it syncs each write.
    "log.flush.interval.messages": "1",
    # By default, a week of being switched off would lose every group's place.
    "offsets.retention.minutes": str(10 * 365 * 24 * 60),
    # The last segment is what a start after a crash must check, and what retention cannot delete.
    "log.segment.bytes": str(128 << 20),
}
# A heap that starts small, and gives back what a busy hour took.
_FRUGAL = ("-Xms96m", "-Xmn32m", "-XX:MinHeapFreeRatio=20", "-XX:MaxHeapFreeRatio=40")


class Stack(Group):
    """Kafka, Temporal and Redis, with their data and logs under `folder`.

    Ports that are not given are any free ones. `is_kept` is for data that must last.
    """

    def __init__(
        self,
        folder: Path,
        *,
        temporal_ui: bool = False,
        kafka_port: int | None = None,
        temporal_port: int | None = None,
        is_kept: bool = False,
    ) -> None:
        properties = _KEEPING if is_kept else None
        self.kafka = Kafka(folder / "kafka", port=kafka_port, properties=properties, is_under_load=is_kept)
        self.kafka.nodes[0].jvm_options = _FRUGAL if is_kept else ()
        self.temporal = Temporal(folder / "temporal", ui=temporal_ui, port=temporal_port)
        self.redis = Redis(folder / "redis")
        self.processes = [self.redis, self.temporal, *self.kafka.nodes]
        # Kafka last: the others start while its storage is being formatted.
        super().__init__([self.redis, self.temporal, self.kafka])

    def environment(self) -> dict[str, str]:
        """The settings that point a worker or a client at this stack."""
        return {
            "TURNSTREAM_BROKERS": self.kafka.address,
            "TURNSTREAM_TEMPORAL_HOST": self.temporal.address,
            "TURNSTREAM_TEMPORAL_NAMESPACE": "default",
            "TURNSTREAM_TEMPORAL_TASK_QUEUE": "turnstream",
            "TURNSTREAM_REDIS_URL": self.redis.url,
        }
