import asyncio
import json
import operator
from dataclasses import replace

import aiokafka
import pytest
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from tests.support.cluster import Topics
from tests.support.events import observation, outcome, transform, turn
from tests.support.processes import run_cli
from tests.support.waiting import wait_for
from turnstream.kafka import clients, topics
from turnstream.kafka.scanning import scan

SECRET = "PRIVATE-CONTENT"


def test_the_worker_and_summarize_agree_and_the_metrics_count_what_was_committed(
    environment, workers, tmp_path
):
    environment |= {"TURNSTREAM_TURN_USAGE_TOPIC": environment["TURNSTREAM_APP_ID"] + "-billing"}
    worker = workers(environment, grace_seconds=1, idle_seconds=2).wait_ready()
    events = [
        *turn("sum", 3),
        *turn("sum", 3),
        transform("short", "t"),
        observation("short", "a"),
        outcome("short", 2),
    ]
    events += [observation("idle", "a"), observation("sum", "late", 7)]
    call = {"server": "files", "tool": "read", "outcome": "ok", "elapsed_millis": 1, "trace_id": "x"}
    stamped = [json.dumps(event | {"occurred_at": "2027-01-01T00:00:00.250Z"}) for event in events]
    sent = run_cli(
        environment, "send", "-", input="\n".join([*stamped, json.dumps(call | {"arguments": SECRET})])
    )
    assert (sent.returncode, sent.stderr) == (0, "sent 14 records\n")
    app = Topics(environment)
    app.summaries(3)

    def by_job(run):
        rows = [json.loads(line) for line in run.stdout.splitlines()]
        return {row["usage"]["id"]: row["usage"] | {"closed_at": None} for row in rows}

    assert by_job(run_cli(environment, "tail")) == by_job(
        run_cli({}, "summarize", "-", input="\n".join(stamped))
    )
    assert json.loads(run_cli(environment, "tail", "tool-calls").stdout) == call
    (late,) = app.read("rejects")
    assert (late["reason"], late["event"]["observation"]["usage"]["input_tokens"]) == ("late", 7)
    assert app.read("job-events") == []

    wait_for(lambda: worker.metric("summaries_total") == 3, "the counts")
    assert worker.metric("summaries_total", accounting="unknown", unknown_reason="no_outcome") == 1
    assert worker.metric("events_total", kind="model_observation") == 5
    assert (worker.metric("duplicates_total"), worker.metric("rejects_total", reason="late")) == (4, 1)
    assert (worker.metric("tokens_total", kind="input"), worker.metric("open_turns")) == (500, 0)
    assert (worker.get("/healthz")[0], worker.get("/table/")[0]) == (200, 404)
    assert topics.config(app.admin, app.settings.turn_usage_topic)["retention.ms"] == str(400 * 86_400_000)
    assert worker.stop() == 0


def test_each_bad_record_is_one_reject_and_touches_no_neighbour(environment, workers):
    app = Topics(environment | {"TURNSTREAM_PARTITIONS": "1"})
    bad = {
        "record: expected JSON": SECRET.encode(),
        "record: expected UTF-8": b'{"a":"\xff"}',
        "generation: expected a whole number": outcome("j", 2) | {"generation": SECRET},
        "observation.usage.input_tokens: expected": observation("j", "x", -1, prompt=SECRET),
        "record: expected less nesting": b"[" * 100_000,
        "record: expected a JSON object, got nothing": b"",
        "record: expected a JSON object, got": None,
        "record: expected at most 1 MiB": observation("j", "y", prompt=SECRET * 100_000),
    }
    first, *rest = turn("j")
    app.send([first | {"reply": SECRET}, *bad.values(), {"kind": "newer", "runtime_job_id": "j"}])
    app.send([observation("j", "z")], headers={"turnstream-forwarded": SECRET})
    app.send(rest, headers={"traceparent": SECRET})
    worker = workers(environment, log_level="debug", model_event_consumer="model-events-v1")

    (summary,) = app.summaries(1)
    assert (summary["call_count"], summary["usage"]["input_tokens"]) == (2, 200)
    *rejects, header = app.read("rejects")
    assert [reject["offset"] for reject in rejects] == list(range(1, 9))
    for reject, detail in zip(rejects, bad, strict=True):
        assert reject["detail"].startswith(detail)
        assert (reject["reason"], reject["event"]) == ("too_large" if "MiB" in detail else "invalid", None)
    assert header["detail"].startswith("header turnstream-forwarded")
    wait_for(lambda: worker.metric("skipped_total", reason="unknown_kind") == 1, "the skipped record")
    for name in set(app.settings.topics.values()) - {app.settings.observations_topic}:
        assert not any(
            SECRET.encode() in (one.value() or b"") for some in scan(app.settings, name) for one in some
        )
    assert SECRET not in worker.log()


