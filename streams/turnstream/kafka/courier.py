"""Delivering records from a thread of its own, through outages and from one Kafka client to the next."""

import _thread
import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Literal

from confluent_kafka import KafkaError, KafkaException, Message

from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, native
from turnstream.kafka.backlog import OVERHEAD_BYTES, Backlog, Block, Lane, Listener, Record, size
from turnstream.kafka.gate import BY_KEY, GatedProducer
from turnstream.kafka.stalls import Watched
from turnstream.settings import EmitterSettings

LossReason = Literal["timeout", "refused", "closed"]
OnLoss = Callable[[LossReason, str, int, int], None]
"""Given the reason, the cause in words, how many records were lost, and how many of them ended a turn."""

_log = logging.getLogger("turnstream")

_WINDOW_BYTES = 12 << 20  # of one topic, in the Kafka client at a time
_BUSY_SECONDS = 0.005
_IDLE_SECONDS = 0.05
_IDLE_PROBE_SECONDS = 30
_METADATA_SECONDS = 2.0
_RETRY_SECONDS = 1.0
_SILENT_SECONDS = 60
# The record is not at fault, and a new client can send it.
_CLIENT_AT_FAULT = {
    KafkaError._FATAL,
    KafkaError._PURGE_INFLIGHT,
    KafkaError._PURGE_QUEUE,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
}


