"""Brokers that freeze, restart and die, and a network that loses or delays the commit."""

import math
from contextlib import closing, suppress
from signal import SIGKILL, SIGSTOP

import pytest
from confluent_kafka import ElectionType, TopicCollection, TopicPartition

from tests.faults.accounting.checker import records, values_by_key
from tests.faults.accounting.compaction import compact_eagerly, until_compacted
from tests.faults.accounting.scene import PATIENCE, arm, lose_folder, thaw
from tests.faults.accounting.wire import ends_transaction, produces
from tests.support.events import observation, outcome
from tests.support.processes import frozen
from turnstream.runtime.codec import RESERVED
from turnstream.runtime.writer import TransactionWriter

chaos = pytest.mark.chaos


def open_a_turn_that_awaits_a_call(scene, worker):
    """Returns a function that sends the missing call."""
    scene.topics.send([observation("job", "first"), outcome("job", 2), observation("idle", "first")])
    scene.until(lambda: worker.metric("open_turns") == 2, "the turns to open")
    return lambda: scene.topics.send([observation("job", "second"), outcome("idle", 1)])


def outlast(scene, worker, seconds):
    scene.until(lambda: worker.metric("commit_age_seconds") > seconds, "the outage to outlast the deadlines")
    assert worker.get("/healthz")[0] == 200


def test_a_broker_frozen_for_longer_than_every_deadline_closes_nothing_early(stage, own_kafka):
    scene = stage(own_kafka, grace_seconds=3, idle_seconds=3)
    # Long enough for the worker to keep its partitions, so that only the outage holds the deadlines.
    worker = scene.worker(kafka_session_timeout_ms=30_000)
    scene.topics.send([outcome("proof-that-deadlines-fire", 1)])
    scene.topics.wait("turn-usage", 1)
    complete = open_a_turn_that_awaits_a_call(scene, worker)
    with frozen(own_kafka.pid):
        outlast(scene, worker, 5)
    # A producer takes a moment to deliver what it held. By then the worker has heard from the broker.
    scene.topics.send([b"a record to reject"])
    scene.until(lambda: worker.metric("commit_age_seconds") < 5, "a commit")
    complete()
    assert scene.check()["known"] == 2
    assert worker.output().count("partitions assigned") == 1


@chaos
def test_a_broker_down_for_longer_than_every_deadline_and_timeout(stage, own_kafka):
    scene = stage(own_kafka, grace_seconds=8, idle_seconds=8)
    worker = scene.worker().wait_ready()
    complete = open_a_turn_that_awaits_a_call(scene, worker)
    scene.until(lambda: not scene.open_transactions(), "the commit's markers")
    own_kafka.kill()
    outlast(scene, worker, 25)
    own_kafka.start()
    scene.share_out(worker)
    complete()
    assert scene.check()["known"] == 2


@chaos
def test_a_worker_that_cannot_rejoin_its_group_says_so(stage, own_kafka):
    scene = stage(own_kafka)
    scene.flow(rate=100)  # so that the outage breaks a commit
    worker = scene.worker()
    scene.catch_up()
    assert worker.metric("assigned_partitions") == 4
    own_kafka.kill()
    scene.until(lambda: "this worker has no partitions" in worker.log(), "the warning")
    assert "it cannot join its group" in worker.log()
    assert worker.get("/readyz")[0] == 503
    assert worker.metric("assigned_partitions") == 0
    own_kafka.start()
    scene.catch_up()
    scene.check(early_deadlines=True)


@chaos
@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_broker_restart_in_the_middle_of_a_transaction(stage, own_kafka, ending):
    scene = stage(own_kafka)
    scene.flow()
    worker = scene.worker()
    scene.catch_up()
    scene.spring(worker, "changes-sent", SIGSTOP)
    getattr(own_kafka, ending)()
    thaw(worker)
    own_kafka.start()
    scene.catch_up()
    scene.check(early_deadlines=True)


@chaos
def test_sigterm_while_the_broker_is_frozen(stage, own_kafka):
    scene = stage(own_kafka)
    scene.flow()
    worker = scene.worker()
    scene.spring(worker, "offsets-sent", SIGSTOP)
    with frozen(own_kafka.pid):
        assert worker.stop(timeout=30) == 0  # what Kubernetes allows by default
    worker.start()
    scene.check()


@chaos
@pytest.mark.parametrize("action", ["cut", "drop"])
@pytest.mark.parametrize("reply", [False, True], ids=["request", "reply"])
def test_a_commit_or_its_reply_is_lost(stage, own_kafka, action, reply):
    scene = stage(own_kafka)
    scene.flow()
    scene.worker()
    scene.catch_up()
    fault = getattr(own_kafka.proxy, action)(ends_transaction, reply=reply)
    assert fault.fired.wait(PATIENCE)
    scene.catch_up()
    scene.check()


@chaos
def test_every_reply_to_a_commit_comes_after_the_worker_gave_up(stage, own_kafka):
    scene = stage(own_kafka)
    scene.flow()
    worker = scene.worker()
    scene.catch_up()
    fault = own_kafka.proxy.hold(ends_transaction, reply=True, times=None)
    scene.until(lambda: worker.metric("aborts_total", cause="kafka"), "the commit to time out")
    fault.release()
    assert fault.fired.is_set()
    scene.check()


