"""A broker that is far away, behind a narrow link, or forgotten by its clients."""

import re
import time
from signal import SIGKILL

import pytest

from tests.faults.accounting.scene import PATIENCE
from tests.faults.accounting.wire import ends_transaction
from tests.support.events import turn
from turnstream.kafka.gate import GatedProducer
from turnstream.kafka.scanning import scan

chaos = pytest.mark.chaos

FOURTH_WRITER = re.compile(rb"\.[0-9a-f]{32}\.3")
USUAL_PERIODS = {
    "kafka_session_timeout_ms": 10_000,
    "kafka_heartbeat_interval_ms": 1000,
    "kafka_transaction_timeout_ms": 10_000,
}


def test_a_distant_broker_with_many_partitions_aborts_nothing(stage, own_kafka):
    scene = stage(own_kafka, partitions=64, grace_seconds=3)
    # About 100 turns a second, and at first enough to touch every partition.
    scene.flow(rate=500, kind=GatedProducer).burst(2000)
    with own_kafka.proxy.slow(0.07):
        worker = scene.worker(**USUAL_PERIODS)
        scene.until(lambda: worker.metric("summaries_total") > 600 or worker.metric("aborts_total"), "turns")
        assert worker.metric("aborts_total") == 0
    scene.check(early_deadlines=True)


@chaos
def test_faults_among_the_transactions_that_a_distant_worker_commits_side_by_side(stage, own_kafka):
    """Some of them commit while the others do not."""
    scene = stage(own_kafka, partitions=64, grace_seconds=3)
    scene.flow(rate=200, kind=GatedProducer)
    with own_kafka.proxy.slow(0.07):
        # A transaction that the restart did not end would hold up the test for longer than it waits.
        worker = scene.worker(**USUAL_PERIODS | {"kafka_transaction_timeout_ms": 600_000})
        for step in ("offsets-sent", "committed"):
            scene.catch_up()
            assert own_kafka.proxy.cut(
                lambda sent: ends_transaction(sent) and FOURTH_WRITER.search(sent)
            ).fired.wait(PATIENCE)
            scene.spring(worker, step, SIGKILL)
            worker.start()
        scene.catch_up()
    scene.check(early_deadlines=True)


@chaos
def test_a_transaction_that_is_too_slow_gets_smaller(stage, own_kafka):
    """At first it writes to 48 partitions, which takes longer than the worker waits."""
    scene = stage(own_kafka, partitions=16, grace_seconds=60)
    # In smaller fetches the input could come in parts, each of which commits in time.
    worker = scene.worker(**USUAL_PERIODS, kafka_fetch_max_bytes=1 << 20).wait_ready()
    scene.until(lambda: worker.metric("commit_seconds_count"), "a first commit")
    assert worker.stop() == 0
    scene.topics.send([event for number in range(200) for event in turn(f"job-{number}")])
    with own_kafka.proxy.slow(0.7):
        worker.start()
        scene.until(lambda: worker.metric("aborts_total") or worker.metric("summaries_total") == 200, "work")
        assert worker.metric("aborts_total", cause="kafka"), "no transaction timed out"
        scene.until(lambda: worker.metric("summaries_total"), "a smaller one to commit")
    assert scene.check()["known"] == 200


@chaos
def test_connections_that_are_cut_while_a_worker_starts(stage, own_kafka):
    scene = stage(own_kafka)
    scene.topics.send(turn("job"))
    describes_settings = own_kafka.proxy.cut(lambda sent: sent[4:6] == (32).to_bytes(2), times=3)
    scene.worker()
    assert describes_settings.fired.wait(PATIENCE)
    assert scene.check()["known"] == 1


@chaos
def test_a_worker_and_a_reader_outlive_the_stall_and_the_worker_tells_of_it(stage, own_kafka):
    scene = stage(own_kafka)
    scene.flow(rate=100)
    worker = scene.worker(**USUAL_PERIODS)
    scene.catch_up()
    followed = scan(scene.settings, scene.settings.turn_usage_topic, follow=True)
    keys = [record.key() for record in next(followed)]

    own_kafka.proxy.stall_clients()
    over_at = time.time() * 1000
    scene.catch_up()
    assert "replaces its Kafka client" in worker.log()
    for records in followed:
        keys += [record.key() for record in records]
        if records[-1].timestamp()[1] > over_at:
            break
    assert len(keys) == len(set(keys))
    scene.check(early_deadlines=True)