class Courier:
    """Keeps each record until Kafka acknowledges or refuses it. After a stall, some may arrive twice.

    Its thread takes no lock of the caller's, and runs nothing of theirs but `on_loss`, `warn` and listeners.
    """

    def __init__(
        self,
        settings: EmitterSettings,
        *,
        timeout_seconds: float | None = None,
        on_loss: OnLoss = lambda *_: None,
        warn: Callable[[str], None] = _log.warning,
    ) -> None:
        self.accepted = self.accepted_turns = self._accepted_bytes = 0  # written by those who `put`
        self.delivered = self._settled = self._settled_turns = self._settled_bytes = 0
        self.settled_through = 0
        """No record is left of the first this many."""
        self.waiting_since: float | None = None
        """Since when records have waited without an answer from Kafka."""
        self.is_refused_entry = False
        self._settings = settings
        self._timeout_seconds = timeout_seconds
        self._on_loss = on_loss
        self._lanes: dict[str, Lane] = {}
        self._lock = _thread.RLock()  # over the lanes, and never held while waiting for Kafka
        self._putting = _thread.RLock()
        self._bell, self._stopped = native.Bell(), native.Bell()
        self._closed_because: str | None = None
        self._watched = Watched(
            "producer", settings.observations_topic, self._build, dispose=_purge, warn=warn
        )
        self._producer: GatedProducer | None = None
        self._generation = 0
        self._compression = ""
        self._unfit_because: str | None = None
        self._connection_trouble: str | None = None
        self._built_at = self._heard_at = self._used_at = self._probe_at = -math.inf
        native.start_thread(self._run)

    @property
    def queued(self) -> int:
        return self.accepted - self._settled

    @property
    def queued_turns(self) -> int:
        return self.accepted_turns - self._settled_turns

    @property
    def queued_bytes(self) -> int:
        return self._accepted_bytes - self._settled_bytes

    @property
    def trouble(self) -> str:
        """The likely reason why records wait."""
        of_topics = (lane.trouble for lane in tuple(self._lanes.values()) if lane.trouble)
        return self._connection_trouble or next(of_topics, f"no answer from {self._settings.brokers}")

    def put(
        self, topic: str, key: bytes | None, value: bytes, listener: Listener | None, ends_turn: bool
    ) -> None:
        """For one thread at a time. It does not wake the courier, which comes by within milliseconds."""
        lane = self._lanes.get(topic) or self._lanes.setdefault(topic, Lane(topic, Backlog(self._free)))
        timestamp, weight = time.time_ns() // 1_000_000, len(value) + OVERHEAD_BYTES
        # No call from here to the append, so no signal handler can run in between.
        self.accepted += 1
        self.accepted_turns += ends_turn
        self._accepted_bytes += weight
        lane.backlog.incoming.append((self.accepted, key, value, timestamp, ends_turn, listener))

    def deliver(self, records: Sequence[tuple[str, bytes | None, bytes]]) -> "Future[str | None]":
        """Takes topics, keys and values. The result is None once Kafka has them all, or else says why not."""
        answers = _Answers(len(records))
        with self._putting:
            if self._closed_because or not records:
                answers.future.set_result(self._closed_because)
            else:
                for topic, key, value in records:
                    self.put(topic, key, value, answers, False)
        self.wake()
        return answers.future

    def wake(self) -> None:
        self._bell.ring()

    def close(self, seconds: float = 0, why: str = "it was shutting down") -> None:
        """Waits that long for what is queued, and gives up the rest."""
        self.wake()
        native.wait_until(lambda: not self.queued, seconds)
        with self._putting, self._lock:
            if self._closed_because:
                return
            self._closed_because = why
            for lane in tuple(self._lanes.values()):
                self._give_up(lane, "closed", f"{why} ({self.trouble})")
            self.settled_through = self.accepted
        self.wake()
        self._stopped.wait(0.5)

    def _run(self) -> None:
        while not self._closed_because:
            try:
                self._step()
            except Exception as error:
                self._unfit_because = self._connection_trouble = _explain(error)
                with suppress(KafkaException):  # the record that caused it has a report of its own
                    if self._producer is not None:
                        self._producer.flush(0.1)
                self._bell.wait(_IDLE_SECONDS)
            self._tidy()
        self._producer = None
        self._watched.close()
        self._stopped.ring()

    def _step(self) -> None:
        now, lanes = time.monotonic(), tuple(self._lanes.values())
        if self.queued:
            self._used_at, self.waiting_since = now, self.waiting_since or now
        if not any(lane.sent for lane in lanes):
            self._heard_at = now
        elif now - self._heard_at > _SILENT_SECONDS:
            self._unfit_because = f"it has delivered nothing for {_SILENT_SECONDS} s"
        if self._unfit_because:
            if now < self._built_at + _RETRY_SECONDS:
                native.sleep(_IDLE_SECONDS)
                return
            self._watched.replace(self._unfit_because)
            self._producer = None
        if self.queued or self._producer is None or now > self._probe_at:
            self._probe_at = now + _IDLE_PROBE_SECONDS
            self._producer = self._watched.client
        for lane in lanes:
            if lane.backlog and now >= lane.retry_at:
                self._hand_over(self._producer, lane)
        if any(lane.sent for lane in lanes):
            self._producer.poll(_BUSY_SECONDS if now - self._heard_at < 1 else _IDLE_SECONDS)
        else:
            self._producer.poll(0)
            self._tidy()
            self._bell.wait(_BUSY_SECONDS if now - self._used_at < 1 else _IDLE_SECONDS)

    def _build(self) -> GatedProducer:
        """Takes back what the last client held."""
        with self._lock:
            self._generation += 1
            for lane in tuple(self._lanes.values()):
                lane.backlog.put_back([lane.take_sent(number) for number in list(lane.sent)])
        self._built_at = self._heard_at = time.monotonic()
        self._unfit_because = None
        properties = {
            "linger.ms": 5,
            "message.timeout.ms": math.ceil(1000 * (self._timeout_seconds or 0)),  # 0 is for ever
            # librdkafka starts from this anew whenever it has lost every broker, so it never backs off.
            "reconnect.backoff.ms": 1000,
            "error_cb": self._note_error,
        }
        self._compression = clients.compression(self._settings)
        producer = GatedProducer(self._settings, properties)
        with suppress(KafkaException):  # which also connects, before the first record needs it
            producer.count_partitions(self._settings.observations_topic, _METADATA_SECONDS)
        return producer

    def _hand_over(self, producer: GatedProducer, lane: Lane) -> None:
        try:
            producer.count_partitions(lane.topic, _METADATA_SECONDS)
        except KafkaException as failure:
            code, why = failure.args[0].code(), clients.describe(failure)
            if code == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                self._give_up(lane, "refused", why)
            elif code == KafkaError.UNKNOWN_TOPIC_OR_PART:  # an agent may start before the first worker
                lane.trouble, self._connection_trouble = f"{why}; start a worker, which creates it", None
            lane.retry_at = time.monotonic() + _RETRY_SECONDS / 2
            return
        lane.trouble = None
        with self._lock:
            while lane.sent_bytes < _WINDOW_BYTES and lane.backlog:
                number, key, value, timestamp, _, _ = record = lane.backlog.take()
                lane.sent[number] = record
                lane.sent_bytes += size(record)
                report = partial(self._report, self._generation, lane, number)
                try:
                    producer.produce(lane.topic, value, key, BY_KEY, report, timestamp)
                except KafkaException as failure:
                    report(failure.args[0], None)
                    if self._unfit_because:
                        return

    def _report(
        self, generation: int, lane: Lane, number: int, error: KafkaError | None, _: Message | None
    ) -> None:
        with self._lock:
            if generation != self._generation or number not in lane.sent:
                return
            if error is None:
                self.delivered += 1
                self._heard_at = self.waiting_since = time.monotonic()
                self._connection_trouble, self.is_refused_entry = None, False
                self._watched.progressed()
                self._settle(lane.take_sent(number), None)
            elif error.code() in _CLIENT_AT_FAULT or clients.note_refusal(
                self._settings, error, self._compression
            ):
                self._unfit_because = self._unfit_because or error.str()
            elif error.code() != KafkaError._MSG_TIMED_OUT:
                self._lose(lane.take_sent(number), "refused", f"{lane.topic}: {error.str()}")
            elif lane.sent[number][3] > self._expired_before():  # it only shared an older record's fate
                self._unfit_because = self._unfit_because or error.str()

    def _note_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._AUTHENTICATION:
            self._connection_trouble = (
                f"{clients.describe(KafkaException(error))}; check TURNSTREAM_KAFKA_SASL_*"
            )
            self.is_refused_entry = True
        elif error.code() != KafkaError._ALL_BROKERS_DOWN and not self.is_refused_entry:
            self._connection_trouble = clients.describe(KafkaException(error))

    def _tidy(self) -> None:
        """Drops what is too old, compresses what still waits, and says how far everything has got."""
        expired = self._expired_before()
        with self._lock:
            through = self.accepted
            for lane in tuple(self._lanes.values()):
                while (oldest := lane.oldest()) and oldest[1] < expired:
                    record = lane.take_sent(oldest[0]) if lane.sent else lane.backlog.take()
                    self._lose(record, "timeout", f"not delivered in time: {self.trouble}")
                if oldest:
                    through = min(through, oldest[0] - 1)
                    lane.backlog.compress()
            self.settled_through = through
            if not self.queued:
                self.waiting_since = None

    def _expired_before(self) -> float:
        return 1000 * (time.time() - self._timeout_seconds) if self._timeout_seconds else -math.inf

    def _give_up(self, lane: Lane, reason: LossReason, why: str) -> None:
        with self._lock:
            for one in (*map(lane.take_sent, list(lane.sent)), *lane.backlog.clear()):
                if isinstance(one, Block):
                    self._on_loss(reason, why, one.records, one.turns)
                    self._settled_bytes += len(one.data)
                    self._settled_turns += one.turns
                    self._settled += one.records
                    for listener in one.listeners.values():
                        listener.answer(why)
                else:
                    self._lose(one, reason, why)

    def _free(self, freed_bytes: int) -> None:
        self._settled_bytes += freed_bytes

    def _lose(self, record: Record, reason: LossReason, why: str) -> None:
        self._on_loss(reason, why, 1, record[4])
        self._settle(record, why)

    def _settle(self, record: Record, failure: str | None) -> None:
        self._settled_bytes += size(record)
        self._settled_turns += record[4]
        self._settled += 1
        if listener := record[5]:
            listener.answer(failure)


class _Answers:
    def __init__(self, records: int) -> None:
        self._missing = records
        self.future = Future[str | None]()
        self.future.set_running_or_notify_cancel()  # the records cannot be called back

    def answer(self, failure: str | None) -> None:
        self._missing -= 1
        if (failure or not self._missing) and not self.future.done():
            self.future.set_result(failure)


def _explain(error: Exception) -> str:
    if isinstance(error, KafkaException):
        return clients.describe(error)
    return str(error) if isinstance(error, TurnstreamError) else type(error).__name__


def _purge(producer: GatedProducer) -> None:
    """A client frees the callbacks of its records only by reporting them."""
    with suppress(KafkaException):
        producer.client.purge()
        producer.client.flush(0.2)
