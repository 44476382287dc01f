"""Seeded input that never stops: interleaved turns, some resent, conflicting, incomplete, late or broken."""

import random
import threading
import zlib
from collections import deque
from functools import partial

import msgspec

from tests.support.events import observation, outcome, transform, usage
from tests.support.waiting import wait_for
from turnstream.kafka import clients
from turnstream.kafka.stalls import Watched

_OPEN_TURNS = 40
_TICK_SECONDS = 0.05
# The providers' list prices, in 10^-9 dollars a token: fresh input, cached input and output.
RATES = {("anthropic", "claude-sonnet-4-5"): (3000, 300, 15_000), ("openai", "gpt-4o"): (2500, 1250, 10_000)}


def priced_call(rng, job, number, **fields):
    provider, model = rng.choice(list(RATES))
    tokens_in = rng.randrange(100_000)
    cache = {"cache_read_input_tokens": rng.randint(0, tokens_in), "cache_write_input_tokens": 0}
    counts = usage(tokens_in, rng.randrange(4000), **cache)
    fields |= {"usage": counts, "sequence": number, "provider": provider, "model": model}
    return observation(job, f"call-{number}", **fields)


def one_turn(rng, job):
    calls = 70 if rng.random() < 0.01 else rng.randint(1, 6)  # 70 seal a chunk of digests
    events = [priced_call(rng, job, number) for number in range(calls)]
    ending = [outcome(job, calls)]
    match rng.randrange(16):
        case 0:
            events.append(rng.choice(events))
        case 1:
            ending.append(rng.choice(events))
        case 2:
            events.append(observation(job, "call-0", 100_000))
        case 3:
            events.pop()
        case 4:
            ending.append(observation(job, "too-late"))
        case 5:
            events.append(observation(job, "broken", -1))
        case 6:
            events.insert(0, transform(job, "trim"))
        case 7:
            ending += [priced_call(rng, job, calls, uncounted=True)] * rng.randint(1, 2)
    return deque(events + ending)


def by_job(_rng, job):
    return {"key": job.encode()}


def any_key(rng, job):
    """As Java's client would place it, as librdkafka's would among four partitions, or with no key."""
    return rng.choice([{"key": job}, {"key": job, "partition": zlib.crc32(job.encode()) % 4}, {}])


class Traffic:
    """Sends `rate` events a second on a thread of its own. `route` gives each one's `produce` options."""

    def __init__(self, settings, seed=1, rate=300, route=by_job, kind=clients.producer):
        self.delivered = 0
        self.resent = 0
        """By a new producer, after a stall. Kafka may have each of these twice."""
        self._settings = settings
        self._kind = kind
        self._topic = settings.observations_topic
        self._unacknowledged = {}
        self._watched = Watched("traffic", self._topic, self._connect)
        self._rng = random.Random(seed)
        self._seed = seed
        self._route = route
        self._per_tick = round(rate * _TICK_SECONDS)
        self._turns = []
        self._begun = self._sent = 0
        self._bursts = deque()
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._flow, daemon=True)
        self._thread.start()

    def burst(self, events):
        self._bursts.append(events)

    def finish(self):
        """Completes the turns under way, and returns once Kafka has every event."""
        self.stop()
        while self._turns:
            self._send_one()
        wait_for(lambda: self._watched.client.flush(1) == 0, "the traffic to be delivered", 120)
        assert self.delivered == self._sent

    def stop(self):
        self._ending.set()
        self._thread.join()

    def _connect(self):
        properties = {
            "queue.buffering.max.messages": 0,
            "message.timeout.ms": 0,
            "topic.metadata.refresh.interval.ms": 1000,
        }
        producer = self._kind(self._settings, properties)
        self.resent += len(self._unacknowledged)
        for number in self._unacknowledged:
            self._produce(producer, number)
        return producer

    def _flow(self):
        while not self._ending.wait(_TICK_SECONDS) or self._bursts:
            for _ in range(self._bursts.popleft() if self._bursts else self._per_tick):
                while len(self._turns) < _OPEN_TURNS:
                    self._begun += 1
                    self._turns.append(one_turn(self._rng, f"job-{self._seed}-{self._begun}"))
                self._send_one()
            self._watched.client.poll(0)

    def _send_one(self):
        index = self._rng.randrange(len(self._turns))
        event = self._turns[index].popleft()
        if not self._turns[index]:
            del self._turns[index]
        options = self._route(self._rng, event["runtime_job_id"])
        producer = self._watched.client
        self._sent += 1
        self._unacknowledged[self._sent] = msgspec.json.encode(event), options
        self._produce(producer, self._sent)

    def _produce(self, producer, number):
        value, options = self._unacknowledged[number]
        producer.produce(self._topic, value, on_delivery=partial(self._count, number), **options)

    def _count(self, number, error, _message):
        if error is None and self._unacknowledged.pop(number, None):
            self.delivered += 1
