"""Trying again after a failure, with ever longer pauses."""

import random
import time
from collections.abc import Callable
from typing import Any, TypeVar

import mode
from confluent_kafka import KafkaError, KafkaException

from turnstream.errors import TurnstreamError
from turnstream.log_format import log
from turnstream.metrics import RELAY_RESTARTS

_FIRST_SECONDS = 0.05
_LONGEST_SECONDS = 5.0
_RECOVERED_SECONDS = 60
_STARTING_SECONDS = 30
_PASSING = {
    KafkaError._TRANSPORT,
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._DESTROY_BROKER,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.NOT_CONTROLLER,
    KafkaError.UNKNOWN_TOPIC_OR_PART,  # it was created a moment ago
    KafkaError._UNKNOWN_TOPIC,
}

T = TypeVar("T")


def pause_after(failures: int) -> float:
    """Seconds to wait after this many failures in a row. Jittered, so that retries do not come together."""
    return min(_FIRST_SECONDS * 2.0 ** min(failures, 16), _LONGEST_SECONDS) * random.uniform(0.5, 1)


def kafka_error_behind(error: TurnstreamError) -> KafkaError | None:
    failure = error.__cause__ or error.__context__
    return failure.args[0] if isinstance(failure, KafkaException) else None


def patiently(step: Callable[[], T]) -> T:
    """Repeats a step of the start for a while, if it fails by a lost connection or a moving leader."""
    give_up, failures = time.monotonic() + _STARTING_SECONDS, 0
    while True:
        try:
            return step()
        except TurnstreamError as error:
            cause = kafka_error_behind(error)
            if cause is None or cause.code() not in _PASSING or time.monotonic() > give_up:
                raise
            log.warning("repeating a step of the start", error=str(error))
        time.sleep(pause_after(failures := failures + 1))


class Backoff(mode.SupervisorStrategy):
    """Restarts an agent of an `AtLeastOnceSource` from its last commit, for ever, and touches no other."""

    _failures = 0
    _restarted_at = 0.0

    async def restart_service(self, service: Any) -> None:
        recovered = time.monotonic() - self._restarted_at > _RECOVERED_SECONDS
        self._failures = 1 if recovered else self._failures + 1
        RELAY_RESTARTS.inc()
        log.error("restarting an agent", agent=service.agent.name, failures=self._failures)
        await self.sleep(pause_after(self._failures))
        if self.should_stop:
            return
        self._restarted_at = time.monotonic()
        service.stream.channel.rewind()
        # With a new stream: Faust would reuse the old one, which stops itself once it is collected.
        successor = await service.agent._start_one()
        self.insert(self._index[service], successor)
        await successor.start()
        # Not `stop()`, which would end the channel that both share. Detached, they can be collected.
        for dead in (service, service.stream):
            dead.beacon.detach(dead.beacon.parent)
