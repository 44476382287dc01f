"""The topics that the app needs, and their creation."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, ResourceType

from turnstream.errors import TurnstreamError
from turnstream.kafka import offsets
from turnstream.kafka.clients import REQUEST_SECONDS, describe, explained
from turnstream.settings import Settings

_DAY_MS = 86_400_000
_NOT_OPEN_YET = {KafkaError.NOT_LEADER_FOR_PARTITION, KafkaError.UNKNOWN_TOPIC_OR_PART}


@dataclass(frozen=True)
class TopicSpec:
    name: str
    partitions: int
    config: dict[str, str]

    def __str__(self) -> str:
        config = ", ".join(f"{name}={value}" for name, value in self.config.items())
        return f"{self.name} (partitions={self.partitions}, {config})"


@dataclass(frozen=True)
class Topic:
    name: str
    id: str
    partitions: int


def specs(settings: Settings, table_partitions: int | None = None) -> list[TopicSpec]:
    """Every topic. The input and the changelog get `table_partitions`, if one of them already fixes it."""

    def kept(days: int) -> dict[str, str]:
        return {"cleanup.policy": "delete", "retention.ms": str(days * _DAY_MS)}

    compacted = {"cleanup.policy": "compact"}
    # Only closed segments are compacted, so roll them often enough for old values and markers to leave.
    changelog = compacted | {"segment.bytes": str(128 << 20), "max.compaction.lag.ms": str(_DAY_MS)}
    owners = table_partitions or settings.partitions
    return [
        TopicSpec(settings.observations_topic, owners, kept(7)),
        TopicSpec(settings.tool_calls_topic, settings.partitions, kept(7)),
        TopicSpec(settings.turn_usage_topic, settings.partitions, kept(400)),
        TopicSpec(settings.job_events_topic, settings.partitions, kept(30)),
        TopicSpec(settings.rejects_topic, 1, kept(30)),
        TopicSpec(settings.schemas_topic, 1, compacted),
        TopicSpec(settings.changelog_topic, owners, changelog),
    ]


def find(admin: AdminClient, name: str) -> Topic | None:
    """None if there is no such topic. Raises `KafkaException`."""
    try:
        found = admin.describe_topics(TopicCollection([name]), request_timeout=REQUEST_SECONDS)[name].result()
    except KafkaException as failure:
        if failure.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            return None
        raise
    return Topic(name, str(found.topic_id), len(found.partitions))


def require(admin: AdminClient, name: str) -> Topic:
    with explained(f"describe topic {name}"):
        topic = find(admin, name)
    if topic is None:
        raise TurnstreamError(f"there is no topic {name}; start a worker, or check TURNSTREAM_APP_ID")
    return topic


def config(admin: AdminClient, name: str) -> dict[str, str]:
    resource = ConfigResource(ResourceType.TOPIC, name)
    with explained(f"read the settings of topic {name}"):
        entries = admin.describe_configs([resource], request_timeout=REQUEST_SECONDS)[resource].result()
    return {key: entry.value for key, entry in entries.items()}


def ensure(admin: AdminClient, settings: Settings, names: Iterable[str]) -> dict[str, Topic]:
    """Creates those of the named topics that are missing, with the cluster's default replication."""
    found = {}
    for name in names:
        with explained(f"describe topic {name}"):
            found[name] = find(admin, name)
    _create(admin, _missing(settings, found))
    known = {name: topic or _once_known(admin, name) for name, topic in found.items()}
    _wait_for_leaders(admin, list(known.values()))
    return known


def check_creation(admin: AdminClient, settings: Settings, name: str) -> None:
    """Raises what `ensure` would for this missing topic, and creates nothing."""
    found: dict[str, Topic | None] = {name: None}
    for fixing in (settings.changelog_topic, settings.observations_topic):
        with suppress(KafkaException):
            found[fixing] = find(admin, fixing)
    _create(admin, [spec for spec in _missing(settings, found) if spec.name == name], validate_only=True)


def _missing(settings: Settings, found: Mapping[str, Topic | None]) -> list[TopicSpec]:
    paired = found.get(settings.changelog_topic) or found.get(settings.observations_topic)
    wanted = specs(settings, paired.partitions if paired else None)
    return [spec for spec in wanted if spec.name in found and found[spec.name] is None]


def _create(admin: AdminClient, missing: list[TopicSpec], *, validate_only: bool = False) -> None:
    if not missing:
        return
    requests = [NewTopic(spec.name, spec.partitions, config=spec.config) for spec in missing]
    answers = admin.create_topics(requests, request_timeout=3 * REQUEST_SECONDS, validate_only=validate_only)
    failed, why = [], ""
    for spec in missing:
        try:
            answers[spec.name].result()
        except KafkaException as failure:
            if failure.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                failed.append(str(spec))
                why = describe(failure)
    if failed:
        raise TurnstreamError(f"cannot create topics ({why}). Create them: {'; '.join(failed)}")


def _once_known(admin: AdminClient, name: str) -> Topic:
    """Brokers learn of a new topic a moment after the controller."""
    give_up = time.monotonic() + REQUEST_SECONDS
    while True:
        try:
            return require(admin, name)
        except TurnstreamError:
            if time.monotonic() > give_up:
                raise
            time.sleep(0.05)


def _wait_for_leaders(admin: AdminClient, waiting: list[Topic]) -> None:
    """A new partition, ours or another worker's, is in the metadata before its leader has opened it."""
    give_up = time.monotonic() + REQUEST_SECONDS
    while waiting and time.monotonic() < give_up:
        try:
            offsets.starts(admin, waiting[-1].name, range(waiting[-1].partitions))
            waiting.pop()
        except KafkaException as failure:
            if failure.args[0].code() not in _NOT_OPEN_YET:
                return  # whoever uses the topic meets this failure too, and knows what to do about it
            time.sleep(0.05)
