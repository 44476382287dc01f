"""librdkafka clients that forget their cluster for good."""

import threading
from contextlib import ExitStack, closing, suppress
from functools import partial

import pytest
from confluent_kafka import KafkaException, TopicPartition

from tests.faults.client.app import one_turn
from tests.integration.client.output import Output
from tests.support.waiting import wait_for
from turnstream import read_summaries
from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, stalls
from turnstream.monitoring.lag import LagMeter

EACH = 4  # the fault is a race, which a single client may win
CURIOUS = {"topic.metadata.refresh.interval.ms": 500}  # each request for metadata is a chance to lose it


@pytest.fixture
def repeat():
    """Runs each step over and over on a thread of its own, until `repeat.stop()`."""
    stopping, threads = threading.Event(), []

    def start(step):
        def run():
            while not stopping.wait(0.2):
                with suppress(KafkaException, TurnstreamError):
                    step()

        threads.append(threading.Thread(target=run, daemon=True))
        threads[-1].start()

    def stop():
        stopping.set()
        for thread in threads:
            thread.join(60)

    start.stop = stop
    yield start
    stop()


def answers(client, topic):
    with suppress(KafkaException):
        return bool(client.list_topics(topic, 2).brokers)
    return False


@pytest.mark.chaos
def test_every_kind_of_client_outlives_the_stall(app, proxy, repeat, caplog):
    output, topic = Output(app.environment), app.settings.observations_topic
    bare = [clients.producer(app.settings) for _ in range(EACH)]
    admins = [clients.admin(app.settings) for _ in range(EACH)]
    jobs, read, measured = [], [set() for _ in range(EACH)], []
    with ExitStack() as stack:
        emitters = [stack.enter_context(app.emitter(kafka=CURIOUS)) for _ in range(2 * EACH)]
        meter = stack.enter_context(closing(LagMeter(app.settings)))
        for client in (*bare, *admins):
            repeat(lambda client=client: answers(client, topic))
        for emitter in emitters[:EACH]:  # the others are idle meanwhile
            repeat(lambda emitter=emitter: jobs.append(one_turn(emitter)))
        for number, found in enumerate(read):
            reader = read_summaries(f"reader-{number}", **app.arguments, kafka=CURIOUS)
            threading.Thread(target=read_until_last, args=(reader, found), daemon=True).start()
        repeat(lambda: measured.append(meter.measure(app.settings.app_id)))

        proxy.stall_clients()
        measured.clear()
        jobs += map(one_turn, emitters)
        output.write("last")
        wait_for(lambda: all(read) and measured, "the readers and the lag meter", 120)
        wait_for(lambda: all(answers(admin, topic) for admin in admins), "the admin clients", 120)
        repeat.stop()
        assert all(emitter.flush(120) and not emitter.drops for emitter in emitters)
    assert app.whole_turns() == set(jobs)
    assert not all(answers(client, topic) for client in bare), "the fault did not strike"
    assert "replaces its Kafka client (producer)" in caplog.text


def read_until_last(reader, found):
    with reader:
        found.add(next(reader).runtime_job_id)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(stalls, "_PROBE_EVERY_SECONDS", 0.1)


def test_a_new_client_resends_what_the_old_one_held(app, proxy, impatient, caplog):
    with app.emitter() as emitter:
        jobs = {one_turn(emitter)}
        assert emitter.flush(60)
        with proxy.outage():
            jobs |= {one_turn(emitter, calls=3) for _ in range(50)}
            wait_for(lambda: "replaces its Kafka client" in caplog.text, "the replacement")
        assert emitter.flush(60)
    assert (emitter.drops, emitter.delivered) == ({}, 2 + 50 * 4)
    assert app.whole_turns() == jobs


def test_a_reader_goes_on_with_a_new_client(app, proxy, impatient, caplog):
    output, found = Output(app.environment), set()
    reader = read_summaries("reader", **app.arguments, kafka={"session.timeout.ms": 3000})
    with proxy.outage():
        threading.Thread(target=read_until_last, args=(reader, found), daemon=True).start()
        wait_for(lambda: "(reader of summaries)" in caplog.text, "the replacement")
    stalls._PROBE_EVERY_SECONDS = 5  # so that a slow reconnection is no stall
    output.write("last")
    assert wait_for(lambda: found, "the summary") == {"last"}


def test_an_idle_client_far_from_its_broker_is_kept_and_keeps_its_connection(app, proxy, impatient):
    topic, errors = app.settings.observations_topic, []
    build = partial(clients.consumer, app.settings, "idle", {"error_cb": errors.append})
    with closing(stalls.Watched("idle", topic, build)) as watched:
        first = watched.client
        first.get_watermark_offsets(TopicPartition(topic, 0), 60)  # connects to the broker itself
        with proxy.slow(0.07):
            for _ in range(15):
                assert watched.client is first
                first.poll(stalls._PROBE_EVERY_SECONDS)
    assert errors == []
