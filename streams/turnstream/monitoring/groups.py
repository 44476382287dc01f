"""Consumer groups, looked at without joining. Each call blocks, and raises `KafkaException`."""

from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from turnstream.kafka import clients, topics
from turnstream.settings import Settings

Partitions = Mapping[str, Collection[int]]
"""By topic."""

_SECONDS = clients.REQUEST_SECONDS / 2
_DESCRIBED_AT_ONCE = 100
_ASKED_AT_ONCE = 8
_TOO_EARLY = {KafkaError._TIMED_OUT, KafkaError.NOT_COORDINATOR, KafkaError.COORDINATOR_LOAD_IN_PROGRESS}


class GroupOffsets:
    """Asks through a consumer that never subscribes.

    `AdminClient.list_consumer_group_offsets` crashes the process in librdkafka 2.16 if the group's
    coordinator is moving, as it is whenever a broker restarts.
    """

    def __init__(self, settings: Settings, group: str) -> None:
        self._settings = settings
        self._group = group
        self._consumer: Consumer | None = None

    def committed(self, wanted: Partitions) -> dict[str, dict[int, int]]:
        """By topic and partition, for those that have an offset."""
        # Under read_committed the answer would wait for a moment when no transaction holds an offset.
        consumer = self._consumer = self._consumer or clients.consumer(
            self._settings, self._group, {"isolation.level": "read_uncommitted"}
        )
        asked = [TopicPartition(topic, number) for topic, numbers in wanted.items() for number in numbers]
        try:
            answers = consumer.committed(asked, timeout=_SECONDS) if asked else []
        except KafkaException as failure:
            cause = consumer.poll(0)  # a missing permission shows only here
            self.close()
            raise KafkaException(cause.error()) if cause is not None else failure from None
        found: dict[str, dict[int, int]] = {}
        for answer in answers:
            if answer.error:
                raise KafkaException(answer.error)
            if answer.offset >= 0:
                found.setdefault(answer.topic, {})[answer.partition] = answer.offset
        return found

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            consumer.close()


def of_workers(settings: Settings, *, has_traces: bool) -> dict[str, str]:
    """The groups that need a worker, each with its topic."""
    relay = {settings.relay_group: settings.tool_calls_topic} if settings.mirrors else {}
    assemble = {settings.assemble_group: settings.spans_topic} if has_traces else {}
    return {settings.app_id: settings.observations_topic} | relay | assemble


def visible_topic(admin: AdminClient, name: str) -> topics.Topic | None:
    """None if it does not exist, or this principal may not see it."""
    try:
        return topics.find(admin, name)
    except KafkaException as failure:
        if failure.args[0].code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise
        return None


def committed(settings: Settings, group: str, wanted: Partitions) -> dict[str, dict[int, int]]:
    with closing(GroupOffsets(settings, group)) as offsets:
        return offsets.committed(wanted)


def describe(settings: Settings, group: str) -> Any:
    """With its members, and what this principal may do with it."""
    # A cluster whose first group this is has no coordinator yet, and librdkafka looks for one only once.
    for seconds in (1, 2):
        try:
            return _described(settings, [group], seconds)[group].result()
        except KafkaException as failure:
            if failure.args[0].code() not in _TOO_EARLY:
                raise
    return _described(settings, [group], _SECONDS)[group].result()


def _described(settings: Settings, groups: list[str], seconds: float) -> dict[str, Future[Any]]:
    """On a client of its own, which is gone before librdkafka's timeout.

    librdkafka aborts the process if a coordinator appears after an admin request to it has timed out.
    """
    admin = clients.admin(settings)
    answers = admin.describe_consumer_groups(groups, include_authorized_operations=True, request_timeout=3600)
    wait(answers.values(), seconds)
    timed_out: Future[Any] = Future()
    timed_out.set_exception(KafkaException(KafkaError(KafkaError._TIMED_OUT)))
    return {group: answer if answer.done() else timed_out for group, answer in answers.items()}


def reading(admin: AdminClient, settings: Settings, wanted: Partitions) -> list[str]:
    """The groups with an offset on one of the partitions, among those that this principal may describe."""
    candidates = list(_candidates(admin, settings, wanted))
    with ThreadPoolExecutor(_ASKED_AT_ONCE) as threads:
        offsets = threads.map(lambda group: committed(settings, group, wanted), candidates)
        return [group for group, found in zip(candidates, offsets, strict=True) if found]


def _candidates(admin: AdminClient, settings: Settings, names_of_topics: Collection[str]) -> Iterator[str]:
    """Asking for a group's offsets takes a connection, so leave out those at work on other topics."""
    listed = admin.list_consumer_groups(request_timeout=_SECONDS).result()
    for error in listed.errors:
        raise KafkaException(error)
    names = sorted(group.group_id for group in listed.valid if group.group_id)
    for first in range(0, len(names), _DESCRIBED_AT_ONCE):
        some = names[first : first + _DESCRIBED_AT_ONCE]
        for name, answer in _described(settings, some, _SECONDS).items():
            try:
                members = answer.result().members
            except KafkaException as failure:
                if failure.args[0].code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
                    continue
                members = []
            held = {one.topic for member in members for one in member.assignment.topic_partitions}
            if not held or not held.isdisjoint(names_of_topics):
                yield name
