"""Reading chosen partitions of one topic, outside any group."""

import math
import time
from itertools import groupby

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from turnstream.kafka import clients
from turnstream.kafka.stalls import Watched
from turnstream.settings import KafkaSettings

# For a topic that others write to. librdkafka decompresses a whole reply at once, and zstd can shrink a batch
# of 1 MiB to 260 bytes, so this many bytes may become 256 MiB.
INPUT_FETCH_BYTES = 64 << 10

_STEP_RECORDS = 50
RETURNED_BYTES = 8 << 20
_HUGE_RECORD_BYTES = 32 << 10


class Fetcher:
    """Yields committed records, and knows how far it has read each partition.

    `positions` comes from the same ordered stream as the records, so it passes transaction markers and
    aborted records but never a record that `fetch` has not returned.
    """

    def __init__(
        self,
        settings: KafkaSettings,
        group: str,
        topic: str,
        *,
        may_skip: bool = False,
        may_block: bool = False,
        fetch_bytes: int | None = None,
    ) -> None:
        """Unless `may_skip`, a position that retention has overtaken raises rather than jumps.

        With `may_block`, a batch that cannot be unpacked holds up its own partition, rather than raise.
        `fetch_bytes` bounds each broker's reply, which still holds at least one of the producer's batches.
        """
        self.topic = topic
        self.positions: dict[int, int] = {}
        self.paused: set[int] = set()
        self.blocked: frozenset[int] = frozenset()
        """Read up to such a batch, and no further. Any thread may look."""
        self.may_have_more = False
        """The last `fetch` stopped at a limit, and not for want of records."""
        self.saw_huge_at = -math.inf
        self._settings = settings
        self._group = group
        self._may_block = may_block
        self._properties: dict[str, object] = {
            "enable.partition.eof": True,
            # Bounds a decompressed zstd batch. Its buffer grows threefold, so a third is sure to fit.
            "receive.message.max.bytes": 600_000_000,
            "auto.offset.reset": "earliest" if may_skip else "error",
        }
        self._watched = Watched(f"reader of {topic}", topic, self._connect)
        self.reopen(fetch_bytes)

    def reopen(self, fetch_bytes: int | None) -> None:
        """Goes on from the same positions with a new client."""
        if fetch_bytes:
            self._properties |= {"fetch.max.bytes": fetch_bytes, "max.partition.fetch.bytes": fetch_bytes}
        self._watched.close()

    def _connect(self) -> Consumer:
        consumer = clients.consumer(self._settings, self._group, self._properties)
        consumer.incremental_assign([TopicPartition(self.topic, *one) for one in self._reading().items()])
        return consumer

    def _reading(self) -> dict[int, int]:
        return {one: self.positions[one] for one in self.positions.keys() - self.paused - self.blocked}

    def _assign(self, starts: dict[int, int]) -> None:
        self._watched.client.incremental_assign([TopicPartition(self.topic, *one) for one in starts.items()])

    def _unassign(self, partition: int) -> None:
        self._watched.client.incremental_unassign([TopicPartition(self.topic, partition)])

    # Each of these tells the client first: one that is built just then starts from what is noted here.
    def add(self, starts: dict[int, int]) -> None:
        self._assign(starts)
        self.positions.update(starts)

    def remove(self, partition: int) -> None:
        self._unassign(partition)
        del self.positions[partition]

    def pause(self, partition: int) -> None:
        """Unassigns it, so that it resumes from our position and not from the client's idea of it."""
        if partition not in self.paused and partition not in self.blocked:
            self._unassign(partition)
            self.paused.add(partition)

    def resume(self, *partitions: int) -> None:
        if partitions:
            self.add({partition: self.positions[partition] for partition in partitions})
            self.paused.difference_update(partitions)

    def fetch(self, limit: int, wait_seconds: float) -> dict[int, list[Message]]:
        """Up to `limit` records by partition, fewer if large, once there are any. Raises `KafkaException`."""
        consumer = self._watched.client
        messages = self._take(consumer, [], limit)
        # `consume` with a timeout would wait it out for a full batch.
        if not messages and wait_seconds and (first := consumer.poll(wait_seconds)) is not None:
            messages = self._take(consumer, [first], limit)
        fetched: dict[int, list[Message]] = {}
        for partition, group in groupby(messages, Message.partition):
            run = list(group)
            has_errors = any(map(Message.error, run))
            if partition in self.blocked or (has_errors and not (run := self._before_block(run))):
                continue
            position = (run[-1].offset() or 0) + (run[-1].error() is None)
            if has_errors:
                run = _without_ends(run)
            if partition in self.positions:
                self.positions[partition] = position
                if run:
                    fetched.setdefault(partition, []).extend(run)
        return fetched

    def _before_block(self, run: list[Message]) -> list[Message]:
        for place, message in enumerate(run if self._may_block else ()):
            if (error := message.error()) and error.code() == KafkaError._BAD_COMPRESSION:
                partition = message.partition() or 0
                self._unassign(partition)
                self.blocked |= {partition}
                return run[:place]
        return run

    def _take(self, consumer: Consumer, messages: list[Message], limit: int) -> list[Message]:
        """Adds what the client has ready, in steps, since it can count records but not their bytes."""
        size, self.may_have_more = 0, True
        while self.may_have_more and len(messages) < limit and size < RETURNED_BYTES:
            wanted = min(limit - len(messages), _STEP_RECORDS)
            step = consumer.consume(wanted, 0)
            messages += step
            size += sum(map(len, step))
            self.may_have_more = len(step) == wanted
        if size > _HUGE_RECORD_BYTES * len(messages):
            self.saw_huge_at = time.monotonic()
        return messages

    def backlog(self, partition: int) -> int:
        """Offsets still to come, by the end that the broker last told of. Does not block."""
        if partition in self.blocked:
            return 0
        _, end = self._watched.client.get_watermark_offsets(
            TopicPartition(self.topic, partition), cached=True
        )
        return max(0, end - self.positions[partition])

    def close(self) -> None:
        self._watched.close()


def _without_ends(messages: list[Message]) -> list[Message]:
    for error in filter(None, map(Message.error, messages)):
        if error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(error)
    return [message for message in messages if message.error() is None]
