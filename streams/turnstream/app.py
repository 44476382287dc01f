"""The Faust app, and the map of the system."""

import math
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Literal

import mode
from faust import StreamT

from turnstream import accounting, metrics
from turnstream.errors import TurnstreamError
from turnstream.kafka import topics
from turnstream.log_format import log
from turnstream.monitoring import topic_rules
from turnstream.pricing.loading import load_prices
from turnstream.pricing.prices import Prices
from turnstream.runtime.app import App
from turnstream.runtime.backoff import Backoff, patiently
from turnstream.runtime.batch import Batch
from turnstream.runtime.stage import Stage
from turnstream.settings import Settings

if TYPE_CHECKING:
    from turnstream.pipeline.outputs import Outputs

Agent = Literal["accounting", "relay"]


def build(settings: Settings, only: Agent | None = None) -> App:
    """Reaches Kafka and creates missing topics. Call it inside the running event loop."""
    # First, so that a mistake in the file ends the start at once.
    prices = None if only == "relay" else load_prices(settings.prices_file)
    app = App(settings)
    admin = app.admin  # not patiently: with no broker at all, the address is probably wrong
    if prices is not None:
        # These may be first written to days from now, and a refusal then would stop every partition.
        topics.require_write(admin, [settings.revisions_topic, settings.open_turns_topic])
    patiently(lambda: topics.ensure(admin, settings, settings.topics.values()))
    if prices is not None:
        # Imported here and below so that a worker with only the relay loads neither Arrow nor RocksDB.
        from turnstream.pipeline.outputs import Outputs

        outputs = patiently(lambda: Outputs(settings))
        _add_accounting(app, settings, prices, outputs)
        _add_assembly(app, settings, outputs)
    if only == "relay" or (only is None and settings.mirrors):
        _add_relay(app, settings)
    return app


def _add_accounting(app: App, settings: Settings, prices: Prices, outputs: "Outputs") -> None:
    from turnstream.pipeline.intake import EventReader
    from turnstream.pipeline.table import TURN_CODEC, show_open_turns
    from turnstream.runtime.table import TransactionalTable
    from turnstream.runtime.transactional import TransactionalSource

    rules = accounting.Rules(
        grace_millis=round(settings.grace_seconds * 1000),
        idle_millis=round(settings.idle_seconds * 1000),
        closed_retention_millis=round(settings.closed_retention_seconds * 1000),
        projection=settings.projection,
        prices=prices,
        live_millis=math.ceil(settings.live_seconds * 1000),
    )
    intake = EventReader(settings, outputs)
    turns = TransactionalTable(app, "turns", codec=TURN_CODEC)
    stage = Stage(
        group=settings.app_id,
        input_topic=settings.observations_topic,
        changelog_topic=settings.changelog_topic,
        output_topics=outputs.topics,
        hold_seconds=settings.grace_seconds,
    )
    observations = app.attach(TransactionalSource(app, stage, table=turns))
    _warn_about_retention(app, settings)
    metrics.COMMIT_AGE.set_function(observations.commit_age_seconds)
    show_open_turns(observations.tally)

    @app.agent(observations, supervisor_strategy=mode.CrashingSupervisor)
    async def account(batches: StreamT[Batch]) -> None:
        async for batch in batches:  # asking for the next batch acknowledges this one
            events = intake.read(batch)  # decodes, rejects, forwards
            result = accounting.apply(
                turns, events, rules, batch.now, batch.settled_until, batch.most_reminders
            )
            outputs.publish(batch, result)


def _add_assembly(app: App, settings: Settings, outputs: "Outputs") -> None:
    """It waits, and needs nothing of Kafka, until a gateway has created the spans topic."""
    from turnstream.pipeline.spans import TRACE_CODEC, SpanRecords
    from turnstream.runtime.table import TransactionalTable
    from turnstream.runtime.transactional import TransactionalSource
    from turnstream.traces import assembly

    periods = assembly.Periods(
        quiet_millis=round(settings.trace_quiet_seconds * 1000),
        closed_retention_millis=round(settings.closed_retention_seconds * 1000),
    )
    records = SpanRecords(settings)
    traces = TransactionalTable(app, "traces", codec=TRACE_CODEC)
    stage = Stage(
        group=settings.assemble_group,
        input_topic=settings.spans_topic,
        changelog_topic=settings.traces_changelog_topic,
        output_topics=(
            settings.observations_topic,
            settings.tool_calls_topic,
            settings.rejects_topic,
            settings.revisions_topic,
        ),
        hold_seconds=settings.trace_quiet_seconds,
        is_optional=True,
    )
    spans = app.attach(TransactionalSource(app, stage, table=traces))

    @app.agent(spans, supervisor_strategy=mode.CrashingSupervisor)
    async def assemble(batches: StreamT[Batch]) -> None:
        async for batch in batches:
            arrivals = records.read(batch)  # decodes, rejects, forwards
            result = assembly.apply(traces, arrivals.spans, periods, batch.now, batch.settled_until)
            records.publish(batch, arrivals, result)
            outputs.publish_loss(batch)


def _warn_about_retention(app: App, settings: Settings) -> None:
    topic = settings.observations_topic
    try:
        config = topics.config(app.admin, topic)
    except TurnstreamError:
        return  # a worker needs no right to read these settings
    retention = {name: value for name, value in config.items() if name in ("cleanup.policy", "retention.ms")}
    for _, problem in topic_rules.judge(settings, topic, retention, replicas=1):
        log.warning("check the input's retention", topic=topic, problem=problem)


def _add_relay(app: App, settings: Settings) -> None:
    # Imported here so that a worker without the mirror does not load Temporal.
    from turnstream.relay.deliveries import Delivery, count_expired, read_tool_calls
    from turnstream.relay.mirror import Mirror
    from turnstream.runtime.at_least_once import AtLeastOnceSource, Records

    mirror = Mirror(settings)
    tool_calls = app.attach(
        AtLeastOnceSource(app, settings.relay_group, settings.tool_calls_topic, on_expired=count_expired)
    )

    @app.agent(tool_calls, sink=[mirror.submit], supervisor_strategy=Backoff)
    async def relay(batches: StreamT[Records]) -> AsyncIterator[Delivery]:
        async for batch in batches:  # an offset is committed once the mirror has finished with its record
            for delivery in read_tool_calls(batch):
                yield delivery
