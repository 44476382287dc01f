"""Legal input that is large, and a machine that has little to give."""

import json
import resource
from pathlib import Path

import psutil
import pytest

from tests.faults.accounting.checker import records
from tests.support.events import observation, outcome, turn
from turnstream.kafka import clients

chaos = pytest.mark.chaos

MB = 1 << 20


def send_compressible(scene, count, **properties):
    """Each event is 900 KB, and takes a few hundred bytes in Kafka."""
    producer = clients.producer(scene.settings, {"compression.type": "zstd", **properties})
    padding = b', "unknown": "%s"}' % (b"a" * 900_000)
    for first in range(0, count, 100):
        events = (json.dumps(outcome(f"job-{number}", 0)).encode() for number in range(first, first + 100))
        clients.deliver(
            producer, scene.settings.observations_topic, ((None, one[:-1] + padding) for one in events), 0
        )


def peak_mb(worker):
    status = Path(f"/proc/{worker.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def capped(scene, worker, more_mb):
    """The kernel refuses it any more memory than that, on top of what it has reserved for one turn."""
    scene.topics.send(turn("first"))
    scene.topics.wait("turn-usage", 1)
    process = psutil.Process(worker.pid)
    limit = process.memory_info().data + more_mb * MB
    process.rlimit(resource.RLIMIT_DATA, (limit, limit))


def test_events_that_decode_to_thousands_of_times_their_size_fit_under_a_memory_cap(stage, kafka):
    scene = stage(kafka, partitions=1)
    worker = scene.worker(kafka_session_timeout_ms=120_000)
    capped(scene, worker, 700)
    psutil.Process(worker.pid).suspend()
    send_compressible(scene, 1500)
    psutil.Process(worker.pid).resume()
    scene.catch_up()
    assert peak_mb(worker) < 650
    assert len(list(records(scene.settings, scene.settings.turn_usage_topic))) == 1501


@chaos
def test_after_dying_young_a_worker_reads_even_packed_batches_in_little_memory(stage, kafka):
    scene = stage(kafka, partitions=1)
    worker = scene.worker().wait_ready()
    worker.kill()
    packed = {"batch.size": 50 * MB, "message.max.bytes": 60 * MB, "linger.ms": 1000}
    send_compressible(scene, 3000, **packed)
    worker.start()
    scene.catch_up()
    assert peak_mb(worker) < 650
    assert len(list(records(scene.settings, scene.settings.turn_usage_topic))) == 3000


@chaos
def test_huge_turns_on_one_partition_do_not_hold_up_the_others(stage, kafka):
    scene = stage(kafka, partitions=2, grace_seconds=60)
    jobs = [job for job in map(str, range(200)) if scene.owner(job) == 0][:30]
    scene.topics.send(observation(job, str(call)) for call in range(20_000) for job in jobs)
    scene.topics.send(outcome(job, 20_000) for job in jobs)
    worker = scene.worker()
    scene.until(lambda: worker.metric("events_total"), "the huge turns to open")
    small = next(job for job in map("small-{}".format, range(200)) if scene.owner(job) == 1)
    scene.topics.send(turn(small))
    summaries = sorted(scene.topics.summaries(31), key=lambda one: one["closed_at"])
    assert summaries[0]["runtime_job_id"] == small
    assert [one["usage"]["input_tokens"] for one in summaries[1:]] == [2_000_000] * 30
