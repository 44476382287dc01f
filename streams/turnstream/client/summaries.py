"""Reading turn summaries, and their revisions, as a member of a consumer group."""

import time
import weakref
from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal, Self, TypeVar

import msgspec
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, offsets, topics
from turnstream.kafka.framing import AvroReader
from turnstream.kafka.schemas import packaged
from turnstream.kafka.stalls import Watched
from turnstream.model.revision import TurnRevision
from turnstream.model.summary import TurnUsage
from turnstream.model.summary_lines import with_lines
from turnstream.settings import ReaderSettings

Record = TypeVar("Record")

_PATIENCE_SECONDS = 60
# The client recovers from anything else by itself.
_HOPELESS = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._BAD_MSG,
    KafkaError._BAD_COMPRESSION,
)


def read_summaries(
    group: str, *, auto_commit: bool = True, follow: bool = True, **settings: Any
) -> "SummaryReader":
    """Each committed summary, at least once to the `group`; a new group starts at the oldest.

    A summary counts as read once the next is asked for, or without `auto_commit` once `commit` is called.
    Without `follow`, ends after the summaries that are there now. `settings` override the `TURNSTREAM_*`
    variables. Blocks, and raises `TurnstreamError`.
    """
    return SummaryReader(ReaderSettings.load(**settings), group, auto_commit=auto_commit, follow=follow)


def read_revisions(
    group: str, *, auto_commit: bool = True, follow: bool = True, **settings: Any
) -> "RevisionReader":
    """As `read_summaries`, for what was learnt of turns after they closed. Drop repeats by their `id`.

    Give it a `group` that no reader of summaries has.
    """
    return RevisionReader(ReaderSettings.load(**settings), group, auto_commit=auto_commit, follow=follow)


class _Member:
    """One consumer in the group. If it stalls, its replacement starts from the committed offsets."""

    def __init__(self, settings: ReaderSettings, topic: str, group: str, auto_commit: bool) -> None:
        # librdkafka commits the offsets that we store: each second, at a rebalance and on closing.
        properties = {
            "enable.auto.commit": auto_commit,
            "auto.commit.interval.ms": 1000,
            "enable.partition.eof": True,
        }
        self.consumer = clients.consumer(settings, group, properties)
        self.list_topics = self.consumer.list_topics
        self.progress = _Progress()
        self.consumer.subscribe([topic], on_assign=self.progress.assign, on_revoke=self.progress.revoke)

    def close(self) -> None:
        self.consumer.close()


