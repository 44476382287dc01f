"""An app with the mirror on, as a test sets it up and sees it from outside."""

import asyncio
import json
import uuid
from bisect import bisect_left
from collections import defaultdict

from confluent_kafka import TopicPartition

from tests.support.waiting import wait_for
from turnstream.kafka import clients, offsets, topics
from turnstream.kafka.scanning import scan
from turnstream.relay.connection import connect
from turnstream.relay.history import read_trajectory
from turnstream.settings import Settings


def mirror_variables(host):
    """A task queue and workflow ids of the caller's own, on a shared server."""
    name = f"test-{uuid.uuid4().hex[:12]}"
    return {
        "TURNSTREAM_TEMPORAL_HOST": host,
        "TURNSTREAM_TEMPORAL_NAMESPACE": "default",
        "TURNSTREAM_TEMPORAL_TASK_QUEUE": name,
        "TURNSTREAM_TEMPORAL_WORKFLOW_PREFIX": name,
    }


def settings_of(variables, **overrides):
    named = {name.removeprefix("TURNSTREAM_").lower(): value for name, value in variables.items()}
    return Settings.load(**named | overrides)


def call(trace_id, number=0):
    """`elapsed_millis` numbers a trace's calls, so that order and repeats show."""
    return {
        "server": "files",
        "tool": "read",
        "outcome": "ok",
        "elapsed_millis": number,
        "trace_id": trace_id,
    }


def busiest_second(times):
    times = sorted(times)
    return max(bisect_left(times, start + 1) - index for index, start in enumerate(times))


class Scene:
    def __init__(self, environment, temporal_host):
        self.environment = environment | mirror_variables(temporal_host)
        self.settings = settings_of(self.environment)
        self.topic = self.settings.tool_calls_topic
        self.partitions = range(self.settings.partitions)
        self.admin = clients.admin(self.settings)
        topics.ensure(self.admin, self.settings, self.settings.topics.values())
        self.expected = defaultdict(list)
        self._producer = clients.producer(self.settings)
        self._group = clients.consumer(self.settings, self.settings.relay_group)  # asks, and never joins

    def write(self, records, topic=None, partition=-1):
        """Pairs of a key and a value, which is bytes, None or JSON."""
        for key, value in records:
            raw = json.dumps(value) if isinstance(value, dict) else value
            self._producer.produce(topic or self.topic, raw, key, partition)
        assert self._producer.flush(30) == 0

    def make_calls(self, traces, each, partition=-1):
        """Writes `each` more calls of each trace, interleaved, and adds them to `expected`."""
        records = []
        for _ in range(each):
            for trace_id in traces:
                numbers = self.expected[trace_id]
                numbers.append(len(numbers))
                records.append((trace_id, call(trace_id, numbers[-1])))
        self.write(records, partition=partition)

    def close_a_turn(self, job_id, **fields):
        ids = {"runtime_job_id": job_id, "session_id": "s", "turn_id": "t", "generation": 1}
        outcome = {"kind": "turn_outcome", "outcome": {"status": "completed", "observation_count": 0}}
        self.write([(job_id, ids | outcome | fields)], self.settings.observations_topic)

    def summaries(self):
        return len(self.read(self.settings.turn_usage_topic))

    def trajectories(self, traces=None):
        """The numbers of each trace's calls, as Temporal has them."""

        async def read():
            client = await connect(self.settings)
            return {
                trace_id: [
                    one.elapsed_millis for one in await read_trajectory(self.settings, trace_id, client)
                ]
                for trace_id in traces or self.expected
            }

        return asyncio.run(read())

    def committed(self):
        asked = [TopicPartition(self.topic, partition) for partition in self.partitions]
        return sum(max(answer.offset, 0) for answer in self._group.committed(asked, timeout=30))

    def wait_drained(self, timeout=60):
        end = sum(offsets.ends(self.admin, self.topic, self.partitions).values())
        wait_for(lambda: self.committed() == end, "the relay to commit every call", timeout)

    def read(self, topic):
        return [message.value() for batch in scan(self.settings, topic) for message in batch]

    def rejects(self):
        return [json.loads(value) for value in self.read(self.settings.rejects_topic)]


def traces(count):
    return [f"trace-{number}" for number in range(count)]
