"""A distant broker, and one that refuses a batch."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.accounting.wire import produces
from tests.faults.client.app import one_turn
from tests.support.events import observation
from tests.support.processes import run_cli
from tests.support.waiting import wait_for
from turnstream.kafka import bulk, clients, gate
from turnstream.kafka.gate import GatedProducer

ROUND_TRIP = 0.07


def refuse_the_first_of_two_batches(app, proxy, producer):
    """As a broker does that has just become a leader. Returns the reports, and what the topic has."""
    topic, reports = app.settings.observations_topic, []
    refusal = proxy.replace(topic.encode(), topic.upper().encode(), produces)
    with proxy.slow(0.2):  # the second leaves before the refusal comes back
        for value in (b"first", b"second"):
            producer.produce(topic, value, None, 0, lambda error, _: reports.append(error))
            assert refusal.fired.wait(60)
        assert producer.flush(60) == 0
    return reports, [record.value() for record in app.records()]


@pytest.mark.chaos
def test_without_the_gate_a_refused_first_batch_is_lost_and_reported_as_delivered(app, proxy):
    producer = GatedProducer(app.settings).client
    assert refuse_the_first_of_two_batches(app, proxy, producer) == ([None, None], [b"second"])


def test_the_gate_keeps_a_refused_first_batch(app, proxy):
    producer = GatedProducer(app.settings)
    assert refuse_the_first_of_two_batches(app, proxy, producer) == ([None, None], [b"first", b"second"])


def test_a_bulk_write_keeps_a_refused_first_batch(new_app, proxy):
    app = new_app(1)
    topic = app.settings.observations_topic
    refusal = proxy.replace(topic.encode(), topic.upper().encode(), produces)

    def two_batches():
        yield topic, b"first", None
        assert refusal.fired.wait(60)
        yield topic, b"second", None

    with proxy.slow(0.2):
        assert bulk.write_all(app.settings, two_batches()) == 2
    assert [record.value() for record in app.records()] == [b"first", b"second"]


def test_a_bulk_write_holds_nothing_back_while_its_source_pauses(new_app):
    app = new_app(1)

    def a_slow_pipe():
        yield from [(app.settings.observations_topic, b"same", b"same")] * 3
        wait_for(lambda: len(list(app.records())) == 3, "the records so far")

    assert bulk.write_all(app.settings, a_slow_pipe()) == 3


def test_gates_shut_again_before_a_broker_could_forget_the_producer(app, monkeypatch):
    producer, topic = GatedProducer(app.settings), app.settings.observations_topic

    def let_through():
        for _ in range(3):
            producer.produce(topic, b"value", b"key")
        count = len(producer.client)
        assert producer.flush(60) == 0
        return count

    assert [let_through(), let_through()] == [1, 3]
    later = time.monotonic() + 301
    monkeypatch.setattr(gate.time, "monotonic", lambda now=time.monotonic: max(now(), later))
    assert let_through() == 1


@pytest.mark.chaos
def test_a_distant_broker_takes_1000_turns_a_second_on_64_partitions(new_app, proxy):
    app, jobs = new_app(64), set()
    # With the released bound, which one request in flight overflows.
    with proxy.slow(ROUND_TRIP), app.emitter(max_queued=20_000) as emitter:
        started = time.monotonic()
        for number in range(15_000):
            time.sleep(max(0, started + number / 1000 - time.monotonic()))
            jobs.add(one_turn(emitter, calls=3))
    assert emitter.drops == {}
    assert app.whole_turns() == jobs


@pytest.mark.chaos
def test_a_strict_emitter_with_100_threads_does_not_raise_at_a_distance(new_app, proxy):
    app = new_app(64)
    with proxy.slow(ROUND_TRIP), app.emitter(strict=True) as emitter, ThreadPoolExecutor(100) as threads:
        jobs = set(threads.map(lambda _: one_turn(emitter, calls=3), range(300)))
    assert app.whole_turns() == jobs


@pytest.mark.parametrize("writer", ["emitter", "write_now", pytest.param("send", marks=pytest.mark.chaos)])
def test_a_cluster_that_refuses_lz4_gets_gzip(app, proxy, monkeypatch, writer):
    monkeypatch.setattr(clients, "_refused_compressions", set())
    with proxy.refusing_lz4() as refusal:
        if writer == "emitter":
            with app.emitter() as emitter:
                one_turn(emitter, calls=49)
        elif writer == "write_now":
            records = {b"%d" % number: b"compressible" * 20 for number in range(50)}
            clients.write_now(app.settings, app.settings.observations_topic, records, partition=0)
        else:
            lines = "\n".join(json.dumps(observation("job", f"call-{number}")) for number in range(50))
            assert run_cli(app.environment, "send", "-", input=lines).returncode == 0
    assert refusal.refused
    assert len({(record.key(), record.value()) for record in app.records()}) == 50


def test_a_cluster_that_refuses_gzip_too_gets_no_compression(app, proxy, monkeypatch):
    monkeypatch.setattr(clients, "_refused_compressions", set())
    with proxy.refusing_lz4(and_gzip=True), app.emitter() as emitter:
        job = one_turn(emitter, calls=49)
        assert emitter.flush(60)
    assert (app.whole_turns(), clients.compression(app.settings)) == ({job}, "none")


def test_a_compression_that_the_user_chose_is_kept_and_its_refusal_named(app, proxy, caplog):
    with proxy.refusing_lz4(), app.emitter(kafka={"compression.codec": "lz4"}) as emitter:
        one_turn(emitter, calls=49)
    assert emitter.drops["refused"] + emitter.delivered == 50
    assert "Message format on broker does not support request" in caplog.text