class _Progress:
    """For each partition that the group has given us, the offset after what the caller has been handed."""

    def __init__(self) -> None:
        self.assigned: set[int] | None = None
        self.positions: dict[int, int] = {}

    def assign(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self.assigned = {one.partition for one in partitions}

    def revoke(self, *_: object) -> None:
        self.assigned = None
        self.positions.clear()

    def has_reached(self, ends: dict[int, int]) -> bool:
        return self.assigned is not None and all(
            self.positions.get(partition, -1) >= ends.get(partition, -1) for partition in self.assigned
        )


class _Reader(Iterator[Record]):
    """For one thread. It leaves its group when it is closed or no longer used."""

    _SCHEMA: Literal["TurnUsage", "Revision"]
    _ONE: str
    _MANY: str

    def __init__(self, settings: ReaderSettings, group: str, *, auto_commit: bool, follow: bool) -> None:
        if not (isinstance(group, str) and group) or group in settings.own_groups:
            raise TurnstreamError("group: expected a name of your own, and not one of the workers' groups")
        self._topic = self._topic_in(settings)
        self._auto_commit = auto_commit
        self._avro = AvroReader(settings, packaged(self._SCHEMA))
        self._unstored: TopicPartition | None = None
        admin = clients.admin(settings)
        partitions = range(topics.require(admin, self._topic).partitions)
        with clients.explained(f"read topic {self._topic}"):
            self._ends = None if follow else offsets.ends(admin, self._topic, partitions)
        join = partial(_Member, settings, self._topic, group, auto_commit)
        self._watched = Watched(f"reader of {self._MANY}", self._topic, join, dispose=_Member.close)
        self._member = self._watched.client
        self._close = weakref.finalize(self, self._watched.close)

    @abstractmethod
    def _topic_in(self, settings: ReaderSettings) -> str: ...

    @abstractmethod
    def _typed(self, fields: dict[str, Any]) -> Record: ...

    def __next__(self) -> Record:
        give_up = time.monotonic() + _PATIENCE_SECONDS
        self._watched.progressed()
        while self._close.alive:
            self._store()
            if self._ends is not None and self._member.progress.has_reached(self._ends):
                if self._auto_commit:
                    self.commit()
                break
            # One at a time: a batch could outlive the assignment that it came from.
            message = self._member.consumer.poll(0.2)
            if message is None:
                self._member = self._watched.client
            elif record := self._take(message):
                return record
            if self._ends is not None and time.monotonic() > give_up:
                raise TurnstreamError(
                    f"cannot read {self._topic} to its end: no broker, or an open transaction"
                )
        raise StopIteration

    def commit(self) -> None:
        """Marks every record handed out so far as read, and waits until Kafka has stored that."""
        if not self._close.alive:
            raise TurnstreamError("cannot commit: the reader is closed")
        read = [
            TopicPartition(self._topic, *position) for position in self._member.progress.positions.items()
        ]
        if read:
            self._store()
            with clients.explained(f"commit, so these {self._MANY} will be read again"):
                try:
                    for answer in self._member.consumer.commit(offsets=read, asynchronous=False) or ():
                        if answer.error:
                            raise KafkaException(answer.error)
                except KafkaException:
                    self._member = self._watched.client  # in case it has stalled
                    raise

    def close(self) -> None:
        """Leaves the group. The record last handed out does not count as read."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take(self, message: Message) -> Record | None:
        error, partition, offset = message.error(), message.partition() or 0, message.offset() or 0
        if error is None:
            record = self._decode(message, partition, offset)
            self._advance(partition, offset + 1)
            return record
        if error.code() == KafkaError._PARTITION_EOF:  # past a transaction's marker, which would show as lag
            self._advance(partition, offset)
        elif error.fatal() or error.code() in _HOPELESS:
            raise TurnstreamError(f"cannot read topic {self._topic}: {error.str()}")
        return None

    def _decode(self, message: Message, partition: int, offset: int) -> Record:
        try:
            return self._typed(self._avro.read(message.value()))
        except BaseException as error:
            # Asking again must not skip it.
            self._member.consumer.seek(TopicPartition(self._topic, partition, offset))
            if isinstance(error, TurnstreamError | msgspec.ValidationError):
                why = error if isinstance(error, TurnstreamError) else f"a record is no {self._ONE}"
                raise TurnstreamError(f"{self._topic} partition {partition} offset {offset}: {why}") from None
            raise

    def _advance(self, partition: int, offset: int) -> None:
        self._member.progress.positions[partition] = offset
        if self._auto_commit:
            self._unstored = TopicPartition(self._topic, partition, offset)

    def _store(self) -> None:
        position, self._unstored = self._unstored, None
        if position is not None:
            try:
                self._member.consumer.store_offsets(offsets=[position])
            except KafkaException as failure:
                # The partition has gone to another member, which reads the record again.
                if failure.args[0].code() != KafkaError._STATE:
                    raise


class SummaryReader(_Reader[TurnUsage]):
    """From `read_summaries`."""

    _SCHEMA, _ONE, _MANY = "TurnUsage", "turn summary", "summaries"

    def _topic_in(self, settings: ReaderSettings) -> str:
        return settings.turn_usage_topic

    def _typed(self, fields: dict[str, Any]) -> TurnUsage:
        return with_lines(msgspec.convert(fields, TurnUsage))


class RevisionReader(_Reader[TurnRevision]):
    """From `read_revisions`."""

    _SCHEMA, _ONE, _MANY = "Revision", "revision", "revisions"

    def _topic_in(self, settings: ReaderSettings) -> str:
        return settings.revisions_topic

    def _typed(self, fields: dict[str, Any]) -> TurnRevision:
        return msgspec.convert(fields, TurnRevision)
