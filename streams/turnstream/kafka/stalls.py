"""Replacing a long-lived client that has stalled.

If a broker answers with an empty list of brokers, as one may while it shuts down, librdkafka can forget the
cluster for good. It raises no error and no setting cures it. Only a new client does.
"""

import _thread
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar, cast

from confluent_kafka import Consumer, KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from turnstream.kafka import native

_PROBE_EVERY_SECONDS = 5.0
_PROBE_SECONDS = 0.003
_FAILED_PROBES = 4

_log = logging.getLogger("turnstream")


class _Probeable(Protocol):
    def list_topics(self, topic: Any, timeout: float, /) -> Any: ...


Client = TypeVar("Client", bound=_Probeable)


def _close_if_consumer(client: object) -> None:
    if isinstance(client, Consumer):
        client.close()


class Watched(Generic[Client]):
    """A producer, consumer or admin client that is built anew when it has not reached Kafka for about 20 s.

    Take `client` afresh for each use. That may call `build`, and otherwise neither waits nor raises.
    `build` must also restore what the old client had, such as its subscription. The old one goes to `dispose`
    on another thread, so a consumer's rebalance callbacks may run there one last time.
    """

    def __init__(
        self,
        name: str,
        topic: str,
        build: Callable[[], Client],
        *,
        dispose: Callable[[Client], None] = _close_if_consumer,
        warn: Callable[[str], None] = _log.warning,
    ) -> None:
        self._name = name
        self._topic = topic
        self._build = build
        self._dispose = dispose
        self._warn = warn
        self._lock = _thread.RLock()
        self._current: Probed[Client] | None = None

    @property
    def client(self) -> Client:
        with self._lock:
            if self._current is not None and self._current.is_stalled:
                self.replace("it cannot reach a broker")
            if self._current is None:
                self._current = Probed(self._build(), self._topic)
            return self._current.client

    def progressed(self) -> None:
        """Optional: says that a broker has just answered, which spares a busy client the probe."""
        if self._current is not None:
            self._current.progressed()

    def replace(self, why: str) -> None:
        """For a stall that only the caller can see. The next use of `client` builds the new one."""
        with self._lock:
            old, self._current = self._current, None
        if old is not None:
            self._warn(f"replaces its Kafka client ({self._name}): {why}")
            try:
                native.start_thread(self._retire, old)
            except RuntimeError:  # no thread can start, as when Python is exiting
                self._retire(old)

    def close(self) -> None:
        with self._lock:
            old, self._current = self._current, None
        if old is not None:
            self._dispose(old.client)

    def _retire(self, old: "Probed[Client]") -> None:
        with suppress(KafkaException):
            self._dispose(old.client)


class Probed(Generic[Client]):
    """Tells a stalled client from an idle one, by having it ask for `topic`'s metadata now and then."""

    def __init__(self, client: Client, topic: str) -> None:
        self.client = client
        self._topic = topic
        self._failed_probes = 0
        self._probe_at = time.monotonic() + _PROBE_EVERY_SECONDS

    @property
    def is_stalled(self) -> bool:
        """Ask regularly, from the thread that uses the client. It blocks for a few milliseconds at most."""
        if (now := time.monotonic()) >= self._probe_at:
            self._probe_at = now + _PROBE_EVERY_SECONDS
            self._failed_probes = 0 if self._has_a_broker() else self._failed_probes + 1
        return self._failed_probes >= _FAILED_PROBES

    def progressed(self) -> None:
        self._failed_probes = 0
        self._probe_at = time.monotonic() + _PROBE_EVERY_SECONDS

    def close(self) -> None:
        _close_if_consumer(self.client)

    def _has_a_broker(self) -> bool:
        """A timeout shows that the request found a connection. If that is dead, librdkafka will drop it."""
        try:
            return bool(self.client.list_topics(self._topic, _PROBE_SECONDS).brokers)
        except KafkaException as failure:
            return bool(failure.args[0].code() == KafkaError._TIMED_OUT)


def renewing_admin(first: AdminClient, topic: str, build: Callable[[], AdminClient]) -> AdminClient:
    """Stands in for `first`, and then for each of its replacements."""
    unused = [first]
    watched = Watched("admin", topic, lambda: unused.pop() if unused else build(), dispose=_outlast_requests)
    return cast(AdminClient, _StandIn(watched))


def _outlast_requests(_: AdminClient) -> None:
    """Other threads may be waiting for its answers, which would never come once it is freed."""
    native.sleep(60)


class _StandIn:
    def __init__(self, watched: Watched[AdminClient]) -> None:
        self._watched = watched

    def __getattr__(self, name: str) -> Any:
        return getattr(self._watched.client, name)
