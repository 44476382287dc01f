"""Noticing that a topic was deleted, created again or given more partitions while a worker runs."""

import time
from collections.abc import Collection
from concurrent.futures import Future
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from turnstream.errors import TurnstreamError
from turnstream.kafka import topics
from turnstream.logs import log
from turnstream.settings import Settings

_CHECK_SECONDS = 1.0
_PATIENCE_SECONDS = 5.0


class TopicWatch:
    """The topics as they were when it was built. Building it blocks, and raises `KafkaException`."""

    def __init__(
        self, settings: Settings, admin: AdminClient, read: Collection[str], written: Collection[str]
    ) -> None:
        """A missing topic that is only `written` is created again; those that are `read` held the work."""
        self._admin = admin
        self.topics: dict[str, topics.Topic] = {}
        for name, answer in topics.ask_for(admin, {*read, *written}, _PATIENCE_SECONDS).items():
            topic = topics.from_answer(answer)
            if topic is None and name in read:
                raise _missing(f"topic {name} does not exist; create it, or restart a worker, which does")
            self.topics[name] = topic or _create_again(settings, admin, name)
        self._answers: dict[str, Future[Any]] = {}
        self._ask_at = time.monotonic() + _CHECK_SECONDS

    def check(self) -> None:
        """Raises `KafkaException` once a topic has changed. Never blocks."""
        for name in [name for name, answer in self._answers.items() if answer.done()]:
            try:
                now = topics.from_answer(self._answers.pop(name))
            except KafkaException:
                continue  # an outage says nothing of the topic
            if now is None or now.id != self.topics[name].id:
                raise _missing(f"topic {name} was deleted")
            if now.partitions > self.topics[name].partitions:
                raise KafkaException(KafkaError(KafkaError._OUTDATED, f"topic {name} has more partitions"))
        if not self._answers and time.monotonic() >= self._ask_at:
            self._answers = topics.ask_for(self._admin, self.topics)
            self._ask_at = time.monotonic() + _CHECK_SECONDS


def _create_again(settings: Settings, admin: AdminClient, name: str) -> topics.Topic:
    try:
        topic = topics.ensure(admin, settings, [name])[name]
    except TurnstreamError as error:
        raise _missing(f"topic {name} was deleted: {error}") from None
    log.error("a topic was deleted with its records, and has been created again", topic=name)
    return topic


def _missing(message: str) -> KafkaException:
    return KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART, message))
