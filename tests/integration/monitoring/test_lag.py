import re
import subprocess
import time
from contextlib import closing

import pytest
from confluent_kafka import Producer, TopicPartition

from tests.integration.monitoring.tools import commit, rows, start_exporter
from tests.support.cluster import Topics
from tests.support.events import turn
from tests.support.processes import run_cli
from tests.support.waiting import wait_for
from turnstream.local import Kafka, jars, java
from turnstream.local.kafka import VERSION
from turnstream.monitoring.lag import LagMeter


@pytest.fixture
def topics(environment):
    return Topics(environment)


@pytest.fixture
def lag(topics):
    """The accounting's lag on one partition."""
    with closing(LagMeter(topics.settings)) as meter:
        yield lambda partition: meter.measure(topics.settings.app_id)[partition]


def ago(seconds):
    return round((time.time() - seconds) * 1000)


def move(topics, offsets, group=None, topic=None):
    settings = topics.settings
    commit(settings.brokers, group or settings.app_id, topic or settings.observations_topic, offsets)


def apache_lag(brokers, *groups):
    folder = jars(f"org.apache.kafka:kafka-tools:{VERSION}")
    tool = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
    arguments = ["--bootstrap-server", brokers, "--describe", *(f"--group={group}" for group in groups)]
    command = [java(), "-XX:TieredStopAtLevel=1", "-cp", folder / "*", tool, *arguments]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    lines = re.findall(r"^(\S+) +(\S+) +(\d+) +(\d+) +\d+ +(\d+) ", printed, re.MULTILINE)
    return {(group, topic, int(number)): (int(at), int(lag)) for group, topic, number, at, lag in lines}


def test_it_agrees_with_kafka_consumer_groups_for_both_groups_and_a_reader(environment, topics):
    settings, reader = topics.settings, f"billing-{topics.settings.app_id}"
    producer = Producer({"bootstrap.servers": settings.brokers})
    read = {
        settings.app_id: settings.observations_topic,
        settings.relay_group: settings.tool_calls_topic,
        reader: settings.turn_usage_topic,
    }
    for step, (group, topic) in enumerate(read.items(), 1):
        for number in range(40):
            producer.produce(topic, b"x", partition=number % 4)
        producer.flush()
        move(topics, {0: 10, 1: 0, 2: step, 3: 2 * step}, group, topic)

    shown = rows(run_cli(environment, "lag"))

    ours = {
        (one["group"], one["topic"], one["partition"]): (one["offset"], one["lag_records"]) for one in shown
    }
    assert ours == apache_lag(settings.brokers, *read)
    assert [ours[group, topic, 3] for group, topic in read.items()] == [(2, 8), (4, 6), (6, 4)]
    assert {one["group"] for one in rows(run_cli(environment, "lag", "--group", reader))} == {reader}


def test_seconds_are_the_age_of_the_oldest_unprocessed_record(topics, lag):
    for age in (9000, 600, 30):
        topics.send([b"x"], partition=0, timestamp=ago(age))
    topics.send([b"x"], partition=1, timestamp=ago(-600))
    topics.send([b"x"], partition=2, timestamp=-1)
    move(topics, {0: 1})
    assert (lag(0).lag_records, lag(0).lag_seconds) == (2, pytest.approx(600, abs=60))
    assert (lag(1).lag_records, lag(1).lag_seconds) == (1, 0)
    assert (lag(2).lag_records, lag(2).lag_seconds) == (1, None)
    assert (lag(3).lag_records, lag(3).lag_seconds) == (0, 0)


def test_markers_and_aborted_records_are_no_lag_and_an_open_transaction_is_apart(topics, lag):
    settings = topics.settings
    producer = Producer({"bootstrap.servers": settings.brokers, "transactional.id": settings.app_id})
    producer.init_transactions()

    def begin(count):
        producer.begin_transaction()
        for _ in range(count):
            producer.produce(settings.observations_topic, b"x", partition=0, timestamp=ago(100))
        producer.flush()

    def state():
        now = lag(0)
        return now.lag_records, now.lag_seconds > 0, now.uncommitted_records

    begin(3)
    assert state() == (0, False, 3)
    producer.commit_transaction()
    wait_for(lambda: state() == (4, True, 0), "three records and their marker")
    move(topics, {0: 3})  # the last record's offset + 1, as most readers commit
    assert state() == (0, False, 0)
    begin(2)
    producer.abort_transaction()
    wait_for(lambda: state() == (0, False, 0), "the abort")


def test_a_group_without_an_offset_in_the_log_counts_from_the_oldest_record(topics, lag):
    topic = topics.settings.observations_topic
    for partition in range(3):
        topics.send([b"x"] * 100, partition=partition)
    move(topics, {1: 5, 2: 5000})
    for answer in topics.admin.delete_records([TopicPartition(topic, n, 97) for n in range(3)]).values():
        answer.result()
    assert [(lag(n).offset, lag(n).lag_records) for n in range(3)] == [(97, 3)] * 3


def test_a_group_that_reads_nothing_of_ours_is_an_error(environment, topics):
    run = run_cli(environment, "lag", "--group", "misspelt")
    assert (run.returncode, run.stdout) == (2, "")
    assert "group misspelt has committed no offset" in run.stderr


def test_the_exporter_waits_for_topics_and_withdraws_what_it_cannot_measure(environment, workers):
    exporter = start_exporter(workers, environment)
    exporter.wait_until(lambda: "there is no topic" in exporter.log())
    assert exporter.metric("lag_measured_timestamp_seconds") == 0

    topics = Topics(environment)
    topics.send(turn("job"))
    exporter.wait_until(lambda: exporter.metric("consumer_lag_records") == 3)
    age = exporter.metric("consumer_lag_seconds")
    exporter.wait_until(lambda: exporter.metric("consumer_lag_seconds") > age)
    assert "turnstream_commit_age_seconds" not in exporter.get("/metrics")[1]

    taken = run_cli(environment, "lag", "--serve", exporter.port)
    assert (taken.returncode, "cannot listen" in taken.stderr) == (2, True)

    for answer in topics.admin.delete_topics([topics.settings.observations_topic]).values():
        answer.result()
    exporter.wait_until(lambda: "turnstream_consumer_lag_records{" not in exporter.get("/metrics")[1])
    assert exporter.stop() == 0


def test_a_worker_exports_the_lag_of_the_partitions_that_it_holds(environment, topics, workers):
    topics.send([event for number in range(20) for event in turn(f"job-{number}")])
    pair = [workers(environment), workers(environment)]

    def exported(worker):
        return re.findall(r'lag_records\{.*partition="(\d)".* 0.0', worker.get("/metrics")[1])

    for worker in pair:
        worker.wait_ready()
    wait_for(lambda: sorted(map(sorted, map(exported, pair))) == [["0", "1"], ["2", "3"]], "half each")
    wait_for(lambda: sum(worker.metric("consumer_offset") for worker in pair) == 60, "their offsets")


@pytest.mark.chaos
def test_both_exporters_outlive_broker_restarts(environment, workers, tmp_path):
    """Meanwhile the group has no coordinator, which crashes librdkafka's admin call for its offsets."""
    with Kafka(tmp_path / "kafka") as broker:
        environment["TURNSTREAM_BROKERS"] = broker.address
        worker = workers(environment).wait_ready()
        exporter = start_exporter(workers, environment)
        for number in range(1, 4):
            broker.kill()
            broker.start()
            Topics(environment).send(turn(f"job-{number}"))
            for one in (worker, exporter):
                one.wait_until(lambda one=one, read=3 * number: one.metric("consumer_offset") == read)