@pytest.mark.parametrize(
    "quiet",
    [
        pytest.param({}, id="default"),
        pytest.param({"kafka_log_level": 0, "kafka_log_connection_close": "false"}, id="no-log", marks=chaos),
    ],
)
def test_a_delayed_commit_cannot_end_the_next_transaction(stage, own_kafka, quiet):
    """If it could, the next one's outputs would commit without its offsets."""
    scene = stage(own_kafka)
    scene.flow()
    worker = scene.worker(kafka_session_timeout_ms=10_000, kafka_transaction_timeout_ms=30_000, **quiet)
    scene.spring(worker, "offsets-sent", SIGSTOP)
    fault = own_kafka.proxy.strand(ends_transaction)
    arm(worker, "outputs-sent", SIGSTOP)
    thaw(worker)
    scene.sprung(worker, SIGSTOP)
    assert fault.fired.is_set()
    fault.release()
    assert fault.answered.wait(PATIENCE)
    worker.kill()
    worker.start()
    scene.check()


def test_a_transaction_keeps_a_first_batch_that_the_broker_refuses(stage, own_kafka):
    """As a broker does that has just become a leader. It would take the second batch, and hide the gap."""
    scene = stage(own_kafka)
    topic, proxy = scene.settings.rejects_topic, own_kafka.proxy
    refusal = proxy.replace(topic.encode(), topic.upper().encode(), produces)

    def two_batches():
        yield topic, b"first", None, 0, None
        assert refusal.fired.wait(PATIENCE)
        yield topic, b"second", None, 0, None

    with closing(TransactionWriter(scene.settings, "member")) as writer:
        writer.begin()
        proxy.delay = 0.2  # the second leaves before the refusal comes back
        try:
            writer.send(two_batches())
            writer._producer.flush()
        finally:
            proxy.delay = 0
        writer.commit()
    assert [record.value() for record in records(scene.settings, topic)] == [b"first", b"second"]


def leaders(scene, topic):
    described = scene.admin.describe_topics(TopicCollection([topic]), request_timeout=5)[topic].result()
    return [partition.leader and partition.leader.id for partition in described.partitions]


@chaos
def test_losing_each_of_three_brokers_in_turn(stage, three_brokers):
    """Whichever leads a partition, coordinates the group or coordinates a transaction dies in one."""
    scene = stage(three_brokers)
    scene.flow()
    first, second = scene.worker(), scene.worker()
    settings = scene.settings
    duties = (
        settings.observations_topic,
        settings.changelog_topic,
        "__consumer_offsets",
        "__transaction_state",
    )
    scene.share_out(first, second)
    unharmed = {(topic, number) for topic in duties for number in scene.partitions(topic)}
    for node in three_brokers.nodes:
        scene.until(lambda: all(in_sync(scene, topic) for topic in duties), "every replica to be in sync")
        scene.spring(first, "changes-sent", SIGSTOP)
        unharmed -= {
            (topic, number)
            for topic in duties
            for number, leader in enumerate(leaders(scene, topic))
            if leader == node.node_id
        }
        node.kill()
        thaw(first)
        scene.catch_up()
        node.start()
    assert not unharmed
    scene.check(early_deadlines=True)


def in_sync(scene, topic):
    partitions = scene.admin.list_topics(topic, timeout=5).topics[topic].partitions.values()
    return all(len(partition.isrs) == 3 for partition in partitions)


@chaos
def test_deadlines_still_fire_after_leaders_move_between_live_brokers(stage, three_brokers):
    """No connection breaks, so only the old leader's refusal tells a client to look again."""
    scene = stage(three_brokers)
    topic = scene.settings.observations_topic
    preferred = leaders(scene, topic)
    node = three_brokers.nodes[preferred[0] - 1]
    node.stop()
    node.start()
    scene.until(lambda: in_sync(scene, topic), "every replica to be in sync")
    assert leaders(scene, topic) != preferred
    scene.flow()
    scene.worker()
    scene.catch_up()
    scene.admin.elect_leaders(ElectionType.PREFERRED, [TopicPartition(topic, 0)]).result()
    scene.until(lambda: leaders(scene, topic)[0] == preferred[0], "the leader to move")
    scene.topics.send([outcome(f"incomplete-{number}", 1) for number in range(20)])
    scene.check(sent_apart=20)


def only_the_latest_of_each_turn(keys):
    turns = [key for key in keys if key < RESERVED]
    return len(turns) == len(set(turns))


@chaos
def test_restoring_from_a_compacted_changelog(stage, own_kafka):
    scene = stage(own_kafka)
    compact_eagerly(scene)
    scene.flow()
    worker = scene.worker()
    for _ in range(2):
        scene.until(lambda: worker.metric("events_total") > 1000, "many writes of each key")
        scene.spring(worker, "changes-sent", SIGKILL)
        lose_folder(worker)
        until_compacted(scene, only_the_latest_of_each_turn)
        worker.start().wait_ready()
        assert worker.metric("restored_records_total") > 0
    scene.check()


@chaos
def test_expired_markers_leave_the_disk_and_the_changelog(stage, own_kafka):
    scene = stage(own_kafka, closed_retention_seconds=10, partitions=1)
    scene.flow().burst(30_000)
    worker = scene.worker()
    scene.traffic.finish()
    scene.catch_up()
    assert worker.stop() == 0
    full = table_bytes(worker)

    def every_marker_is_deleted():
        values = values_by_key(scene.settings, scene.settings.changelog_topic)
        return all(values[key][-1] is None for key in values if key < RESERVED)

    worker.start()
    scene.until(every_marker_is_deleted, "the markers to expire")
    assert worker.stop() == 0  # which flushes the deletions, as later writes would
    worker.start()
    scene.until(lambda: table_bytes(worker) < full / 10, "the store's files to shrink")
    assert "rebuilding" not in worker.log()
    assert scene.check(markers_expire=True)["turns"] > 4000
    compact_eagerly(scene)
    until_compacted(scene, lambda keys: all(key >= RESERVED for key in keys))


def table_bytes(worker):
    with suppress(FileNotFoundError):  # a compaction is replacing it
        return sum(path.stat().st_size for path in worker.data_dir.glob("*/partition-*/*.sst"))
    return math.inf
