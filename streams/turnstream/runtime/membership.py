"""A seat in a consumer group. It learns which partitions are ours, and fetches none of them.

Fetching is left to a `Fetcher` that lives for one grant, so no record or position of an old assignment
can leak into a new one.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from turnstream import metrics
from turnstream.kafka import clients, offsets, topics
from turnstream.kafka.stalls import Watched
from turnstream.log_format import log
from turnstream.runtime.folder import MemberFolder
from turnstream.settings import Settings

_TOPIC_ID = "topic-id:"


@dataclass(frozen=True, eq=False)
class Grant:
    """The partitions of one generation of the group."""

    partitions: tuple[int, ...]
    # Taken at assignment: one read later, after a loss and a rejoin, would bless stale work.
    group_metadata: object


def to_commit(topic: topics.Topic, positions: Mapping[int, int]) -> list[TopicPartition]:
    """Kafka files offsets under a topic's name, so each also says which topic of that name it counts in."""
    return [TopicPartition(topic.name, *position, _TOPIC_ID + topic.id) for position in positions.items()]


class Membership:
    """Use it from one thread. Its methods block briefly, and raise `KafkaException`."""

    def __init__(
        self,
        settings: Settings,
        admin: AdminClient,
        group: str,
        topic: str,
        folder: MemberFolder,
        before_revoke: Callable[[], None],
    ) -> None:
        """`before_revoke` runs inside `poll`, while the group still waits for this member."""
        self.grant: Grant | None = None
        self._settings = settings
        self._admin = admin
        self._group = group
        self._topic = topic
        self._folder = folder
        self._before_revoke = before_revoke
        self._partition_count = topics.require(admin, topic).partitions
        self._consumer: Consumer | None = None
        self._watched = Watched(f"member of {group}", topic, self._join)
        _ = self._watched.client  # now, so that a bad setting is refused at the start

    def poll(self, wait_seconds: float) -> Grant | None:
        """The current grant: a new object after every rebalance, and None during one."""
        try:
            message = self._watched.client.poll(wait_seconds)
            if message is not None and (error := message.error()):
                raise KafkaException(error)
        except KafkaException as failure:
            if failure.args[0].fatal() or failure.args[0].code() == KafkaError._FATAL:
                self._rejoin_as_another()
            raise
        return self.grant

    def resume(self, topic: topics.Topic, grant: Grant) -> tuple[dict[int, int], dict[int, int]]:
        """The group's offsets, and where to read each partition from. Logs and counts what went unread."""
        committed = self._committed(topic, grant.partitions)
        starts = offsets.starts(self._admin, topic.name, grant.partitions)
        ends = offsets.ends(self._admin, topic.name, grant.partitions)
        for partition, offset in committed.items():
            where = {"topic": topic.name, "partition": partition, "committed": offset}
            if offset < starts[partition]:
                log.error("input was deleted before it was read", **where, oldest=starts[partition])
                metrics.INPUT_LOST.labels(topic.name).inc(starts[partition] - offset)
            elif offset > ends[partition]:
                log.error("the topic ends before the committed offset; reading it from its start", **where)
            else:
                starts[partition] = offset
        return committed, starts

    def commit(self, topic: topics.Topic, positions: Mapping[int, int]) -> None:
        """Commits outside any transaction."""
        for answer in self._current().commit(offsets=to_commit(topic, positions), asynchronous=False):
            if answer.error:
                raise KafkaException(answer.error)

    def _committed(self, topic: topics.Topic, partitions: tuple[int, ...]) -> dict[int, int]:
        """For partitions that have an offset in this very topic. Waits while a transaction may move them."""
        asked = [TopicPartition(topic.name, partition) for partition in partitions]
        answers = self._current().committed(asked, timeout=clients.REQUEST_SECONDS / 2) if asked else []
        committed = {}
        for answer in answers:
            if answer.error:
                raise KafkaException(answer.error)
            note = answer.metadata or ""
            if note.startswith(_TOPIC_ID) and note != _TOPIC_ID + topic.id:
                where = {"topic": topic.name, "partition": answer.partition}
                log.error("the topic was deleted and created again; reading it from its start", **where)
            elif answer.offset >= 0:
                committed[answer.partition] = answer.offset
        return committed

    def close(self) -> None:
        with suppress(KafkaException):
            self._watched.close()
        self._set_grant(None)

    def _current(self) -> Consumer:
        """The one that holds the grant. Only `poll` replaces it, so that no work outlives its grant."""
        assert self._consumer is not None
        return self._consumer

    def _join(self) -> Consumer:
        self._consumer = None  # a stalled one is being closed on another thread, and is heard no more
        self._set_grant(None)
        properties = {
            # A restart takes its old seat with no rebalance, so partitions added meanwhile would go unread.
            "group.instance.id": f"{self._folder.member_id}.{self._partition_count}",
            "topic.metadata.refresh.interval.ms": 5000,  # how soon added partitions are noticed
        }
        consumer = self._consumer = clients.consumer(self._settings, self._group, properties)
        consumer.subscribe(
            [self._topic], on_assign=self._assigned, on_revoke=self._revoked, on_lost=self._lost
        )
        return consumer

    def _rejoin_as_another(self) -> None:
        """The group fences a member whose id has joined again, as from a copy of its data folder."""
        log.warning("fenced out of the group; joining under a new id", group=self._group)
        self._set_grant(None)
        self.close()
        with suppress(OSError):  # the new id serves this run even if it cannot be kept
            self._folder.renew_id()

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.assign([])
        if consumer is not self._consumer:
            return
        numbers = tuple(sorted(partition.partition for partition in partitions))
        self._set_grant(Grant(numbers, consumer.consumer_group_metadata()))
        log.info("partitions assigned", group=self._group, partitions=list(numbers))

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        try:
            if self.grant is not None and consumer is self._consumer:
                self._before_revoke()
        finally:
            self._lost(consumer, partitions)

    def _lost(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if consumer is self._consumer:
            self._set_grant(None)

    def _set_grant(self, grant: Grant | None) -> None:
        self.grant = grant
        metrics.ASSIGNED.labels(self._group).set(len(grant.partitions) if grant else 0)
