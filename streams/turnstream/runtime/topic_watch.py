"""Noticing that a topic was deleted, created again or given more partitions while a worker runs."""

import time
from collections.abc import Collection
from concurrent.futures import Future
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from turnstream import metrics
from turnstream.errors import TurnstreamError
from turnstream.kafka import topics
from turnstream.log_format import log
from turnstream.settings import Settings

_CHECK_SECONDS = 1.0
_PATIENCE_SECONDS = 5.0


class TopicWatch:
    """Its methods raise `KafkaException`. After any failure, `look` must come before the next `check`."""

    def __init__(
        self, settings: Settings, admin: AdminClient, read: Collection[str], written: Collection[str]
    ) -> None:
        self.topics: dict[str, topics.Topic] = {}
        self._settings = settings
        self._admin = admin
        self._read = read
        self._names = {*read, *written}
        self._answers: dict[str, Future[Any]] = {}
        self._ask_at = 0.0

    def look(self) -> None:
        """Blocks. Creates a missing topic again, unless it is read: that one held the work."""
        self._answers = {}
        for name, answer in topics.ask_for(self._admin, self._names, _PATIENCE_SECONDS).items():
            topic, deletions = topics.from_answer(answer), metrics.TOPICS_DELETED.labels(name)
            if name in self.topics and self._is_gone(name, topic):
                del self.topics[name]
                deletions.inc()
                log.error("a topic was deleted, with its records", topic=name)
            if topic is None and name in self._read:
                raise _missing(f"topic {name} does not exist; create it, or restart a worker, which does")
            self.topics[name] = topic or self._create(name)
        self._ask_at = time.monotonic() + _CHECK_SECONDS

    def check(self) -> None:
        """Raises once a topic has changed since the last `look`. Never blocks."""
        for name in [name for name, answer in self._answers.items() if answer.done()]:
            try:
                now = topics.from_answer(self._answers.pop(name))
            except KafkaException:
                continue  # an outage says nothing of the topic
            if self._is_gone(name, now):
                raise _missing(f"topic {name} was deleted")
            if now and now.partitions > self.topics[name].partitions:
                raise KafkaException(KafkaError(KafkaError._OUTDATED, f"topic {name} has more partitions"))
        if not self._answers and time.monotonic() >= self._ask_at:
            self._answers = topics.ask_for(self._admin, self._names, _PATIENCE_SECONDS)
            self._ask_at = time.monotonic() + _CHECK_SECONDS

    def _is_gone(self, name: str, now: topics.Topic | None) -> bool:
        return now is None or now.id != self.topics[name].id

    def _create(self, name: str) -> topics.Topic:
        try:
            topic = topics.ensure(self._admin, self._settings, [name])[name]
        except TurnstreamError as error:
            raise _missing(f"topic {name} does not exist: {error}") from None
        log.warning("a missing topic has been created again", topic=name)
        return topic


def _missing(message: str) -> KafkaException:
    return KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART, message))
