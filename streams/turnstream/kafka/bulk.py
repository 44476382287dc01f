"""Writing many records as fast as they come, from the caller's thread."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

from confluent_kafka import KafkaError, Message

from turnstream.errors import TurnstreamError
from turnstream.kafka import clients
from turnstream.kafka.gate import GatedProducer
from turnstream.kafka.properties import message_timeout_seconds
from turnstream.settings import KafkaSettings

Record = tuple[str, bytes | None, bytes | None]
"""The topic, the value and the key."""

_QUEUED_RECORDS = 50_000
_TIMEOUT_SECONDS = 30
_IDLE_SECONDS = 0.05
_ATTEMPTS = 3


def write_all(settings: KafkaSettings, records: Iterable[Record]) -> int:
    """Returns how many there were, once Kafka has them all. Raises `TurnstreamError`."""
    left, arrived = iter(records), 0
    for _ in range(_ATTEMPTS):
        sent, failures = _until_a_failure(settings, left)
        arrived += sent - len(failures)
        if not failures:
            return arrived
        if not clients.may_pass(settings, error := failures[0][0]):
            break
        left = chain([(one.topic() or "", one.value(), one.key()) for _, one in failures], left)
    raise TurnstreamError(
        f"cannot send ({error.str()}); {arrived:,} records arrived. Sending events again is safe"
    )


def _until_a_failure(
    settings: KafkaSettings, records: Iterator[Record]
) -> tuple[int, list[tuple[KafkaError, Message]]]:
    failures: list[tuple[KafkaError, Message]] = []
    timeout_ms = round(1000 * (message_timeout_seconds(settings) or _TIMEOUT_SECONDS))
    producer = GatedProducer(
        settings,
        {"message.timeout.ms": timeout_ms, "linger.ms": 20},
        on_failure=lambda *failure: failures.append(failure),
    )
    sent, lock, is_done = 0, threading.Lock(), threading.Event()

    def open_gates() -> None:
        """A pipe may keep the caller waiting for the next record, and the earlier ones must not wait too."""
        while not is_done.wait(_IDLE_SECONDS):
            with lock:
                producer.poll(0)

    with clients.explained("send"), ThreadPoolExecutor(1) as threads:
        opening = threads.submit(open_gates)
        try:
            for topic, value, key in records:
                with lock:
                    producer.produce(topic, value, key)
                    sent += 1
                    if sent % 1000 == 0:
                        producer.poll(0)
                        while len(producer) > _QUEUED_RECORDS:
                            producer.poll(0.01)
                if failures:
                    break
        finally:
            is_done.set()
            with lock:
                producer.flush()
        opening.result()
    return sent, failures
