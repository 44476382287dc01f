"""The store against a real topic: whatever happens to it, every report is the plain sum over the topic."""

import json
import os
import shutil

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import NewPartitions

from tests.support.cluster import Topics
from tests.support.processes import run_cli
from tests.support.serve import Serve
from tests.support.store import plain_sums
from tests.support.summaries import publish, summaries_of, varied_events
from tests.support.waiting import wait_for
from turnstream.kafka import clients, topics
from turnstream.kafka.scanning import scan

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


def report(environment, serve):
    run = run_cli(
        environment | {"TURNSTREAM_DATA_DIR": str(serve.data_dir)}, "report", "--by", ",".join(KEYS)
    )
    return list(map(json.loads, run.stdout.splitlines())), run


def test_report_is_right_with_serve_without_it_and_after_its_file_is_harmed(app, serve, environment):
    publish(app.settings, SECOND + FIRST[:50])
    expected = plain_sums(FIRST + SECOND, KEYS)
    assert report(environment, serve)[0] == expected

    def lags():
        rows = map(json.loads, run_cli(environment, "lag").stdout.splitlines())
        ours = app.settings.store_group, app.settings.turn_usage_topic
        return [row["lag_records"] for row in rows if (row["group"], row["topic"]) == ours]

    wait_for(lambda: lags() == [0] * 4, "the store in `turnstream lag`")
    assert serve.stop() == 0
    (file,) = serve.data_dir.rglob("*.duckdb")
    file.write_bytes(file.read_bytes()[:12_288] + os.urandom(file.stat().st_size))
    rows, run = report(environment, serve)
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
    serve.wait_for_rows(PATH, plain_sums(kept, KEYS))

    app.admin.create_partitions([NewPartitions(topic, 8)])[topic].result()
    wait_for(lambda: topics.find(app.admin, topic).partitions == 8, "the new partitions")
    publish(app.settings, SECOND)
    serve.wait_for_rows(PATH, plain_sums(kept + SECOND, KEYS))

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
