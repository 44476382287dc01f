"""Checks of the Kafka cluster, as the worker's principal sees it. They create no topic and no record."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AclOperation, AdminClient

from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, topics
from turnstream.kafka.clients import REQUEST_SECONDS
from turnstream.monitoring import groups, topic_rules
from turnstream.monitoring.findings import Finding, Verdict, findings
from turnstream.settings import Settings

# What a worker does with each topic, by its default suffix.
_TOPIC_OPERATIONS = {
    "observations": ("Read", "Write"),
    "tool-calls": ("Read",),
    "turn-usage": ("Write",),
    "revisions": ("Write",),
    "open-turns": ("Write",),
    "job-events": ("Write",),
    "rejects": ("Write",),
    "schemas": ("Write",),
    "turns-changelog": ("Read", "Write", "DescribeConfigs"),
}
_TOPIC_OPERATIONS_WITH_TRACES = _TOPIC_OPERATIONS | {
    "tool-calls": ("Read", "Write"),
    "spans": ("Read", "Write"),
    "traces-changelog": ("Read", "Write", "DescribeConfigs"),
}


def check(settings: Settings) -> Iterator[Finding]:
    """Raises `TurnstreamError` if no broker can be reached."""
    admin = clients.admin(settings)
    with clients.explained("describe the cluster"):
        brokers = len(admin.list_topics(settings.observations_topic, timeout=REQUEST_SECONDS).brokers)
        has_traces = groups.visible_topic(admin, settings.spans_topic) is not None
    yield Finding("ok", "brokers", f"{brokers} in the cluster")
    for suffix, needed in (_TOPIC_OPERATIONS_WITH_TRACES if has_traces else _TOPIC_OPERATIONS).items():
        name = (settings.topics | settings.trace_topics)[suffix]
        yield from findings(name, _topic(admin, settings, name, needed, brokers))
    if settings.budgets_file:
        yield from findings(settings.alerts_topic, _alerts_topic(admin, settings, brokers))
    if not has_traces:
        yield Finding("ok", "traces", f"not used; a worker sees no topic {settings.spans_topic}")
    yield from findings("transactions", _transactions(settings))
    for group in groups.of_workers(settings, has_traces=has_traces):
        yield from findings(f"group {group}", _group(settings, group))


def _topic(
    admin: AdminClient, settings: Settings, name: str, needed: Iterable[str], brokers: int
) -> Iterator[Verdict]:
    try:
        topic = admin.describe_topics(
            TopicCollection([name]), include_authorized_operations=True, request_timeout=REQUEST_SECONDS
        )[name].result()
    except KafkaException as failure:
        if failure.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            topics.check_creation(admin, settings, name)
            yield "warn", "it does not exist yet; start a worker, which creates it"
        elif failure.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            yield _grant(needed, "topic")
        else:
            yield "fail", f"cannot describe it: {clients.describe(failure)}"
        return
    replicas = min(len(partition.replicas) for partition in topic.partitions)
    problems = list(_replication(topic.partitions, replicas, brokers))
    if missing := _lacking(needed, topic):
        problems.append(_grant(missing, "topic"))
    if _lacking(["DescribeConfigs"], topic):
        problems.append(("warn", "its settings were not checked; grant DescribeConfigs on this topic"))
    else:
        config = topics.config(admin, name)
        problems += topic_rules.judge(settings, name, config, replicas)
        if name == settings.revisions_topic:
            with suppress(TurnstreamError):  # that topic's own finding says why
                problems += topic_rules.judge_revisions(
                    config, topics.config(admin, settings.turn_usage_topic)
                )
    yield from problems or [("ok", f"partitions: {len(topic.partitions)}, replicas: {replicas}")]


def _alerts_topic(admin: AdminClient, settings: Settings, brokers: int) -> Iterator[Verdict]:
    """It belongs to `serve`, so a worker need not be allowed to see it."""
    with clients.explained("describe it"):
        is_visible = groups.visible_topic(admin, settings.alerts_topic) is not None
    if is_visible:
        yield from _topic(admin, settings, settings.alerts_topic, (), brokers)
    else:
        yield "warn", "it does not exist yet, or this principal may not see it; `serve` creates it"


def _replication(partitions: list[Any], replicas: int, brokers: int) -> Iterator[Verdict]:
    if offline := [one.id for one in partitions if one.leader is None or one.leader.id < 0]:
        yield "fail", f"partitions {offline} have no leader; bring their brokers back"
    elif lagging := [one.id for one in partitions if len(one.isr) < len(one.replicas)]:
        yield "warn", f"partitions {lagging} have replicas out of sync; check their brokers"
    if replicas == 1 and brokers > 1:
        yield "warn", "it has one replica, so a lost broker loses data; raise its replication factor"


def _transactions(settings: Settings) -> Iterator[Verdict]:
    """Kafka cannot be asked about this permission, so try it, under an id that no worker has."""
    producer = clients.producer(settings, {"transactional.id": f"{settings.app_id}.doctor"})
    try:
        producer.init_transactions(REQUEST_SECONDS)
    except KafkaException as failure:
        if failure.args[0].code() == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
            raise TurnstreamError(f"grant Write on transactional ids prefixed {settings.app_id}.") from None
        raise TurnstreamError(
            f"cannot begin ({clients.describe(failure)}); check that the cluster has as many brokers as its "
            "transaction.state.log.replication.factor"
        ) from None
    yield "ok", "available"


def _group(settings: Settings, name: str) -> Iterator[Verdict]:
    try:
        group = groups.describe(settings, name)
    except KafkaException as failure:
        if failure.args[0].code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
            raise TurnstreamError(f"cannot describe it: {clients.describe(failure)}") from None
        yield _grant(["Read"], "group")
        return
    if _lacking(["Read"], group):
        yield _grant(["Read"], "group")
    elif group.members:
        yield "ok", f"workers: {len(group.members)}"
    else:
        yield "warn", "it has no worker; start `turnstream worker`"


def _lacking(needed: Iterable[str], described: Any) -> list[str]:
    """A cluster that does not say what is allowed is taken to allow it."""
    allowed: list[AclOperation] | None = described.authorized_operations
    if allowed is None:
        return []
    names = {operation.name.replace("_", "") for operation in allowed}
    return [operation for operation in needed if operation.upper() not in names]


def _grant(operations: Iterable[str], resource: str) -> Verdict:
    return "fail", f"a worker lacks permission; grant {', '.join(operations)} on this {resource}"
