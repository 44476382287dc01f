"""The store against a real topic: whatever happens to it, every report is the plain sum over the topic."""

import json
import os
import shutil
from datetime import UTC, datetime

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import NewPartitions
from msgspec.structs import replace

from tests.support.cluster import Topics
from tests.support.processes import run_cli
from tests.support.serve import Serve
from tests.support.store import as_bounds, as_open, late_call, plain_sums, repriced
from tests.support.summaries import priced_turn, publish, summaries_of, varied_events
from tests.support.waiting import wait_for
from turnstream.kafka import clients, offsets, topics
from turnstream.kafka.scanning import scan
from turnstream.model.times import to_millis
from turnstream.reports.periods import period_around

KEYS = ("label.customer", "model")
PATH = "/api/usage?by=label.customer,model"
FIRST, SECOND = (summaries_of(varied_events(200, seed)) for seed in (1, 2))


@pytest.fixture
def app(environment):
    app = Topics(environment)
    publish(app.settings, FIRST)
    return app


@pytest.fixture
def serve(app, environment, tmp_path):
    with Serve(tmp_path, environment) as serve:
        serve.wait_for_rows(PATH, plain_sums(FIRST, KEYS))
        yield serve


def expire(app, topic):
    ends = offsets.ends(app.admin, topic, range(4))
    for deletion in app.admin.delete_records([TopicPartition(topic, *end) for end in ends.items()]).values():
        deletion.result()


def report(environment, data_dir, *words):
    run = run_cli(
        environment | {"TURNSTREAM_DATA_DIR": str(data_dir)}, "report", "--by", ",".join(KEYS), *words
    )
    return list(map(json.loads, run.stdout.splitlines())), run


def test_report_is_right_with_serve_without_it_and_after_its_file_is_harmed(app, serve, environment):
    publish(app.settings, SECOND + FIRST[:50])
    expected = plain_sums(FIRST + SECOND, KEYS)
    assert report(environment, serve.data_dir)[0] == expected

    def lags():
        rows = map(json.loads, run_cli(environment, "lag").stdout.splitlines())
        ours = app.settings.store_group, app.settings.turn_usage_topic
        return [row["lag_records"] for row in rows if (row["group"], row["topic"]) == ours]

    wait_for(lambda: lags() == [0] * 4, "the store in `turnstream lag`")
    assert serve.stop() == 0
    (file,) = serve.data_dir.rglob("*.duckdb")
    file.write_bytes(file.read_bytes()[:12_288] + os.urandom(file.stat().st_size))
    rows, run = report(environment, serve.data_dir)
    assert (rows, run.returncode, run.stderr) == (expected, 0, "")


def test_a_running_store_follows_whatever_happens_to_its_folder_and_its_topic(app, serve, environment):
    topic = app.settings.turn_usage_topic
    shutil.rmtree(serve.data_dir)
    wait_for(lambda: list(serve.data_dir.rglob("*.duckdb")), "a new file")
    serve.wait_for_rows(PATH, plain_sums(FIRST, KEYS))

    expired = {record.key().decode() for some in scan(app.settings, topic, partitions=[0]) for record in some}
    for deletion in app.admin.delete_records([TopicPartition(topic, 0, len(expired))]).values():
        deletion.result()
    kept = [one for one in FIRST if one.runtime_job_id not in expired]
    assert len(kept) < len(FIRST)
    serve.wait_for_rows(PATH, as_bounds(plain_sums(kept, KEYS)))

    app.admin.create_partitions([NewPartitions(topic, 8)])[topic].result()
    wait_for(lambda: topics.find(app.admin, topic).partitions == 8, "the new partitions")
    publish(app.settings, SECOND)
    serve.wait_for_rows(PATH, as_bounds(plain_sums(kept + SECOND, KEYS)))

    app.admin.delete_topics([topic])[topic].result()
    serve.wait_for_rows(PATH, [])
    Topics(environment)
    publish(app.settings, SECOND[:20])
    serve.wait_for_rows(PATH, plain_sums(SECOND[:20], KEYS))


