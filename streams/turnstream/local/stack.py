"""Every server that a worker can use."""

from pathlib import Path

from turnstream.local.group import Group
from turnstream.local.kafka import Kafka
from turnstream.local.redis import Redis
from turnstream.local.temporal import Temporal


class Stack(Group):
    """Kafka, Temporal and Redis, with their data and logs under `folder`."""

    def __init__(self, folder: Path, *, temporal_ui: bool = False) -> None:
        self.kafka = Kafka(folder / "kafka")
        self.temporal = Temporal(folder / "temporal", ui=temporal_ui)
        self.redis = Redis(folder / "redis")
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
