"""An app as the library's users meet it."""

import os
import subprocess
import sys
import threading

from tests.support.cluster import Topics
from tests.support.waiting import wait_for
from turnstream import Emitter, ModelUsage, read_summaries

USAGE = ModelUsage(True, 100, 10)


class App(Topics):
    def __init__(self, environment):
        self.environment = {"TURNSTREAM_PARTITIONS": "2", **environment}
        super().__init__(self.environment)
        self.arguments = {"brokers": self.settings.brokers, "app_id": self.settings.app_id}
        self._summaries = {}
        self._closing = False
        self._follower = None

    def emitter(self, **options):
        return Emitter(**self.arguments, **options)

    def summary(self, turn):
        """Of a turn, or of a job id."""
        if self._follower is None:
            self._follower = threading.Thread(target=self._follow, daemon=True)
            self._follower.start()
        job = getattr(turn, "runtime_job_id", turn)
        return wait_for(lambda: self._summaries.get(job), f"the summary of {job}", timeout=30)

    def events(self, turn):
        return [one for one in self.read("observations") if one["runtime_job_id"] == turn.runtime_job_id]

    def python(self, code):
        """Runs a program with this app's settings in its environment, and returns what it printed."""
        environment = {**os.environ, **self.environment}
        done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, timeout=60)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def close(self):
        self._closing = True
        if self._follower:
            with self.emitter() as emitter, emitter.turn(session_id="wakes-the-follower"):
                pass
            self._follower.join(10)

    def _follow(self):
        with read_summaries("tests", **self.arguments) as reader:
            for summary in reader:
                self._summaries[summary.runtime_job_id] = summary
                if self._closing:
                    return


def totals(summary):
    return summary.call_count, summary.usage.input_tokens, summary.usage.output_tokens
