"""A producer that has several requests in flight, and yet cannot lose its first batch.

A broker takes any sequence number from a producer that is new to a partition. If it refuses the first batch
and takes the second, librdkafka reports both as delivered, and a transaction commits without the first. So
each partition has a gate: one record goes through alone, and the others wait until it is acknowledged.
"""

import math
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, murmur2

from turnstream.kafka import clients
from turnstream.kafka.properties import Properties
from turnstream.settings import KafkaSettings

BY_KEY = -1
"""In place of a partition: Java's choice for the key, or any partition for a record without one."""

Outgoing = tuple[str, bytes | None, bytes | None, int, dict[str, Any] | None]
"""A record's topic, value (None deletes the key), key, partition (or `BY_KEY`) and headers."""

OnDelivery = Callable[[KafkaError | None, Message], None]

# Brokers forget an idle producer (by default after a day), and topics gain partitions.
_TRUSTED_SECONDS = 300
_IN_FLIGHT = 5  # the most that a broker can tell repeats among


class _Gates:
    """Of one topic. `waiting` has the arguments of `produce` for the records behind each first one."""

    def __init__(self) -> None:
        self.partitions = 0
        self.is_counted = False
        self.trusted_until = -math.inf
        self.open: set[int] = set()
        self.waiting: dict[int, list[tuple[Any, ...]]] = {}

    def shut(self) -> None:
        self.trusted_until = time.monotonic() + _TRUSTED_SECONDS
        self.is_counted = False
        self.open.clear()


class GatedProducer:
    """Use it from one thread at a time, and write only through its `produce`.

    `client` is for transactions. Call `flush` before a commit, which does not know of the waiting records.
    """

    def __init__(
        self,
        settings: KafkaSettings,
        properties: Properties | None = None,
        *,
        fixed: Properties | None = None,
        on_failure: Callable[[KafkaError, Message], None] | None = None,
    ) -> None:
        """As `clients.producer`. The queue has no bound of its own: the caller keeps one.

        With `on_failure`, only failures are reported, and all to it. That is much cheaper than `on_delivery`.
        """
        fixed = {
            "queue.buffering.max.messages": 0,
            "queue.buffering.max.kbytes": 2**31 - 1,
            **(fixed or {}),
            **({"on_delivery": on_failure, "delivery.report.only.error": True} if on_failure else {}),
            "max.in.flight.requests.per.connection": _IN_FLIGHT,
        }
        self._on_failure: Any = on_failure
        self.client = clients.producer(settings, properties, fixed=fixed)
        self.list_topics = self.client.list_topics
        self._topics = defaultdict[str, _Gates](_Gates)
        self._answered: list[tuple[_Gates, int, KafkaError | None]] = []

    def __len__(self) -> int:
        """About how many records have had no report yet."""
        waiting = (records for gates in self._topics.values() for records in gates.waiting.values())
        return len(self.client) + sum(map(len, waiting))

    def count_partitions(self, topic: str, seconds: float = clients.REQUEST_SECONDS) -> None:
        """Asks the cluster, unless it did so lately. Raises `KafkaException` if the count stays unknown."""
        gates = self._topics[topic]
        if time.monotonic() > gates.trusted_until:
            gates.shut()
        if gates.is_counted:
            return
        try:
            found = self.client.list_topics(topic, seconds).topics.get(topic)
            if found is None or not found.partitions:
                error = (found and found.error) or KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART)
                raise KafkaException(KafkaError(error.code(), f"topic {topic}: {error.str()}"))
            gates.partitions = len(found.partitions)
        except KafkaException:
            if not gates.partitions:
                raise
        gates.is_counted = True

    def produce(
        self,
        topic: str,
        value: bytes | None,
        key: bytes | None = None,
        partition: int = BY_KEY,
        on_delivery: OnDelivery | None = None,
        timestamp: int = 0,
        headers: Any = None,
    ) -> None:
        """Raises `KafkaException`. Blocks only to count a topic's partitions, for a record `BY_KEY`.

        Records that wait behind one that fails get its error, as if in one batch with it.
        """
        gates = self._topics[topic]
        if time.monotonic() > gates.trusted_until:
            gates.shut()
        if partition == BY_KEY:
            if not gates.is_counted:
                self.count_partitions(topic)
            count = gates.partitions
            partition = random.randrange(count) if key is None else murmur2(key, count)
        if partition in gates.open:
            # A keyword would double the cost.
            self.client.produce(topic, value, key, partition, on_delivery, None, timestamp, headers)
        elif (waiting := gates.waiting.get(partition)) is not None:
            waiting.append((topic, value, key, partition, on_delivery, None, timestamp, headers))
        else:
            report = partial(_report_first, self._answered, gates, partition, on_delivery or self._on_failure)
            self.client.produce(topic, value, key, partition, report, None, timestamp, headers)
            gates.waiting[partition] = []

    def produce_all(self, records: Iterable[Outgoing]) -> None:
        """As `produce` for each, and cheaper where the gate is open."""
        produce, latest_topic = self.client.produce, None
        for topic, value, key, partition, headers in records:
            if topic is not latest_topic:  # `produce` shuts the gates that are no longer trusted
                latest_topic, gates = topic, self._topics[topic]
            else:
                if partition == BY_KEY and key is not None and gates.is_counted:
                    partition = murmur2(key, gates.partitions)
                if partition in gates.open:
                    if headers is None:
                        produce(topic, value, key, partition)
                    else:
                        produce(topic, value, key, partition, None, None, 0, headers)
                    continue
            self.produce(topic, value, key, partition, None, 0, headers)

    def poll(self, seconds: float = 0) -> int:
        """Serves delivery reports and opens gates. Raises `KafkaException`; the producer is then unfit."""
        served = self.client.poll(seconds)
        self._open_gates()
        return served

    def flush(self, seconds: float = math.inf) -> int:
        """Waits at most that long for every record's report. Returns how many are still missing."""
        give_up = time.monotonic() + seconds
        while True:
            # In short steps while gates are shut, so that each opens as soon as its record is acknowledged.
            step = 0.005 if any(gates.waiting for gates in self._topics.values()) else 1
            self.client.flush(max(0, min(step, give_up - time.monotonic())))
            self._open_gates()
            if not (missing := len(self)) or time.monotonic() >= give_up:
                return missing

    def _open_gates(self) -> None:
        while self._answered:
            self._open(*self._answered.pop())
        if self._on_failure and not len(self.client):  # whatever has not failed was acknowledged
            for gates in self._topics.values():
                for partition in list(gates.waiting):
                    self._open(gates, partition, None)

    def _open(self, gates: _Gates, partition: int, error: KafkaError | None) -> None:
        waiting = gates.waiting.pop(partition)
        if error is None:
            gates.open.add(partition)
            for record in waiting:
                self.client.produce(*record)
            return
        for topic, value, key, _, on_delivery, *_ in waiting:
            if report := on_delivery or self._on_failure:
                report(error, Message(topic=topic, partition=partition, key=key, value=value))


# No method: the client holds it, and a cycle would keep a discarded producer and its threads alive.
def _report_first(
    answered: list[Any],
    gates: _Gates,
    partition: int,
    on_delivery: OnDelivery | None,
    error: KafkaError | None,
    message: Message,
) -> None:
    answered.append((gates, partition, error))
    if on_delivery:
        on_delivery(error, message)
