"""The first committed record at or after an offset: the one that a group would process next."""

import time
from collections.abc import Mapping

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from turnstream.kafka import clients
from turnstream.settings import Settings

# One record a partition is wanted, and a reply may grow thousands of times as it is decompressed. So fetch
# one batch at a time, and nothing ahead.
_SPARING = {
    "enable.partition.eof": True,
    "fetch.max.bytes": 1000,
    "max.partition.fetch.bytes": 1000,
    "queued.min.messages": 1,
    "fetch.wait.max.ms": 10,
}


class OldestRecords:
    """Connects once there is something to look up, and anew after a failure. Use it from one thread."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._consumer: Consumer | None = None

    def timestamps(self, topic: str, positions: Mapping[int, int]) -> dict[int, int | None]:
        """In milliseconds by partition, or None for a record without one. Raises `KafkaException`.

        A partition is left out if only transaction markers and aborted records follow its position.
        """
        if not positions:
            return {}
        consumer = self._consumer = self._consumer or clients.consumer(
            self._settings, self._settings.app_id, _SPARING
        )
        found: dict[int, int | None] = {}
        pending = set(positions)
        give_up = time.monotonic() + clients.REQUEST_SECONDS
        consumer.incremental_assign([TopicPartition(topic, *position) for position in positions.items()])
        try:
            while pending:
                message = consumer.poll(max(give_up - time.monotonic(), 0))
                if message is None:
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT, f"no record of {topic} in time"))
                error, partition = message.error(), message.partition() or 0
                if error and error.code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(error)
                if partition in pending:
                    pending.remove(partition)
                    give_up = time.monotonic() + clients.REQUEST_SECONDS
                    consumer.incremental_unassign([TopicPartition(topic, partition)])
                    if not error:
                        found[partition] = clients.timestamp_of(message)
        except KafkaException:
            self.close()
            raise
        return found

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer:
            consumer.close()
