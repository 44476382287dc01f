"""What others do to the topics: open transactions, deletions, new partitions, odd keys and times."""

import json
import time
from contextlib import contextmanager
from signal import SIGKILL

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions, NewTopic

from tests.faults.accounting.checker import records
from tests.faults.accounting.scene import lose_folder
from tests.faults.accounting.traffic import any_key
from tests.support.events import observation, outcome, turn
from tests.support.processes import frozen, run_cli
from tests.support.proxy import Proxy
from tests.support.registry import schema_registry
from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, topics

chaos = pytest.mark.chaos


def transactional_producer(scene):
    properties = {"transactional.id": f"{scene.settings.app_id}.other", "transaction.timeout.ms": 120_000}
    producer = clients.producer(scene.settings, properties)
    producer.init_transactions(60)
    return producer


def begin_and_send(scene, producer, events):
    producer.begin_transaction()
    for event in events:
        producer.produce(scene.settings.observations_topic, json.dumps(event), event["runtime_job_id"])
    assert producer.flush(60) == 0


def turns(prefix, count=20):
    return [event for number in range(count) for event in turn(f"{prefix}-{number}")]


@chaos
def test_restore_waits_for_anothers_open_transaction_on_the_changelog(scene):
    """What was committed behind it is invisible until it ends."""
    scene.flow()
    worker = scene.worker().wait_ready()
    other = transactional_producer(scene)
    other.begin_transaction()
    other.produce(scene.settings.changelog_topic, b"never committed", b"job-1-1", partition=0)
    assert other.flush(60) == 0
    scene.spring(worker, "committed", SIGKILL)
    lose_folder(worker)
    worker.start()
    scene.until(lambda: worker.metric("summaries_total") > 50, "the other partitions to go on")
    assert worker.metric("restore_remaining_records") > 0
    assert not worker.is_ready()
    other.abort_transaction(60)
    scene.check()


@chaos
def test_restoring_a_changelog_that_holds_only_aborted_records(scene):
    scene.topics.send(turns("job"))
    worker = scene.worker()
    scene.spring(worker, "changes-sent", SIGKILL)
    worker.start().wait_ready()
    assert scene.check()["known"] == 20


@chaos
def test_a_transactional_upstream_with_aborts(scene):
    upstream = transactional_producer(scene)
    worker = scene.worker()
    for round in range(3):
        begin_and_send(scene, upstream, [observation(f"{round}-{n}", "call-0", 999) for n in range(20)])
        upstream.abort_transaction(60)
        begin_and_send(scene, upstream, turns(round))
        upstream.commit_transaction(60)
        scene.catch_up()
    begin_and_send(scene, upstream, turns("aborted-last"))
    upstream.abort_transaction(60)
    scene.catch_up()
    assert worker.metric("duplicates_total") == worker.metric("rejects_total") == 0
    assert scene.check()["known"] == 60


@chaos
def test_no_deadline_fires_behind_an_open_upstream_transaction(scene):
    upstream = transactional_producer(scene)
    scene.topics.send([outcome("job", 1)])
    begin_and_send(scene, upstream, [observation("job", "call")])
    worker = scene.worker().wait_ready()
    scene.until(lambda: worker.metric("open_turns") == 1, "the turn to open")
    scene.until(lambda: worker.metric("commit_age_seconds") > 4, "the grace to pass several times")
    upstream.commit_transaction(60)
    assert scene.check()["known"] == 1


def test_a_backlog_behind_an_open_upstream_transaction_holds_up_no_earlier_turn(scene):
    upstream = transactional_producer(scene)
    scene.topics.send(turns("before"))
    begin_and_send(scene, upstream, turns("behind", 1000))
    worker = scene.worker().wait_ready()
    scene.until(lambda: worker.metric("summaries_total") == 20, "the earlier turns")
    upstream.commit_transaction(60)
    assert scene.check()["known"] == 1020


def delete_input(scene, before):
    wanted = [TopicPartition(scene.settings.observations_topic, *place) for place in before.items()]
    for answer in scene.admin.delete_records(wanted).values():
        answer.result()


@chaos
@pytest.mark.parametrize("running", [False, True], ids=["stopped", "frozen"])
def test_input_lost_to_retention_is_loud_and_makes_turns_unknown(stage, kafka, running):
    scene = stage(kafka, partitions=1)
    worker = scene.worker(kafka_session_timeout_ms=30_000).wait_ready()
    scene.until(lambda: worker.metric("commit_seconds_count"), "a first commit")

    def lose_some():
        scene.topics.send([{"kind": "future", "runtime_job_id": "answers a fetch"}])
        scene.topics.send([*turns("lost", 2), *turn("cut"), *turn("whole")])
        delete_input(scene, {0: 8})

    if running:
        with frozen(worker.pid):
            lose_some()
    else:
        assert worker.stop() == 0
        lose_some()
        worker.start()
    summaries = {one["runtime_job_id"]: one["unknown_reason"] for one in scene.topics.summaries(2)}
    assert summaries == {"cut": "missing_observations", "whole": None}
    assert worker.metric("input_lost_records_total") in (7, 8)
    assert "input was deleted before it was read" in worker.output()


