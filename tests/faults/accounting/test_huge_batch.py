"""One batch that unpacks to more than a worker accepts."""

import json

import pytest

from tests.support.events import outcome, turn
from turnstream.kafka import clients


@pytest.mark.chaos
def test_it_holds_up_only_its_own_partition_and_nothing_is_lost(stage, kafka):
    scene = stage(kafka, partitions=2)
    jobs = [[job for job in map("job-{}".format, range(3000)) if scene.owner(job) == one] for one in (0, 1)]
    scene.topics.send(turn(jobs[0].pop()))
    packing = {"batch.size": 800 << 20, "message.max.bytes": 900 << 20, "linger.ms": 60_000}
    producer = clients.producer(scene.settings, {"compression.type": "zstd", **packing})
    producer.list_topics(scene.settings.observations_topic)
    padding = b', "unknown": "%s"}' % (b"a" * 900_000)
    packed = ((None, json.dumps(outcome(job, 0)).encode()[:-1] + padding) for job in jobs[0][:780])
    clients.deliver(producer, scene.settings.observations_topic, packed, 0)

    worker = scene.worker()
    scene.until(lambda: worker.metric("blocked_partitions") == 1, "the partition to be held up")
    scene.topics.send(turn(jobs[1][0]))
    assert len(scene.topics.summaries(2)) == 2
    status, why = worker.get("/readyz")
    assert (status, "observations partition 0" in why) == (503, True)
    assert "too large to unpack" in worker.log()
    assert worker.metric("aborts_total") == 0

    worker.kill()
    scene.worker(data_dir=worker.data_dir, kafka_receive_message_max_bytes=2_100_000_000)
    scene.catch_up()
    assert len(scene.topics.summaries(782)) == 782
