"""The topics that the app needs, and their creation."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AclOperation, AdminClient, ConfigResource, NewTopic, ResourceType

from turnstream.errors import TurnstreamError
from turnstream.kafka import offsets
from turnstream.kafka.clients import REQUEST_SECONDS, describe, explained
from turnstream.settings import Settings

_DAY_MS = 86_400_000
# Only closed segments are compacted, so roll them often enough for old values and markers to leave.
_TUNING = {"segment.bytes": str(128 << 20), "max.compaction.lag.ms": str(_DAY_MS)}
_REFUSED = {KafkaError.INVALID_CONFIG, KafkaError.POLICY_VIOLATION, KafkaError.INVALID_REQUEST}
_NOT_OPEN_YET = {KafkaError.NOT_LEADER_FOR_PARTITION, KafkaError.UNKNOWN_TOPIC_OR_PART}

_log = logging.getLogger("turnstream")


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
    leaders: int = 1
    """How many brokers lead its partitions."""


def specs(settings: Settings, found: Mapping[str, Topic | None] | None = None) -> list[TopicSpec]:
    """Every topic. An input and its changelog get the partitions of whichever of them was `found`."""

    def kept(days: int) -> dict[str, str]:
        return {"cleanup.policy": "delete", "retention.ms": str(days * _DAY_MS)}

    compacted = {"cleanup.policy": "compact"}
    wanted = [
        TopicSpec(settings.tool_calls_topic, settings.partitions, kept(7)),
        TopicSpec(settings.turn_usage_topic, settings.partitions, kept(400)),
        TopicSpec(settings.revisions_topic, settings.partitions, kept(400)),
        TopicSpec(settings.open_turns_topic, settings.partitions, compacted | _TUNING),
        TopicSpec(settings.job_events_topic, settings.partitions, kept(30)),
        TopicSpec(settings.rejects_topic, 1, kept(30)),
        TopicSpec(settings.alerts_topic, 1, compacted | _TUNING),
        TopicSpec(settings.schemas_topic, 1, compacted),
    ]
    for source, changelog in _stage_topics(settings):
        paired = found and (found.get(changelog) or found.get(source))
        owners = paired.partitions if paired else settings.partitions
        wanted += [TopicSpec(source, owners, kept(7)), TopicSpec(changelog, owners, compacted | _TUNING)]
    return wanted


def _stage_topics(settings: Settings) -> list[tuple[str, str]]:
    return [
        (settings.observations_topic, settings.changelog_topic),
        (settings.spans_topic, settings.traces_changelog_topic),
    ]


def ask_for(
    admin: AdminClient, names: Iterable[str], seconds: float = REQUEST_SECONDS
) -> dict[str, Future[Any]]:
    """Does not block. `from_answer` reads each."""
    return admin.describe_topics(TopicCollection(list(names)), request_timeout=seconds)


def from_answer(answer: Future[Any]) -> Topic | None:
    """None if there is no such topic. Raises `KafkaException`."""
    try:
        found = answer.result()
    except KafkaException as failure:
        if failure.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            return None
        raise
    leaders = {partition.leader.id for partition in found.partitions if partition.leader}
    return Topic(found.name, str(found.topic_id), len(found.partitions), len(leaders))


def find(admin: AdminClient, name: str) -> Topic | None:
    """None if there is no such topic. Raises `KafkaException`."""
    return from_answer(ask_for(admin, [name])[name])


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
    for name, answer in ask_for(admin, dict.fromkeys(names)).items():
        with explained(f"describe topic {name}"):
            found[name] = from_answer(answer)
    _create(admin, _missing(admin, settings, found))
    known = {name: topic or _once_known(admin, name) for name, topic in found.items()}
    _wait_for_leaders(admin, list(known.values()))
    return known


def require_write(admin: AdminClient, names: Iterable[str]) -> None:
    """Names each of these topics that may not be written to. One that does not exist yet passes."""
    answers = admin.describe_topics(
        TopicCollection(list(names)), include_authorized_operations=True, request_timeout=REQUEST_SECONDS
    )
    denied = []
    for name, answer in answers.items():
        try:
            allowed = answer.result().authorized_operations
        except KafkaException as failure:  # whoever uses the topic meets any other failure too
            allowed = [] if failure.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED else None
        if allowed is not None and AclOperation.WRITE not in allowed:
            denied.append(name)
    if denied:
        raise TurnstreamError(
            f"Kafka denied access: grant Write on {' and '.join(denied)}. `turnstream doctor` checks the rest"
        )


def check_creation(admin: AdminClient, settings: Settings, name: str) -> None:
    """Raises what `ensure` would for this missing topic, and creates nothing."""
    _create(admin, _missing(admin, settings, {name: None}), validate_only=True)


def _missing(admin: AdminClient, settings: Settings, found: Mapping[str, Topic | None]) -> list[TopicSpec]:
    missing = {name for name, topic in found.items() if topic is None}
    known = dict(found)
    for pair in _stage_topics(settings):
        for partner in set(pair) - found.keys() if missing.intersection(pair) else ():
            with suppress(KafkaException):  # a producer may have no right to see the changelog
                known[partner] = find(admin, partner)
    return [spec for spec in specs(settings, known) if spec.name in missing]


def _create(admin: AdminClient, missing: list[TopicSpec], *, validate_only: bool = False) -> None:
    """A managed cluster may refuse a setting. Those that promise nothing are left out, as few as can be."""
    failed: dict[str, KafkaException] = {}
    for spec, failure in _try_creating(admin, missing, validate_only):
        for plainer in _plainer(spec) if failure.args[0].code() in _REFUSED else ():
            if not _try_creating(admin, [plainer], validate_only):
                if not validate_only:
                    left_out = ", ".join(sorted(spec.config.keys() - plainer.config.keys()))
                    _log.warning(
                        "created topic %s without %s, which the cluster refuses (%s)",
                        *(spec.name, left_out, describe(failure)),
                    )
                break
        else:
            failed[str(spec)] = failure
    if failed:
        *_, cause = failed.values()
        raise TurnstreamError(
            f"cannot create topics ({describe(cause)}). Create them: {'; '.join(failed)}"
        ) from cause


def _plainer(spec: TopicSpec) -> Iterator[TopicSpec]:
    """Never without its cleanup policy or retention: the cluster's own could lose records."""
    optional = [name for name in spec.config if name in _TUNING]
    for count in range(1, len(optional) + 1):
        for left_out in combinations(optional, count):
            yield replace(spec, config={key: one for key, one in spec.config.items() if key not in left_out})


def _try_creating(
    admin: AdminClient, wanted: list[TopicSpec], validate_only: bool
) -> list[tuple[TopicSpec, KafkaException]]:
    """Returns those that failed."""
    if not wanted:
        return []
    requests = [NewTopic(spec.name, spec.partitions, config=spec.config) for spec in wanted]
    answers = admin.create_topics(requests, request_timeout=3 * REQUEST_SECONDS, validate_only=validate_only)
    failures = []
    for spec in wanted:
        try:
            answers[spec.name].result()
        except KafkaException as failure:
            if failure.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                failures.append((spec, failure))
    return failures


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