@chaos
@pytest.mark.parametrize("running", [True, False], ids=["running", "restarted"])
def test_added_input_partitions(scene, running):
    """A quick restart keeps its seat without a rebalance, and must notice them all the same."""
    scene.flow()
    worker = scene.worker(kafka_session_timeout_ms=8000)
    scene.catch_up()
    if not running:
        worker.kill()
    topic = scene.settings.observations_topic
    scene.admin.create_partitions([NewPartitions(topic, 7)])[topic].result()
    scene.until(lambda: len(scene.partitions()) == 7, "the new partitions")
    worker.start()
    scene.until(lambda: scene.ends()[6], "input on a new partition")
    assert scene.check(early_deadlines=True)["forwarded"]


def any_key_and_time(rng, job):
    now = int(time.time() * 1000)
    # Kafka refuses a record from over an hour ahead unless the topic allows it.
    return any_key(rng, job) | {"timestamp": rng.choice([-1, 1, now - 10**11, now, now + 10**11, 2**62])}


@chaos
def test_mixed_partitioners_missing_keys_and_wild_timestamps(stage, kafka):
    scene = stage(kafka, grace_seconds=3)
    topic = scene.settings.observations_topic
    scene.configure(topic, {"message.timestamp.after.max.ms": str(2**63 - 1), "retention.ms": "-1"})
    scene.flow(route=any_key_and_time)
    worker = scene.worker()
    scene.catch_up()
    scene.spring(worker, "changes-sent", SIGKILL)
    worker.start()
    counts = scene.check()
    assert counts["forwarded"] > counts["events"] / 4
    assert {-1, 1, 2**62} <= {record.timestamp()[1] for record in records(scene.settings, topic)}


@chaos
def test_two_apps_on_one_input_topic(scene, stage, kafka):
    """Each owns turns by another number of partitions, so each forwards, and must skip the other's copies."""
    changelog = f"{scene.settings.app_id}.other-changelog"
    scene.admin.create_topics([NewTopic(changelog, 3, config={"cleanup.policy": "compact"})])[
        changelog
    ].result()
    other = stage(kafka, observations_topic=scene.settings.observations_topic, changelog_topic=changelog)
    other.traffic = scene.flow(route=any_key)
    workers = scene.worker(), other.worker()
    for worker in workers:
        scene.until(
            lambda one=worker: one.metric("skipped_total", reason="other_app"), "a copy to be skipped"
        )
    scene.spring(workers[0], "changes-sent", SIGKILL)
    workers[0].start()
    scene.traffic.finish()
    scene.until(lambda: scene.lag() == other.lag() == scene.lag() == 0, "both apps to catch up")
    assert scene.check(early_deadlines=True)["turns"] == other.check(early_deadlines=True)["turns"]


@chaos
def test_the_registry_down(stage, kafka):
    """A worker needs it only to start."""
    with schema_registry() as (url, _), Proxy(url.removeprefix("http://")) as proxy:
        scene = stage(kafka, schema_registry_url=f"http://{proxy.address}")
        scene.flow()
        worker = scene.worker().wait_ready()
        outage = proxy.cut(times=None)
        scene.catch_up()
        newcomer = run_cli(scene.environment | {"TURNSTREAM_DATA_DIR": f"{worker.data_dir}-2"}, "worker")
        assert (newcomer.returncode, newcomer.stderr.count("\n")) == (2, 1)
        assert "Schema Registry" in newcomer.stderr
        scene.catch_up()
        assert outage.fired.is_set()
        outage.release()
        scene.check()


def test_a_flood_of_bad_records_does_not_flood_the_log(scene):
    scene.flow()
    worker = scene.worker().wait_ready()
    began, before = time.monotonic(), len(worker.output().splitlines())
    for _ in range(10):
        scene.topics.send([b"not JSON", b"\xff", None, b'{"kind": 1}'] * 500)
        scene.catch_up()
    lines = worker.output().splitlines()[before:]
    seconds = time.monotonic() - began
    assert 1 <= sum("rejected as invalid" in line for line in lines) <= 1 + seconds / 10
    assert len(lines) <= 6 * (1 + seconds / 10)
    assert scene.check(sent_apart=20_000)["rejects"] >= 20_000


@pytest.mark.parametrize(
    "refused", [["segment.bytes"], ["segment.bytes", "max.compaction.lag.ms"]], ids=["one", "both"]
)
def test_a_cluster_that_refuses_the_changelogs_tuning(stage, own_kafka, refused, caplog):
    """The proxy misspells these settings, so the broker refuses a topic that has them."""
    with misspelling(own_kafka.proxy, refused):
        scene = stage(own_kafka)
    config = topics.config(scene.admin, scene.settings.changelog_topic)
    wanted = {
        "cleanup.policy": "compact",
        "segment.bytes": str(128 << 20),
        "max.compaction.lag.ms": "86400000",
    }
    assert [name for name in wanted if config[name] != wanted[name]] == refused
    assert f"without {', '.join(sorted(refused))}, which the cluster refuses" in caplog.text


def test_a_cluster_that_refuses_a_retention_gets_no_topic_with_a_shorter_one(stage, own_kafka):
    with misspelling(own_kafka.proxy, ["retention.ms"]), pytest.raises(TurnstreamError, match="Create them"):
        stage(own_kafka)


@contextmanager
def misspelling(proxy, names):
    faults = [proxy.replace(name.encode(), name.upper().encode(), times=None) for name in names]
    yield
    for fault in faults:
        assert fault.fired.is_set()
        fault.release()
