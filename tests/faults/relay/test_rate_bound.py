"""Workers with a backlog on every partition never pass 1.1 times the rate in a second."""

import time

import pytest

from tests.faults.relay.wrapping import request_times, wrapped
from tests.integration.relay.scene import Scene, busiest_second
from tests.support.processes import frozen
from tests.support.waiting import wait_for

chaos = pytest.mark.chaos


@pytest.mark.parametrize(
    ("rate", "with_redis", "seconds"),
    [
        (100, True, 3),
        (20, False, 3),
        *(pytest.param(rate, redis, 20, marks=chaos) for rate in (20, 100) for redis in (True, False)),
    ],
)
def test_three_workers_share_the_bound_retries_included(
    environment, workers, front, redis_server, tmp_path, rate, with_redis, seconds
):
    scene = Scene(environment | {"TURNSTREAM_PARTITIONS": "8"}, front.address)
    for partition in scene.partitions:
        scene.make_calls([f"trace-{partition}-{number}" for number in range(20)], 40, partition)
    front.fail("UNAVAILABLE", when=lambda request: len(front.signals) % 5 == 0)
    settings = {"relay_rate": rate, "redis_url": redis_server.url if with_redis else ""}
    command = wrapped(tmp_path, "--only", "relay")
    three = [workers(scene.environment, command=command, **settings) for _ in range(3)]
    for worker in three:
        worker.wait_ready()
    wait_for(lambda: sorted(one.metric("assigned_partitions") for one in three) == [2, 3, 3], "a balance")
    enough = len(front.signals) + rate * seconds
    wait_for(lambda: len(front.signals) > enough, "the attempts", timeout=10 * seconds)

    assert all(worker.metric("mirror_retries_total", reason="unavailable") for worker in three)
    assert all(worker.metric("mirror_wait_seconds_total") for worker in three)
    for worker in three:
        worker.kill()
    assert len(request_times(tmp_path)) >= len(front.signals)
    assert busiest_second(request_times(tmp_path)) <= 1.1 * rate


def test_a_worker_cut_off_from_kafka_falls_silent_before_it_can_lose_its_partitions(
    scene, workers, kafka, tmp_path
):
    session_seconds = 6
    scene.make_calls(["trace"], 1000)
    worker = workers(
        scene.environment,
        command=wrapped(tmp_path, "--only", "relay"),
        relay_rate=20,
        kafka_session_timeout_ms=session_seconds * 1000,
    )
    wait_for(scene.committed, "the first calls")
    with frozen(kafka.pid):
        cut_at = time.monotonic()
        wait_for(lambda: time.monotonic() - request_times(tmp_path)[-1] > 1, "silence", session_seconds)
        assert worker.metric("mirror_pending") > 0
        sent = request_times(tmp_path)
    assert sent[-1] - cut_at < session_seconds - 1
    wait_for(lambda: len(request_times(tmp_path)) > len(sent), "the calls to go on")
