"""Following the alerts' topic, for `serve`, the gateway and the Emitter."""

import time
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from turnstream.errors import TurnstreamError
from turnstream.kafka import clients
from turnstream.kafka.stalls import Probed
from turnstream.model.alert import STOPS_AT, Alert
from turnstream.settings import EmitterSettings

Kept = TypeVar("Kept")

_decode = msgspec.json.Decoder(Alert).decode
_METADATA_SECONDS = 3


class NoAlertsTopic(TurnstreamError):
    """No `serve` has had a budgets file yet."""


class AlertReader(Generic[Kept]):
    """Keeps something of each alert that stands. For one thread.

    After a failure it reads the topic anew, and until it has, `standing` is what it last knew.
    """

    def __init__(self, settings: EmitterSettings, keep: Callable[[Alert], Kept | None]) -> None:
        self.standing: dict[str, Kept] = {}
        self._settings = settings
        self._keep = keep
        self._probed: Probed[Consumer] | None = None
        self._read: dict[str, Kept] = {}
        self._behind: set[int | None] = set()

    @property
    def is_current(self) -> bool:
        return self._probed is not None and not self._behind

    def poll(self, seconds: float) -> bool:
        """Whether `standing` may have changed. Raises `TurnstreamError`."""
        try:
            with clients.explained(f"read topic {self._settings.alerts_topic}"):
                if self._probed is None or self._probed.is_stalled:
                    self._connect()
                assert self._probed is not None
                consumer = self._probed.client
                if (first := consumer.poll(seconds)) is None:
                    return False
                for record in (first, *consumer.consume(1000, 0)):
                    self._take(record)
        except TurnstreamError:
            self.close()
            raise
        if self.is_current:
            self.standing = self._read
        return self.is_current

    def close(self) -> None:
        probed, self._probed = self._probed, None
        if probed:
            probed.close()

    def _connect(self) -> None:
        self.close()
        topic = self._settings.alerts_topic
        properties = {"enable.partition.eof": True, "auto.offset.reset": "error"}
        self._probed = Probed(clients.consumer(self._settings, self._settings.app_id, properties), topic)
        found = self._probed.client.list_topics(topic, _METADATA_SECONDS).topics[topic]
        if found.error and found.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise NoAlertsTopic(f"there is no topic {topic}; run `turnstream serve` with a budgets file")
        if found.error:
            raise KafkaException(found.error)
        self._probed.client.assign([TopicPartition(topic, one, OFFSET_BEGINNING) for one in found.partitions])
        self._read, self._behind = {}, set(found.partitions)

    def _take(self, record: Message) -> None:
        if error := record.error():
            if error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            self._behind.discard(record.partition())
            return
        self._behind.add(record.partition())
        key = (record.key() or b"").decode(errors="replace")
        try:
            kept = self._keep(_decode(record.value() or b""))
        except msgspec.DecodeError:  # a withdrawal has no value
            kept = None
        if kept is None:
            self._read.pop(key, None)
        else:
            self._read[key] = kept


class OverBudget:
    """Who is over a budget, from the topic. For one thread."""

    def __init__(self, settings: EmitterSettings) -> None:
        self._reader = AlertReader(settings, _subject_and_expiry)
        self.close = self._reader.close

    def poll(self, seconds: float) -> dict[str, int] | None:
        """When each subject's last alert expires, in ms, or None if nothing changed. May raise."""
        if not self._reader.poll(seconds):
            return None
        now = 1000 * time.time()
        lasting = (one for one in self._reader.standing.values() if one[1] > now)
        return dict(sorted(lasting, key=lambda one: one[1]))


def _subject_and_expiry(alert: Alert) -> tuple[str, int] | None:
    return (alert.subject, int(1000 * alert.expires_at.timestamp())) if alert.threshold >= STOPS_AT else None
