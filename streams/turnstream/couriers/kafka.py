"""Carrying records to Kafka, through outages and from one client to the next."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message

from turnstream.couriers.backlog import Lane
from turnstream.couriers.courier import BUSY_SECONDS, IDLE_SECONDS, Courier
from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, native
from turnstream.kafka.gate import BY_KEY, GatedProducer
from turnstream.kafka.stalls import Watched
from turnstream.settings import EmitterSettings

_WINDOW_BYTES = 12 << 20  # of one topic, in the Kafka client at a time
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


class KafkaCourier(Courier):
    recipient = "Kafka"

    def __init__(self, settings: EmitterSettings, **options: Any) -> None:
        self._settings = settings
        self._watched = Watched(
            "producer",
            settings.observations_topic,
            self._build,
            dispose=_purge,
            warn=lambda message: self._warn(message),
        )
        self._producer: GatedProducer | None = None
        self._generation = 0
        self._compression = ""
        self._unfit_because: str | None = None
        self._built_at = self._probe_at = -math.inf
        super().__init__(settings.brokers, **options)

    def _recover(self, error: Exception) -> None:
        self._unfit_because = self._connection_trouble = _explain(error)
        with suppress(KafkaException):  # the record that caused it has a report of its own
            if self._producer is not None:
                self._producer.flush(0.1)

    def _disconnect(self) -> None:
        self._producer = None
        self._watched.close()

    def _step(self, lanes: Sequence[Lane], now: float) -> None:
        if not any(lane.sent for lane in lanes):
            self._heard_at = now
        elif now - self._heard_at > _SILENT_SECONDS:
            self._unfit_because = f"it has delivered nothing for {_SILENT_SECONDS} s"
        if self._unfit_because:
            if now < self._built_at + _RETRY_SECONDS:
                native.sleep(IDLE_SECONDS)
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
            self._producer.poll(BUSY_SECONDS if now - self._heard_at < 1 else IDLE_SECONDS)
        else:
            self._producer.poll(0)
            self._rest(now)

    def _build(self) -> GatedProducer:
        """Takes back what the last client held."""
        with self._lock:
            self._generation += 1
            for lane in tuple(self._lanes.values()):
                lane.take_back()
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
                number, key, value, timestamp, _, _ = lane.send_next()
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
                self._watched.progressed()
                self._acknowledge(lane.take_sent(number))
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


def _explain(error: Exception) -> str:
    if isinstance(error, KafkaException):
        return clients.describe(error)
    return str(error) if isinstance(error, TurnstreamError) else type(error).__name__


def _purge(producer: GatedProducer) -> None:
    """A client frees the callbacks of its records only by reporting them."""
    with suppress(KafkaException):
        producer.client.purge()
        producer.client.flush(0.2)
