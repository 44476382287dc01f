"""Kafka clients with the properties that the guarantee needs, and their failures in plain words."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient

from turnstream.errors import TurnstreamError
from turnstream.kafka import msk, stalls
from turnstream.kafka.properties import (
    Properties,
    for_admin,
    for_consumer,
    for_producer,
    message_timeout_seconds,
    of_user,
)
from turnstream.model.limits import MAX_RECORD_BYTES
from turnstream.settings import KafkaSettings

REQUEST_SECONDS = 10.0
SESSION_TIMEOUT_MS = 10_000

Client = TypeVar("Client")

_COMMON: Properties = {
    "client.id": "turnstream",
    "log_level": 0,  # librdkafka writes straight to standard error; failures reach us as errors anyway
    "retry.backoff.ms": 5,  # a transaction that follows another closely is told to try again
    "reconnect.backoff.max.ms": 1000,
    "socket.keepalive.enable": True,
    "allow.auto.create.topics": False,
}
_CONSUMER: Properties = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "earliest",
    "group.protocol": "classic",
    "partition.assignment.strategy": "range",
    "session.timeout.ms": SESSION_TIMEOUT_MS,
    "heartbeat.interval.ms": 1000,
    "fetch.queue.backoff.ms": 10,  # the default second starves a fast consumer
    "fetch.wait.max.ms": 200,
    # Small, and from one partition at a time, so that records and their turns stay in the processor's cache.
    "queued.max.messages.kbytes": 2 << 10,
    "fetch.max.bytes": 1 << 20,
    "max.partition.fetch.bytes": 1 << 20,
    "check.crcs": True,
}
_PRODUCER: Properties = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",  # Java's, and the one that finds a turn's owner
    "message.max.bytes": MAX_RECORD_BYTES + 4096,
}
# With more, a first batch can be lost. `GatedProducer` says how, and allows more in safety.
_ONE_REQUEST_AT_A_TIME: Properties = {"max.in.flight.requests.per.connection": 1}
# Azure Event Hubs refuses lz4 with the second of these.
_COMPRESSION_REFUSED = (KafkaError.UNSUPPORTED_COMPRESSION_TYPE, KafkaError.UNSUPPORTED_FOR_MESSAGE_FORMAT)
_COMPRESSIONS = ("lz4", "gzip", "none")  # its cheaper tiers refuse gzip too

_refused_compressions: set[tuple[str, str]] = set()  # each with its cluster's brokers


def consumer(settings: KafkaSettings, group: str, properties: Properties | None = None) -> Consumer:
    """Reads committed data only and never commits by itself."""
    ours = {**_COMMON, **_CONSUMER, "group.id": group}
    return _build(Consumer, settings, for_consumer(ours, properties or {}, settings))


def producer(
    settings: KafkaSettings, properties: Properties | None = None, *, fixed: Properties | None = None
) -> Producer:
    """The user's settings override `properties`, but not what is `fixed`."""
    ours = {**_COMMON, **_PRODUCER, "compression.type": compression(settings), **(properties or {})}
    fitted = for_producer(ours, settings)
    return _build(Producer, settings, {**fitted, **_ONE_REQUEST_AT_A_TIME, **(fixed or {})})


def check(settings: KafkaSettings) -> None:
    """Raises `TurnstreamError` if the settings do not suit a producer. It contacts no broker."""
    message_timeout_seconds(settings)
    fitted = msk.with_iam(for_producer({**_COMMON, **_PRODUCER}, settings), settings.brokers, signing=False)
    with explained("use the TURNSTREAM_KAFKA_* settings"):
        Producer(fitted)


def compression(settings: KafkaSettings) -> str:
    """What the next producer will use, unless the user has chosen."""
    return next(one for one in _COMPRESSIONS if (settings.brokers, one) not in _refused_compressions)


