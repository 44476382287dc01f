"""An app's input topics behind the proxy, and the agents that write to them."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

from tests.support.cluster import settings_of
from turnstream import Emitter, ModelUsage
from turnstream.kafka import clients, topics
from turnstream.kafka.scanning import scan

USAGE = ModelUsage(True, 100, 10)


class ProxiedApp:
    def __init__(self, brokers, app_id, partitions):
        self.environment = {
            "TURNSTREAM_BROKERS": brokers,
            "TURNSTREAM_APP_ID": app_id,
            "TURNSTREAM_PARTITIONS": str(partitions),
        }
        self.settings = settings_of(self.environment)
        self.arguments = {"brokers": brokers, "app_id": app_id}
        self.create(self.settings.observations_topic, self.settings.tool_calls_topic)

    def create(self, *names):
        topics.ensure(clients.admin(self.settings), self.settings, names)

    def emitter(self, **options):
        return Emitter(**self.arguments, **options)

    def records(self, topic=None):
        for batch in scan(self.settings, topic or self.settings.observations_topic):
            yield from batch

    def whole_turns(self):
        """The job ids that have an outcome and as many calls as it counts."""
        calls, counts = {}, {}
        for record in self.records():
            event = json.loads(record.value())
            if "outcome" in event:
                counts[event["runtime_job_id"]] = event["outcome"]["observation_count"]
            else:
                calls.setdefault(event["runtime_job_id"], set()).add(event["observation"]["id"])
        return {job for job, count in counts.items() if len(calls.get(job, ())) == count}

    @contextmanager
    def agent(self, *arguments, **options):
        """Python, with this app's settings and with pipes of text."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        environment = os.environ | self.environment
        with subprocess.Popen(
            [sys.executable, *arguments], env=environment, text=True, **pipes | options
        ) as one:
            try:
                yield one
            finally:
                one.kill()


def one_turn(emitter, calls=1):
    with emitter.turn(session_id="s") as turn:
        for _ in range(calls):
            turn.observe(USAGE)
    return turn.runtime_job_id