def test_a_forwarded_event_keeps_its_time_and_its_place_and_only_its_known_fields(environment, workers):
    app = Topics(environment)
    events = [observation("j", "a", prompt=SECRET), outcome("j", 1), observation("j", "late")]
    for partition in range(4):
        app.send(events, partition=partition, timestamp=5000)
    worker = workers(environment)

    rejects = app.wait("rejects", 4)
    assert sorted((one["partition"], one["offset"], one["timestamp"]) for one in rejects) == [
        (n, 2, 5000) for n in range(4)
    ]
    (summary,) = app.summaries()
    assert (summary["call_count"], summary["ended_at"].timestamp()) == (1, 5)
    records = [one for some in scan(app.settings, app.settings.observations_topic) for one in some]
    copies = [one.value() for one in records if one.headers()]
    assert len(copies) == 9 == worker.metric("forwarded_total")
    assert SECRET.encode() not in b"".join(copies)


def test_a_new_changelog_takes_the_partition_count_of_existing_input(environment):
    settings = replace(
        Topics(environment).settings, partitions=7, changelog_topic=environment["TURNSTREAM_APP_ID"]
    )
    created = topics.ensure(clients.admin(settings), settings, settings.topics.values())
    assert created[settings.changelog_topic].partitions == 4


def test_a_header_name_that_is_not_utf8_does_not_stop_the_worker(environment, workers, monkeypatch):
    class Latin1(str):
        def encode(self, *_):
            return super().encode("latin-1")

    async def send(app, events):
        async with aiokafka.AIOKafkaProducer(bootstrap_servers=app.settings.brokers) as producer:
            for event in events:
                value = json.dumps(event).encode()
                await producer.send_and_wait(
                    app.settings.observations_topic, value, headers=[(Latin1("café"), b"")]
                )

    # Only this builder, the one in pure Python, can be made to write such a name.
    for module in ("producer", "message_accumulator"):
        monkeypatch.setattr(
            f"aiokafka.producer.{module}.DefaultRecordBatchBuilder", _DefaultRecordBatchBuilderPy
        )
    app = Topics(environment | {"TURNSTREAM_PARTITIONS": "1"})
    asyncio.run(send(app, turn("j", 30)))
    first = next(scan(app.settings, app.settings.observations_topic))[0]
    with pytest.raises((SystemError, UnicodeDecodeError)):
        operator.call(first.headers)
    workers(environment)
    assert app.summaries(1)[0]["call_count"] == 30


def test_tail_reports_a_foreign_record_and_prints_the_rest(environment, workers):
    app = Topics(environment | {"TURNSTREAM_PARTITIONS": "1"})
    clients.write_now(app.settings, app.settings.turn_usage_topic, {b"j": b"not Avro"})
    app.send(turn("j"))
    workers(environment)
    run = wait_for(lambda: (run := run_cli(environment, "tail")).stdout and run, "the summary")
    assert (run.returncode, run.stdout.count("\n")) == (1, 1)
    assert "turn-usage[0]@0: a record is not Avro" in run.stderr
