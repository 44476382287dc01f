"""Consumer groups, looked at without joining. Each call blocks, and raises `KafkaException`."""

from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from turnstream.kafka.clients import REQUEST_SECONDS
from turnstream.settings import Settings

Offsets = dict[str, dict[int, int]]
"""By topic and partition."""

_SECONDS = REQUEST_SECONDS / 2
_GROUPS_AT_ONCE = 100
_TOO_EARLY = {KafkaError._TIMED_OUT, KafkaError.NOT_COORDINATOR, KafkaError.COORDINATOR_LOAD_IN_PROGRESS}


def of_workers(settings: Settings) -> dict[str, str]:
    """The groups that these settings need a worker in, each with its topic."""
    relay = {settings.relay_group: settings.tool_calls_topic} if settings.mirrors else {}
    return {settings.app_id: settings.observations_topic} | relay


def committed(admin: AdminClient, group: str) -> Offsets:
    return _offsets(_from_coordinator(partial(_ask, admin, group)))


def describe(admin: AdminClient, group: str) -> Any:
    """With its members, and what this principal may do with it."""

    def ask(seconds: float) -> "Future[Any]":
        return admin.describe_consumer_groups(
            [group], include_authorized_operations=True, request_timeout=seconds
        )[group]

    return _from_coordinator(ask)


def reading(admin: AdminClient, topics: Collection[str]) -> list[str]:
    """The groups with an offset on one of the topics, among those that this principal may describe."""
    listed = admin.list_consumer_groups(request_timeout=_SECONDS).result()
    for error in listed.errors:
        raise KafkaException(error)
    names = sorted(group.group_id for group in listed.valid)
    found: list[str] = []
    for first in range(0, len(names), _GROUPS_AT_ONCE):
        found += _among(admin, names[first : first + _GROUPS_AT_ONCE], topics)
    return found


def _among(admin: AdminClient, groups: Iterable[str], topics: Collection[str]) -> Iterable[str]:
    for group, answer in [(group, _ask(admin, group, _SECONDS)) for group in groups]:
        try:
            if any(topic in topics for topic in _offsets(answer.result())):
                yield group
        except KafkaException as failure:
            if failure.args[0].code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                raise


def _from_coordinator(ask: Callable[[float], "Future[Any]"]) -> Any:
    """On a cluster whose first group this is, there is no coordinator yet, and librdkafka asks only once."""
    for seconds in (1, 2):
        try:
            return ask(seconds).result()
        except KafkaException as failure:
            if failure.args[0].code() not in _TOO_EARLY:
                raise
    return ask(_SECONDS).result()


def _ask(admin: AdminClient, group: str, seconds: float) -> "Future[Any]":
    request = [ConsumerGroupTopicPartitions(group)]
    return admin.list_consumer_group_offsets(request, request_timeout=seconds)[group]


def _offsets(answer: Any) -> Offsets:
    found: Offsets = {}
    for entry in answer.topic_partitions:
        if entry.error:
            raise KafkaException(entry.error)
        if entry.offset >= 0:
            found.setdefault(entry.topic, {})[entry.partition] = entry.offset
    return found
