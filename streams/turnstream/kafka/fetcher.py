"""Reading chosen partitions of one topic, outside any group."""

from itertools import groupby

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from turnstream.kafka import clients
from turnstream.settings import Settings


class Fetcher:
    """Yields committed records, and knows how far it has read each partition.

    `positions` comes from the same ordered stream as the records, so it passes transaction markers and
    aborted records but never a record that `fetch` has not returned.
    """

    def __init__(self, settings: Settings, group: str, topic: str, *, may_skip: bool = False) -> None:
        """Unless `may_skip`, a position that retention has overtaken raises rather than jumps."""
        self.topic = topic
        self.positions: dict[int, int] = {}
        self.paused: set[int] = set()
        properties = {"enable.partition.eof": True, "auto.offset.reset": "earliest" if may_skip else "error"}
        self._consumer = clients.consumer(settings, group, properties)

    def add(self, starts: dict[int, int]) -> None:
        self.positions.update(starts)
        self._consumer.incremental_assign([TopicPartition(self.topic, *start) for start in starts.items()])

    def remove(self, partition: int) -> None:
        del self.positions[partition]
        self._consumer.incremental_unassign([TopicPartition(self.topic, partition)])

    def pause(self, partition: int) -> None:
        """Unassigns it, so that it resumes from our position and not from the client's idea of it."""
        if partition not in self.paused:
            self.paused.add(partition)
            self._consumer.incremental_unassign([TopicPartition(self.topic, partition)])

    def resume(self, *partitions: int) -> None:
        if partitions:
            self.paused.difference_update(partitions)
            self.add({partition: self.positions[partition] for partition in partitions})

    def fetch(self, limit: int, wait_seconds: float) -> dict[int, list[Message]]:
        """Up to `limit` records by partition, as soon as there are any. Raises `KafkaException`."""
        messages = self._consumer.consume(limit, 0)
        # `consume` with a timeout would wait it out for a full batch.
        if not messages and wait_seconds and (first := self._consumer.poll(wait_seconds)) is not None:
            messages = [first, *self._consumer.consume(limit - 1, 0)]
        fetched: dict[int, list[Message]] = {}
        for partition, group in groupby(messages, Message.partition):
            run = list(group)
            position = (run[-1].offset() or 0) + (run[-1].error() is None)
            if any(map(Message.error, run)):
                run = _without_ends(run)
            if partition in self.positions:
                self.positions[partition] = position
                if run:
                    fetched.setdefault(partition, []).extend(run)
        return fetched

    def backlog(self, partition: int) -> int:
        """Offsets still to come, by the end that the broker last told of. Does not block."""
        _, end = self._consumer.get_watermark_offsets(TopicPartition(self.topic, partition), cached=True)
        return max(0, end - self.positions[partition])

    def close(self) -> None:
        self._consumer.close()


def _without_ends(messages: list[Message]) -> list[Message]:
    for error in filter(None, map(Message.error, messages)):
        if error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(error)
    return [message for message in messages if message.error() is None]
