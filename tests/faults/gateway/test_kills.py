"""No acknowledged span is lost and no call counts twice, whichever process dies."""

import random
import threading
from collections import Counter
from contextlib import ExitStack
from http.client import HTTPException

import pytest

from tests.support.cluster import Topics
from tests.support.gateway import Gateway, every_value
from tests.support.otlp import JSON, chat, counted, counts, encoded, export, span, tool, trace_id
from tests.support.processes import Worker
from tests.support.waiting import wait_for
from turnstream.local import Kafka

pytestmark = pytest.mark.chaos


def spans_of(trace):
    """Three calls, each also on the span above it, whose inputs add up to 3 * trace."""
    spans = [span(2, 1, tool("read"), trace=trace)]
    for outer in (3, 5, 7):
        spans += [
            span(outer + 1, outer, chat(trace, 1), trace=trace),
            span(outer, 1, counts(trace, 1), trace=trace),
        ]
    return spans


class Exporter(threading.Thread):
    """Sends each request until it is acknowledged, and some again. A root goes last, as it ends last."""

    def __init__(self, gateway):
        super().__init__(daemon=True)
        self.gateway = gateway
        self.traces = 0
        self.answers = Counter()
        self.stopping = threading.Event()
        self._chance = random.Random(1)

    def run(self):
        while not self.stopping.wait(0.02):
            traces = range(self.traces + 1, self.traces + 4)
            spans = [one for trace in traces for one in spans_of(trace)]
            self._chance.shuffle(spans)
            roots = [span(1, 0, counted(3), trace=trace) for trace in traces]
            for part in (spans[:10], spans[10:], roots, self._chance.sample(spans, 5)):
                wait_for(lambda part=part: self._is_acknowledged(part), "an acknowledgement", 200)
            self.traces += len(traces)

    def _is_acknowledged(self, spans):
        try:
            status = self.gateway.post("/v1/traces", encoded(export(spans), JSON)).status
        except (OSError, HTTPException):
            status = "no answer"
        self.answers[status] += 1
        return status == 200

    def wait_for_more(self):
        target = self.traces + 60
        wait_for(lambda: self.traces >= target, "more traces to be acknowledged", 120)


def test_with_the_gateway_a_worker_and_kafka_killed_each_trace_is_reported_once_and_whole(tmp_path):
    with ExitStack() as owned:
        kafka = owned.enter_context(Kafka(tmp_path / "kafka"))
        environment = {"TURNSTREAM_BROKERS": kafka.address, "TURNSTREAM_PARTITIONS": "4"}
        app = Topics(environment)
        gateway = owned.enter_context(Gateway(tmp_path / "gateway", environment)).wait_ready()
        worker = owned.enter_context(Worker(tmp_path / "worker", environment, trace_quiet_seconds=2))
        exporter = Exporter(gateway)
        owned.callback(exporter.stopping.set)
        exporter.start()

        def wait_for_reports():
            worker.wait_ready(120).wait_until(lambda: worker.metric("traces_total", result="reported") > 0)

        wait_for_reports()
        for _ in range(2):
            gateway.kill()
            failures = exporter.answers["no answer"]
            wait_for(lambda seen=failures: exporter.answers["no answer"] > seen, "a request to fail")
            gateway.start()
            exporter.wait_for_more()
            worker.kill()
            worker.start()
            wait_for_reports()

        kafka.kill()
        refusals = exporter.answers[503]
        wait_for(lambda: exporter.answers[503] > refusals, "a 503")
        gateway.wait_until(lambda: not gateway.is_ready())
        kafka.start()
        exporter.wait_for_more()
        gateway.wait_ready()

        # The open traces must come back from the changelog alone.
        worker.kill()
        worker = owned.enter_context(Worker(tmp_path / "successor", environment, trace_quiet_seconds=2))
        exporter.stopping.set()
        exporter.join()
        wait_for(lambda: len(app.summaries()) >= exporter.traces, "every summary", 180)

        assert exporter.answers.keys() == {200, 503, "no answer"}
        assert worker.metric("restored_records_total") > 0
        found = [
            (one["runtime_job_id"], one["call_count"], one["usage"]["input_tokens"])
            for one in app.summaries()
        ]
        assert sorted(found) == [(trace_id(trace), 3, 3 * trace) for trace in range(1, exporter.traces + 1)]
        assert len(every_value(app, app.settings.tool_calls_topic)) == exporter.traces
        assert len(every_value(app, app.settings.observations_topic)) == 4 * exporter.traces
        assert app.read("rejects") == []
