"""Work for other processes, and an app whose events, from any process, are accounted in memory."""

import os
import uuid
from collections import defaultdict
from functools import cache

import httpx
from confluent_kafka import Consumer, TopicPartition

from tests.support.recorded import summarize, totals
from tests.support.waiting import wait_for
from turnstream.kafka import clients, topics
from turnstream.model.decoding import decode_event
from turnstream.model.events import OutcomeEvent
from turnstream.settings import Settings


@cache
def _client(process):
    return httpx.Client(verify=False, trust_env=False)


def chat(tag):
    return {"model": "m", "messages": [{"role": "user", "content": f"#{tag}#"}]}


def call_model(url, tag):
    _client(os.getpid()).post(f"{url}/chat/completions", json=chat(tag)).raise_for_status()
    return tag


class Observed:
    """A new app on a real broker, with no worker."""

    def __init__(self, kafka):
        self.arguments = {"brokers": kafka.address, "app_id": f"handed-{uuid.uuid4().hex[:8]}"}
        self.environment = {f"TURNSTREAM_{name.upper()}": value for name, value in self.arguments.items()}
        self._settings = settings = Settings.load(**self.arguments, partitions=1)
        topics.ensure(clients.admin(settings), settings, [settings.topics["observations"]])
        self._consumer = Consumer({"bootstrap.servers": kafka.address, "group.id": "tests"})
        self._consumer.assign([TopicPartition(settings.observations_topic, 0, 0)])
        self.events, self._ended = defaultdict(list), []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._consumer.close()

    def summaries(self, count):
        """Of every turn that has ended, once that many have."""

        def have_ended():
            for record in self._consumer.consume(10_000, 0.05):
                self.events[(event := decode_event(record.value())).runtime_job_id].append(event)
                if isinstance(event, OutcomeEvent):
                    self._ended.append(event.runtime_job_id)
            return len(self._ended) >= count

        wait_for(have_ended, f"{count} turns")
        return [summarize(self.events[job])[0] for job in self._ended]

    def children(self, parent, count, others=1):
        """The summaries of a turn's children, beside which there are so many `others`."""
        found = [one for one in self.summaries(count + others) if one.parent_job_id == parent.runtime_job_id]
        assert len(found) == count, [(one.status, totals(one)) for one in found]
        assert {(one.session_id, one.trace_id) for one in found} == {(parent.session_id, parent.trace_id)}
        return found


def added(summaries):
    """Exact totals, added up."""
    return tuple(map(sum, zip(*map(totals, summaries), strict=True)))
