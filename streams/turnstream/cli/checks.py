"""The doctor's checks. Those beyond the cluster use the worker's own code, so they fail as it would."""

import asyncio
from collections.abc import Callable, Iterator

from turnstream import compiled
from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, topics
from turnstream.model.times import to_datetime
from turnstream.monitoring import cluster
from turnstream.monitoring.findings import Finding, Verdict, findings
from turnstream.settings import Settings


def _kafka(settings: Settings) -> Iterator[Finding]:
    checked, failed = set(), set()
    try:
        for finding in cluster.check(settings):
            checked.add(finding.check)
            if finding.status == "fail":
                failed.add(finding.check)
            yield finding
    except TurnstreamError as error:
        yield Finding("fail", "brokers", str(error))
        return
    for what, group, topic, changelog in (
        ("turns", settings.app_id, settings.observations_topic, settings.changelog_topic),
        ("traces", settings.assemble_group, settings.spans_topic, settings.traces_changelog_topic),
    ):
        if checked >= {topic, changelog} and not failed & {topic, changelog, f"group {group}"}:
            yield from findings("ownership", _ownership(settings, what, topic, changelog))


def _ownership(settings: Settings, what: str, topic: str, changelog: str) -> Iterator[Verdict]:
    from turnstream.runtime.changelog import Changelog

    admin = clients.admin(settings)
    with clients.explained("describe the topics"):
        if not (topics.find(admin, changelog) and topics.find(admin, topic)):
            return
    partitions = Changelog.check(settings, admin, topic, changelog, record=False).partitions
    yield "ok", f"{what} are spread over {partitions} partitions"


def _registry(settings: Settings) -> Iterator[Verdict]:
    if settings.schema_registry_url is None:
        yield "ok", f"not used; schemas go to {settings.schemas_topic}"
        return
    from turnstream.kafka.registry import Registry

    subject = f"{settings.turn_usage_topic}-value"
    if subject in Registry(settings).subjects():
        yield "ok", f"it has {subject}"
    else:
        yield "warn", f"it has no {subject} yet; start a worker, which registers it"


def _redis(settings: Settings) -> Iterator[Verdict]:
    if settings.redis_url is None:
        yield "ok", "not used"
        return
    from turnstream.relay.rate import NoPermit, SharedRateBound

    # A key of its own, so that the relay's schedule is left alone.
    schedule = SharedRateBound(settings.redis_url.get_secret_value(), f"{settings.relay_group}.doctor", 1000)
    try:
        asyncio.run(schedule.take(1))
    except NoPermit as error:
        yield "fail", f"the relay would send nothing: {str(error).rstrip('.')}. Check TURNSTREAM_REDIS_URL"
    else:
        yield "ok", "it runs the rate bound's script"


def _temporal(settings: Settings) -> Iterator[Verdict]:
    if not settings.mirrors:
        yield "ok", "not used"
    elif pollers := asyncio.run(_count_pollers(settings)):
        yield "ok", f"pollers of task queue {settings.temporal_task_queue}: {pollers}"
    else:
        yield (
            "fail",
            f"nothing polls task queue {settings.temporal_task_queue}, so no trajectory closes; "
            "start `turnstream trajectory-worker`",
        )


async def _count_pollers(settings: Settings) -> int:
    from datetime import timedelta

    from temporalio.api.enums.v1 import TaskQueueType
    from temporalio.api.taskqueue.v1 import TaskQueue
    from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest

    from turnstream.relay.connection import Target, explained

    target = Target.of(settings)
    client = await target.connect()
    request = DescribeTaskQueueRequest(
        namespace=target.namespace,
        task_queue=TaskQueue(name=target.task_queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    timeout = timedelta(seconds=target.timeout_seconds)
    with explained(f"use namespace {target.namespace}"):
        return len((await client.workflow_service.describe_task_queue(request, timeout=timeout)).pollers)


def _prices(settings: Settings) -> Iterator[Finding]:
    from turnstream.explain.price_check import check_prices

    return findings("prices", check_prices(settings))


def _budgets(settings: Settings) -> Iterator[Verdict]:
    if settings.budgets_file is None:
        yield "ok", "not used"
        return
    from turnstream.reports.budgets import read_budgets

    yield "ok", f"budgets in the file: {len(read_budgets(settings.budgets_file))}"


def _archive(settings: Settings) -> Iterator[Verdict]:
    if settings.archive_url is None:
        yield "ok", "not used"
        return
    from turnstream.archive.currency import SLACK_SECONDS, wait_until_current
    from turnstream.archive.tables import Archive

    archive = Archive(settings)
    archive.refresh()
    if not archive.lines.exists:
        yield "warn", f"there is none in {archive.url} yet; start `turnstream archive`"
        return
    wait_until_current(settings, archive, 0, SLACK_SECONDS)
    if (until := to_datetime(archive.gap_until())) is None:
        yield "ok", "it is current"
    else:
        yield (
            "warn",
            f"records were lost before they were archived, so no sum before {until:%F %R} UTC is exact",
        )


def _build(_: Settings) -> Iterator[Finding]:
    reason = compiled.why_not()
    yield Finding("ok", "build", f"pure Python, which is slower: {reason}" if reason else "compiled")


CHECKS: dict[str, Callable[[Settings], Iterator[Finding]]] = {
    "kafka": _kafka,
    "registry": lambda settings: findings("registry", _registry(settings)),
    "redis": lambda settings: findings("redis", _redis(settings)),
    "temporal": lambda settings: findings("temporal", _temporal(settings)),
    "prices": _prices,
    "budgets": lambda settings: findings("budgets", _budgets(settings)),
    "archive": lambda settings: findings("archive", _archive(settings)),
    "build": _build,
}
