"""Writes requests' records to Kafka, and creates a topic when there is first something for it."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cached_property, partial
from threading import Thread

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from turnstream.couriers.kafka import KafkaCourier
from turnstream.kafka import clients, topics
from turnstream.kafka.inputs import Record
from turnstream.log_format import log
from turnstream.settings import Settings
from turnstream.web.gateway.bodies import MAX_HELD_BYTES

# Within the ten seconds that an OTLP exporter allows by default, so that it has time to try again.
WRITE_SECONDS = 6
_PROBE_SECONDS = 2


class KafkaUnavailable(Exception):
    """Kafka may have all, some or none of the records."""


class KafkaWriter:
    """It starts, and goes on, whether or not Kafka is there."""

    def __init__(self, settings: Settings) -> None:
        self.problem: str | None = "connecting to Kafka"
        """Why a write would fail now, as far as `watch` can tell."""
        self._settings = settings
        self._courier = KafkaCourier(settings, timeout_seconds=WRITE_SECONDS - 1, warn=log.warning)
        self._ensured: dict[str, asyncio.Future[str | None]] = {}

    async def write(self, records: Sequence[Record]) -> None:
        """Returns once every record is acknowledged. Raises `KafkaUnavailable` within `WRITE_SECONDS`."""
        if not records:
            return
        if self._courier.queued_bytes > MAX_HELD_BYTES:
            raise KafkaUnavailable(f"{MAX_HELD_BYTES >> 20} MiB of records are waiting for it")
        try:
            async with asyncio.timeout(WRITE_SECONDS):
                failure = await self._deliver(records)
        except TimeoutError:
            failure = f"no answer within {WRITE_SECONDS} seconds"
        if failure is not None:
            # Look again next time: a topic may have been deleted, or its creation allowed.
            self._ensured = {topic: outcome for topic, outcome in self._ensured.items() if not outcome.done()}
            raise KafkaUnavailable(failure)

    async def watch(self) -> None:
        """Keeps `problem` current, until it is cancelled."""
        while True:
            self.problem = "cannot reach Kafka" if await _attempt(self._probe) else None
            await asyncio.sleep(_PROBE_SECONDS)

    def close(self) -> None:
        self._courier.close(0)

    async def _deliver(self, records: Sequence[Record]) -> str | None:
        for topic in {record[0] for record in records}:
            if topic not in self._ensured:
                self._ensured[topic] = _attempt(partial(self._ensure, topic))
            if failure := await asyncio.shield(self._ensured[topic]):
                return failure
        return await asyncio.shield(asyncio.wrap_future(self._courier.deliver(records)))

    @cached_property
    def _admin(self) -> AdminClient:
        return clients.admin(self._settings)

    def _ensure(self, topic: str) -> None:
        topics.ensure(self._admin, self._settings, [topic])

    def _probe(self) -> None:
        self._admin.list_topics(self._settings.observations_topic, _PROBE_SECONDS)


def _attempt(action: Callable[[], None]) -> asyncio.Future[str | None]:
    """Why it failed, if it did. On a thread that a stop does not wait for, as it would for an executor's."""
    outcome: Future[str | None] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            action()
        except KafkaException as failure:
            outcome.set_result(clients.describe(failure))
        except Exception as failure:  # whatever it is, requests are waiting
            outcome.set_result(str(failure) or type(failure).__name__)
        else:
            outcome.set_result(None)

    Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(outcome)
