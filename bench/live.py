"""Sending events at a steady rate, and timing each outcome until its summary can be read."""

import math
import time

import msgspec
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from turnstream.errors import TurnstreamError
from turnstream.kafka import clients
from turnstream.kafka.gate import GatedProducer


class Live:
    """One thread both sends and reads, so both ends of a delay are on one clock."""

    def __init__(self, app):
        settings = app.settings
        self._topic = settings.observations_topic
        self._producer = GatedProducer(settings, {"linger.ms": 1})
        self._consumer = clients.consumer(settings, f"{app.id}.reader")
        self._consumer.assign(
            [
                TopicPartition(settings.turn_usage_topic, n, OFFSET_BEGINNING)
                for n in range(settings.partitions)
            ]
        )
        self._sent_at = {}
        self._awaited = set()
        self._read_at = {}

    def send(self, events, per_second=math.inf):
        """Keeps to its schedule however slow the engine is."""
        started = time.monotonic()
        for number, event in enumerate(events):
            while (early := started + number / per_second - time.monotonic()) > 0:
                self._read(max(early, 0.001))
            key = event["runtime_job_id"].encode()
            self._producer.produce(self._topic, msgspec.json.encode(event), key)
            if "outcome" in event:
                self._sent_at[key] = time.monotonic()
                self._awaited.add(key)
                self._read(0)
        self._producer.flush()

    def wait(self, process, seconds=120):
        """Until every turn that was sent has its summary."""
        give_up = time.monotonic() + seconds
        while self._awaited:
            self._read(0.05)
            if time.monotonic() > give_up or not process.is_running():
                raise TurnstreamError(f"{len(self._awaited):,} summaries never came (see {process.log_path})")

    def delays(self, since, until):
        """In seconds, for the outcomes sent between those times."""
        return [self._read_at[key] - at for key, at in self._sent_at.items() if since <= at < until]

    def close(self):
        self._consumer.close()

    def _read(self, seconds):
        self._producer.poll(0)
        while (record := self._consumer.poll(seconds)) is not None:
            self._read_at.setdefault(record.key(), time.monotonic())
            self._awaited.discard(record.key())
            seconds = 0
