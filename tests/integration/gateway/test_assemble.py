"""From requests to summaries, through a gateway and a worker."""

import json

from confluent_kafka.admin import NewPartitions

from tests.support.cluster import Topics
from tests.support.events import observation, outcome
from tests.support.gateway import every_value, topics_of
from tests.support.otlp import JSON, SECRET, chat, counted, counts, span, tool, trace_id
from tests.support.waiting import wait_for
from turnstream.kafka import clients, topics


def test_a_running_worker_notices_the_first_trace_and_reports_it_once(environment, workers, gateways):
    app = Topics(environment)
    worker = workers(environment, trace_quiet_seconds=1, grace_seconds=1, log_level="debug")
    gateway = gateways(environment, trace_labels="tenant", log_level="debug")
    worker.wait_ready()
    gateway.wait_ready()
    gateway.deliver("/v1/events", json.dumps([observation("j", "a"), outcome("j", 1)]))
    assert [summary["call_count"] for summary in app.summaries(1)] == [1]
    assert topics_of(app) == set(app.settings.topics.values())

    spans = [
        span(4, 3, chat(1000, 100) | {"gen_ai.usage.cache_read.input_tokens": 0}),
        span(3, 1, counts(1000, 100)),
        span(2, 1, tool("read")),
        span(1, 0, counted(1) | {"session.id": "s-1", "tenant": "acme"}),
    ]
    gateway.export(*spans[:2])
    gateway.export(*spans, media_type=JSON)
    [summary] = [one for one in app.summaries(2) if one["runtime_job_id"] == trace_id(1)]
    assert (summary["session_id"], summary["labels"]) == ("s-1", {"tenant": "acme"})
    assert (summary["call_count"], summary["usage"]["input_tokens"]) == (1, 1000)
    assert summary["cost_nano_usd"] == 1000 * 400 + 100 * 1600
    assert [json.loads(one)["tool"] for one in every_value(app, app.settings.tool_calls_topic)] == ["read"]

    gateway.export(*spans, span(5, 1, chat(7, 7)))
    reject = app.wait("rejects", 1)[0]
    assert (reject["reason"], reject["event"]["observation"]["usage"]["input_tokens"]) == ("late", 7)
    [revision] = app.wait("revisions", 1)
    assert (revision["target"], [line["input_tokens"] for line in revision["lines"]]) == (summary["id"], [7])
    gateway.export(span(1, 0, chat(5, 5), trace=2))
    assert sorted(one["runtime_job_id"] for one in app.summaries(3)) == [trace_id(1), trace_id(2), "j"]
    wait_for(lambda: worker.metric("traces_total", result="reported") == 2, "the metrics")
    assert worker.metric("spans_total", result="late") == 1

    assert not any(SECRET.encode() in value for value in every_value(app))
    assert SECRET not in worker.log() + gateway.log()


def test_spans_on_any_partition_reach_their_trace_and_other_records_are_rejected(
    environment, workers, gateways
):
    app = Topics(environment)
    spans_topic = app.settings.spans_topic
    topics.ensure(app.admin, app.settings, app.settings.trace_topics.values())
    app.admin.create_partitions([NewPartitions(spans_topic, 7)])[spans_topic].result()
    wait_for(lambda: topics.require(app.admin, spans_topic).partitions == 7, "the new partitions")
    clients.write_now(app.settings, spans_topic, {b"key": SECRET.encode()}, partition=6)
    workers(environment, trace_quiet_seconds=1)
    gateway = gateways(environment).wait_ready()
    gateway.export(*(span(1, 0, chat(trace, 1) | counted(1), trace=trace) for trace in range(1, 31)))
    assert sorted(one["usage"]["input_tokens"] for one in app.summaries(30)) == list(range(1, 31))
    [reject] = app.wait("rejects", 1)
    assert (reject["topic"], reject["reason"]) == (spans_topic, "invalid")
    assert SECRET not in json.dumps(reject, default=str)
