"""Putting loads into topics, and stored turns into a changelog."""

import itertools
import random
import time

import msgspec
from confluent_kafka import murmur2

from bench import workload
from tests.support.cluster import settings_of
from turnstream import accounting
from turnstream.accounting.state import OpenTurn
from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, topics
from turnstream.model.decoding import decode_event
from turnstream.pipeline.table import TURN_CODEC
from turnstream.runtime.changelog import Changelog

_BULK = {"linger.ms": 20, "queue.buffering.max.messages": 0, "delivery.report.only.error": True}
_ATTEMPTS = 10
_QUEUED_RECORDS = 100_000
_BATCH_RECORDS = 10_000
_SAMPLE_EVENTS = 100_000  # enough distinct values that compression finds no repeats
_TURNS_PER_DEADLINE = 200  # about what one fetch closes
_DAY_MILLIS = 86_400_000


def preloaded(bench, load):
    """The name of a topic that holds exactly this load. One from an earlier run will do."""
    for attempt in range(_ATTEMPTS):  # an interrupted run may have left a topic half full
        name = f"{load.name}-{attempt}"
        if topics.find(bench.admin, name) is None:
            bench.create_topic(name, load.partitions)
            _produce(clients.producer(settings_of({"brokers": bench.brokers}), _BULK), name, load.batches())
        if bench.end_of(name) == load.expected.records:
            return name
    raise TurnstreamError(f"topic {name} does not hold the records that were sent to it")


def held_back(app, load):
    """Writes the load in an open transaction. Call the result, and a running worker gets it all at once."""
    properties = {"transactional.id": f"{app.id}.load", "transaction.timeout.ms": 600_000}
    producer = clients.producer(app.settings, _BULK | properties)
    producer.init_transactions()
    producer.begin_transaction()
    _produce(producer, app.settings.observations_topic, load.batches())
    return producer.commit_transaction


def store_turns(app, seed, *, closed=0, still_open=0):
    """Writes turns straight to the changelog: what the accounting makes of the usual load, under new ids."""
    settings, rng = app.settings, random.Random(seed)
    changelog = Changelog.check(settings, app.admin, settings.observations_topic)
    first_deadline = int(time.time() * 1000) + _DAY_MILLIS

    def records(count, samples):
        for number, turn in zip(range(count), itertools.cycle(samples)):
            key = b"old-%024x" % rng.getrandbits(96)
            due = "closes_at" if isinstance(turn, OpenTurn) else "deadline"
            setattr(turn, due, first_deadline + number // _TURNS_PER_DEADLINE)
            yield TURN_CODEC.encode(turn), key, murmur2(key, changelog.partitions)

    events = list(workload.events(_SAMPLE_EVENTS, seed))
    calls = [event for event in events if "observation" in event]
    remaining = itertools.chain(records(closed, _stored(events)), records(still_open, _stored(calls)))
    batches = iter(lambda: list(itertools.islice(remaining, _BATCH_RECORDS)), [])
    _produce(clients.producer(settings, _BULK), changelog.name, batches)


def _stored(events):
    turns, now = accounting.MemoryTurns(), int(time.time() * 1000)
    decoded = (decode_event(msgspec.json.encode(event)) for event in events)
    arrivals = [(event.runtime_job_id.encode(), event, now, None) for event in decoded]
    accounting.apply(turns, arrivals, accounting.Rules(1, 1, 1, "off"), now)
    return [turn for turn in turns.changes.values() if turn.deadline is not None and not turn.chunks]


def _produce(producer, topic, batches):
    for batch in batches:
        for value, key, partition in batch:
            producer.produce(topic, value, key, partition)
        producer.poll(0)
        while len(producer) > _QUEUED_RECORDS:
            producer.poll(0.01)
    producer.flush()
