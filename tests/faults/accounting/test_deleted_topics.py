"""Topics that someone deletes under a running worker."""

import pytest

from tests.support.events import turn
from tests.support.processes import frozen
from turnstream.kafka import topics


def turns(prefix, count):
    return [event for number in range(count) for event in turn(f"{prefix}-{number}")]


def delete(scene, name):
    old = topics.find(scene.admin, name)
    scene.admin.delete_topics([name])[name].result()
    scene.until(lambda: topics.find(scene.admin, name) != old, "the deletion")


def test_an_input_that_is_created_again_and_refilled_is_read_from_its_start(scene):
    topic = scene.settings.observations_topic
    worker = scene.worker(kafka_session_timeout_ms=30_000, grace_seconds=60)
    scene.topics.send(turns("old", 200))
    scene.topics.summaries(200)
    with frozen(worker.pid):
        delete(scene, topic)
        topics.ensure(scene.admin, scene.settings, [topic])
        scene.topics.send(turns("new", 1000))
    summaries = scene.topics.summaries(1200)
    assert len(summaries) == len({one["id"] for one in summaries}) == 1200
    assert {one["usage"]["input_tokens"] for one in summaries} == {200}
    assert worker.metric("topics_deleted_total", topic=topic) == 1
    assert "a topic was deleted" in worker.log()


@pytest.mark.parametrize("suffix", ["rejects", pytest.param("turn-usage", marks=pytest.mark.chaos)])
def test_a_deleted_output_is_named_and_created_again(scene, suffix):
    topic = scene.settings.topics[suffix]
    worker = scene.worker().wait_ready()
    delete(scene, topic)
    scene.topics.send([b"not JSON", *turns("job", 20)])
    scene.catch_up()
    (line,) = [line for line in worker.log().splitlines() if "has been created again" in line]
    assert topic in line
    counts = scene.check()
    assert (counts["known"], counts["rejects"]) == (20, 1)


def test_a_closed_retention_shorter_than_the_inputs_is_told_at_the_start(scene):
    usual, short = scene.worker().wait_ready(), scene.worker(closed_retention_seconds=86400)
    short.wait_until(lambda: "raise TURNSTREAM_CLOSED_RETENTION_SECONDS" in short.log())
    assert "retention" not in usual.log()