def test_an_aborted_summary_and_a_record_that_is_none_add_nothing(app, serve):
    topic = app.settings.turn_usage_topic
    value = next(scan(app.settings, topic))[0].value().replace(b"job-1-", b"job-9-")
    producer = Producer({"bootstrap.servers": app.settings.brokers, "transactional.id": app.settings.app_id})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, value, partition=0)
    assert producer.flush(60) == 0
    producer.abort_transaction(60)
    clients.deliver(clients.producer(app.settings), topic, [(None, b"not Avro")], 0)
    publish(app.settings, SECOND)
    serve.wait_for_rows(PATH, plain_sums(FIRST + SECOND, KEYS))
    assert serve.json(PATH)["freshness"]["unreadable_records"] == 1
    assert b"could not be read" in serve.request("/")[2]

    # One that is framed as ours may have been a summary.
    clients.deliver(clients.producer(app.settings), topic, [(None, value[:20])], 0)
    serve.wait_for_rows(PATH, as_bounds(plain_sums(FIRST + SECOND, KEYS)))


def test_a_new_store_knows_which_periods_have_expired(app, environment, tmp_path):
    topic = app.settings.turn_usage_topic
    expire(app, topic)
    rows, run = report(environment, tmp_path)
    assert (rows, run.returncode, "have expired" in run.stderr) == ([], 1, True)
    later = period_around(datetime.now(UTC), "day", UTC)[1]
    publish(
        app.settings,
        [replace(one, closed_at=to_millis(later)) for one in summaries_of(priced_turn("a", at=later))],
    )
    rows, run = report(environment, tmp_path, "--since", later.isoformat())
    assert ([row["cost_nano_usd"] for row in rows], run.returncode) == ([10**9], 0)


def test_a_store_that_cannot_read_a_topic_gives_only_bounds(app, environment, tmp_path):
    assert report(environment, tmp_path)[0] == plain_sums(FIRST, KEYS)
    unknown_schema = b"\xc3\x01" + bytes(9)
    clients.deliver(clients.producer(app.settings), app.settings.revisions_topic, [(None, unknown_schema)], 0)
    rows, run = report(environment, tmp_path)
    assert (rows, run.returncode, "is old" in run.stderr) == (as_bounds(plain_sums(FIRST, KEYS)), 1, True)


def test_open_turns_and_revisions_reach_a_running_store_and_a_rebuilt_one(app, serve, environment, tmp_path):
    def totals():
        (row,) = serve.json("/api/usage?where=session:s")["rows"]
        return row["turns"], row["open_turns"], row["cost_nano_usd"], row["cost_at_least_nano_usd"]

    settings, turns = app.settings, [priced_turn(job) for job in ("closes", "vanishes")]
    publish(settings, list(map(as_open, turns)), settings.open_turns_topic)
    wait_for(lambda: totals() == (2, 2, None, 2 * 10**9), "the open turns")
    publish(settings, closed := summaries_of(turns[0]))
    clients.deliver(clients.producer(settings), settings.open_turns_topic, [(b"vanishes", None)])
    wait_for(lambda: totals() == (1, 0, 10**9, 10**9), "both to close")

    revisions = [repriced(closed[0], 2, 7), repriced(closed[0], 1, 5), late_call(FIRST[0], "x")]
    publish(settings, revisions * 2, settings.revisions_topic)
    expected = plain_sums(FIRST + closed, KEYS, revisions=revisions)
    serve.wait_for_rows(PATH, expected)
    assert totals() == (1, 0, 7, 7)
    assert report(environment, tmp_path / "rebuilt")[0] == expected
    assert len(run_cli(environment, "tail", "revisions").stdout.splitlines()) == 6
    assert len(run_cli(environment, "tail", "open-turns").stdout.splitlines()) == 2

    expire(app, settings.revisions_topic)
    assert report(environment, serve.data_dir)[0] == expected
    assert report(environment, tmp_path / "too late")[0] == as_bounds(plain_sums(FIRST + closed, KEYS))
