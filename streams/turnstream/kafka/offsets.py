"""Where partitions start and end. Each call blocks, and raises `KafkaException` rather than guess."""

import time
from collections.abc import Iterable

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from turnstream.kafka.clients import REQUEST_SECONDS

_LEADER_MOVING = {
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.UNKNOWN_LEADER_EPOCH,
}


def starts(admin: AdminClient, topic: str, partitions: Iterable[int]) -> dict[int, int]:
    return _list(admin, topic, partitions, OffsetSpec.earliest(), IsolationLevel.READ_UNCOMMITTED)


def ends(admin: AdminClient, topic: str, partitions: Iterable[int]) -> dict[int, int]:
    """The true ends, past any open transaction."""
    return _list(admin, topic, partitions, OffsetSpec.latest(), IsolationLevel.READ_UNCOMMITTED)


def stable_ends(admin: AdminClient, topic: str, partitions: Iterable[int]) -> dict[int, int]:
    """How far a reader of committed data can get: an open transaction holds these back."""
    return _list(admin, topic, partitions, OffsetSpec.latest(), IsolationLevel.READ_COMMITTED)


def at_time(admin: AdminClient, topic: str, partitions: Iterable[int], millis: int) -> dict[int, int]:
    """The first offset from that time on, for each partition that has one. Never too late."""
    if millis <= 0:
        return dict.fromkeys(partitions, 0)
    asked = {TopicPartition(topic, partition): OffsetSpec.for_timestamp(millis) for partition in partitions}
    answers = admin.list_offsets(asked, request_timeout=REQUEST_SECONDS) if asked else {}
    found = {place.partition: answer.result().offset for place, answer in answers.items()}
    # -1 says that no record is so new. Any other negative offset is a timeout: read it all.
    return {partition: max(offset, 0) for partition, offset in found.items() if offset != -1}


def _list(
    admin: AdminClient, topic: str, partitions: Iterable[int], spec: OffsetSpec, isolation: IsolationLevel
) -> dict[int, int]:
    wanted = {TopicPartition(topic, partition): spec for partition in partitions}
    if not wanted:
        return {}
    give_up = time.monotonic() + REQUEST_SECONDS / 2
    while True:
        try:
            return _ask(admin, topic, wanted, isolation)
        except KafkaException as failure:
            # The client would go on asking a former leader, or under a former epoch, for many minutes.
            admin.list_topics(topic, timeout=REQUEST_SECONDS / 5)
            if failure.args[0].code() not in _LEADER_MOVING or time.monotonic() > give_up:
                raise
            time.sleep(0.05)


def _ask(
    admin: AdminClient, topic: str, wanted: dict[TopicPartition, OffsetSpec], isolation: IsolationLevel
) -> dict[int, int]:
    answers = admin.list_offsets(wanted, isolation_level=isolation, request_timeout=REQUEST_SECONDS / 2)
    offsets = {asked.partition: answer.result().offset for asked, answer in answers.items()}
    if min(offsets.values()) < 0:  # how librdkafka reports a timeout here
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, f"no offsets for {topic} in time"))
    return offsets
