"""One app's topics, written and read as its users do."""

import json
from datetime import datetime

import msgspec
from confluent_kafka import Producer

from tests.support.waiting import wait_for
from turnstream.cli.decoded import DecodedTopic
from turnstream.kafka import clients, topics
from turnstream.settings import PREFIX, Settings


def settings_of(environment):
    return Settings.load(**{name.removeprefix(PREFIX).lower(): value for name, value in environment.items()})


class Topics:
    def __init__(self, environment):
        self.settings = settings_of(environment)
        self.admin = clients.admin(self.settings)
        topics.ensure(self.admin, self.settings, self.settings.topics.values())

    def send(self, events, **options):
        """Dicts go as JSON under their job id; bytes or None go as they are, without a key."""
        producer = Producer(
            {
                "bootstrap.servers": self.settings.brokers,
                "partitioner": "murmur2_random",
                "enable.idempotence": True,
                "max.in.flight": 1,
                "compression.type": "lz4",
                "message.max.bytes": 8 << 20,
                "queue.buffering.max.messages": 0,
            }
        )
        errors = []
        for event in events:
            value, key = (
                (json.dumps(event), event["runtime_job_id"]) if isinstance(event, dict) else (event, None)
            )
            producer.produce(
                self.settings.observations_topic,
                value,
                key,
                on_delivery=lambda error, _: errors.append(error),
                **options,
            )
        assert producer.flush(60) == 0
        assert not any(errors), next(filter(None, errors))

    def read(self, topic):
        rows = [row for batch in DecodedTopic(self.settings, topic).batches() for row in batch]
        if topic == "tool-calls":
            return rows
        return msgspec.to_builtins(rows, builtin_types=None if topic == "observations" else [datetime])

    def summaries(self, at_least=0):
        rows = self.wait("turn-usage", at_least)
        return [row["usage"] for row in rows]

    def wait(self, topic, at_least):
        def enough():
            rows = self.read(topic)
            return len(rows) >= at_least and [rows]

        return wait_for(enough, f"{at_least} records in {topic}")[0]
