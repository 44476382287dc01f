"""Records on their way to Kafka. Each one is, in the end, either delivered or dropped."""

import ctypes
import os
import threading
import time
from functools import partial
from multiprocessing.util import Finalize
from weakref import WeakSet

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from turnstream.client.forks import LOCK
from turnstream.client.losses import DropReason, Losses
from turnstream.errors import TurnstreamError
from turnstream.kafka import clients
from turnstream.settings import Settings

CLOSE_SECONDS = 10.0

_DELIVERY_MS = 300_000
_BY_KEY = -1  # in place of a partition
_POLL_SECONDS = 0.05
# Time that `close` keeps back for the thread to stop.
_WIND_UP_SECONDS = 0.5
_CLOSED = "the Emitter is closed"

_senders = WeakSet["Sender"]()
_receipts = WeakSet["Receipt"]()


class Receipt:
    """The broker's answers to some records, for a caller who must wait for them."""

    def __init__(self) -> None:
        self.waiting = 0
        self.failure: str | None = None
        self._answered = threading.Condition(LOCK)
        with LOCK:
            _receipts.add(self)

    def answer(self, failure: str | None) -> None:
        self.waiting -= 1
        self.failure = self.failure or failure
        self._answered.notify_all()

    def wait(self, until: float) -> str | None:
        """Blocks, at most until that monotonic time. Says why, unless every record was acknowledged."""
        with self._answered:
            done = self._answered.wait_for(lambda: self.failure or not self.waiting, until - time.monotonic())
            return self.failure if done else "Kafka did not acknowledge it in time"


class Sender:
    """librdkafka queues and sends; a thread of ours collects its reports. Only `flush` and `close` block."""

    def __init__(self, settings: Settings, max_queued: int) -> None:
        self.observations_topic = settings.observations_topic
        self.tool_calls_topic = settings.tool_calls_topic
        self._settings = settings
        self._max_queued = max_queued
        self._closed = False
        self._start_afresh()
        with LOCK:
            self._connect()
            _senders.add(self)

    def _start_afresh(self) -> None:
        self.losses = Losses()
        self.delivered = 0
        self._queued = 0
        self._producer: Producer | None = None
        self._idle = threading.Condition(LOCK)
        self._at_exit: Finalize | None = None

    def send(
        self, topic: str, key: str, value: bytes, share: float, receipt: Receipt | None = None
    ) -> str | None:
        """Queues a record if less than that `share` of the queue is in use. Otherwise says why not."""
        with LOCK:
            if self._closed:
                return self._drop("closed", _CLOSED)
            if self._queued >= self._max_queued * share:
                return self._drop("queue_full", "the queue is full; is Kafka reachable?")
            report = self._report if receipt is None else partial(self._report, receipt=receipt)
            try:
                (self._connect() if self._producer is None else self._producer).produce(
                    topic, value, key, _BY_KEY, report
                )
            except BufferError:
                return self._drop("queue_full", "librdkafka's queue is full")
            except KafkaException as failure:
                return self._drop("refused", f"{topic}: {clients.describe(failure)}")
            except (TurnstreamError, RuntimeError):
                return self._drop("refused", "cannot start a Kafka client in this process")
            self._queued += 1
            if receipt:
                receipt.waiting += 1
        return None

    def new_receipt(self) -> Receipt:
        return Receipt()

    def flush(self, seconds: float) -> bool:
        with self._idle:
            return self._idle.wait_for(lambda: not self._queued, seconds)

    def close(self, seconds: float = CLOSE_SECONDS) -> None:
        with LOCK:
            self._closed = True
        self.flush(max(seconds - _WIND_UP_SECONDS, seconds / 2))
        with LOCK:
            connected, self._producer = self._producer is not None, None
            if self._at_exit:
                self._at_exit.cancel()
            if self._queued:
                self.losses.drop("closed", _CLOSED, self._queued)
            self._queued = 0
            self._idle.notify_all()
        if connected:
            self._thread.join(_WIND_UP_SECONDS)
        self.losses.log()

    def _connect(self) -> Producer:
        properties = {
            "linger.ms": 5,
            "queue.buffering.max.messages": 0,  # `send` keeps the bound
            "message.timeout.ms": _DELIVERY_MS,
            # An agent may start before the worker that creates the topics.
            "topic.metadata.propagation.max.ms": _DELIVERY_MS,
        }
        producer = clients.producer(self._settings, properties)
        self._thread = threading.Thread(
            target=self._collect, args=(producer,), name="turnstream", daemon=True
        )
        self._thread.start()
        self._producer = producer
        # Unlike `atexit`, this also runs when a child of `multiprocessing` ends.
        self._at_exit = self._at_exit or Finalize(None, self.close, exitpriority=0)
        return producer

    def _collect(self, producer: Producer) -> None:
        clients.hasten(producer, self.observations_topic)
        while True:
            try:
                producer.poll(_POLL_SECONDS)
            except KafkaException as failure:  # fatal to this producer: the next record gets a new one
                self.losses.warn(f"replaces its Kafka client: {clients.describe(failure)}")
                with LOCK:
                    if self._producer is producer:
                        self._producer = None
            self.losses.log()
            with LOCK:
                if self._producer is not producer:
                    break
        producer.purge()
        producer.flush(_WIND_UP_SECONDS)

    def _report(self, error: KafkaError | None, message: Message, receipt: Receipt | None = None) -> None:
        with LOCK:
            failure = None if error is None else f"{message.topic()}: {error.str()}"
            if receipt:
                receipt.answer(failure)
            if not self._queued:  # `close` has counted it
                return
            self._queued -= 1
            if error is None:
                self.delivered += 1
            else:
                self._drop(
                    "timeout" if error.code() == KafkaError._MSG_TIMED_OUT else "refused", str(failure)
                )
            if not self._queued:
                self._idle.notify_all()

    def _drop(self, reason: DropReason, why: str) -> str:
        self.losses.drop(reason, why)
        return why

    def _after_fork(self) -> None:
        """The parent delivers what was queued. The child connects when it first has something to send."""
        if self._producer is not None:
            # Freeing it would wait for ever for threads that the child does not have.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._producer))
        self._start_afresh()


def _after_fork() -> None:
    for sender in _senders:
        sender._after_fork()
    for receipt in _receipts:
        receipt.waiting = 0  # those answers go to the parent


os.register_at_fork(after_in_child=_after_fork)