def note_refusal(settings: KafkaSettings, error: KafkaError, used: str | None = None) -> bool:
    """Whether a new producer may do better: if the compression `used` was the cause, it uses another."""
    used = used or compression(settings)
    if error.code() not in _COMPRESSION_REFUSED or used == "none" or "compression.type" in of_user(settings):
        return False
    _refused_compressions.add((settings.brokers, used))
    return True


def write_now(
    settings: KafkaSettings, topic: str, records: Mapping[bytes, bytes | None], partition: int = -1
) -> None:
    """Delivers through a producer of its own. Raises `TurnstreamError`."""

    with explained(f"write to {topic}"):
        for attempts_left in reversed(range(3)):
            writer = producer(settings, {"message.timeout.ms": int(3000 * REQUEST_SECONDS)})
            with suppress(KafkaException):  # without a request of its own, it waits 0.5 s to ask for its id
                writer.list_topics(topic, timeout=0.2)
            try:
                deliver(writer, topic, records.items(), partition)
                return
            except KafkaException as failure:
                if not (attempts_left and may_pass(settings, failure.args[0])):
                    raise


def may_pass(settings: KafkaSettings, error: KafkaError) -> bool:
    """Whether a new producer may deliver a record that failed so. It waits a moment if that would help."""
    if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:  # a topic that is only just being created
        time.sleep(1)
        return True
    return note_refusal(settings, error)


def deliver(
    writer: Producer, topic: str, records: Iterable[tuple[bytes | None, bytes | None]], partition: int = -1
) -> None:
    """Returns once the broker has every key and value. Raises `KafkaException`."""
    results: list[KafkaError | None] = []
    for key, value in records:
        writer.produce(topic, value, key, partition, on_delivery=lambda error, _: results.append(error))
    writer.flush()
    for error in filter(None, results):
        raise KafkaException(error)


def timestamp_of(record: Message) -> int | None:
    _, millis = record.timestamp()
    return millis if millis >= 0 else None


def admin(settings: KafkaSettings) -> AdminClient:
    """A client that has reached the cluster, and that replaces itself if it stalls. Threads may share it.

    Raises `TurnstreamError` with the reason if it cannot reach the cluster.
    """
    failures: list[KafkaError] = []

    def remember(error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            failures[:] = [error]

    fitted = for_admin(_COMMON, settings)
    topic = f"{settings.app_id}.observations"  # any answer will do, so it need not exist
    client = _build(AdminClient, settings, {**fitted, "error_cb": remember})
    give_up = time.monotonic() + REQUEST_SECONDS
    while True:
        try:
            # Not `describe_cluster`, which aborts the process if a broker that is stopping lists no brokers.
            client.list_topics(topic, timeout=2)
            return stalls.renewing_admin(client, topic, lambda: _build(AdminClient, settings, fitted))
        except KafkaException as failure:
            client.poll(0)
            error = failures[0] if failures else failure.args[0]
            if error.code() == KafkaError._AUTHENTICATION or time.monotonic() > give_up:
                raise TurnstreamError(
                    f"cannot reach Kafka at {settings.brokers}: {describe(KafkaException(error))}. "
                    "Check TURNSTREAM_BROKERS, or run `turnstream dev` for a local broker"
                ) from None


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turns a Kafka failure into one line: "cannot <action>: <why>"."""
    try:
        yield
    except KafkaException as failure:
        raise TurnstreamError(f"cannot {action}: {describe(failure)}") from None


def describe(failure: KafkaException) -> str:
    error = failure.args[0]
    text = error.str() if isinstance(error, KafkaError) else str(error)
    return text.partition(" beginning at:")[0]  # librdkafka goes on to quote sasl.oauthbearer.config


def _build(
    kind: Callable[[dict[str, Any]], Client], settings: KafkaSettings, fitted: dict[str, Any]
) -> Client:
    fitted = msk.with_iam(fitted, settings.brokers)
    with explained("use the TURNSTREAM_KAFKA_* settings"):
        return kind({**fitted, "bootstrap.servers": settings.brokers})
