"""Trying again after a failure, with ever longer pauses."""

import random
import time
from typing import Any

import mode

from turnstream.logs import log
from turnstream.metrics import RELAY_RESTARTS

_FIRST_SECONDS = 0.05
_LONGEST_SECONDS = 5.0
_RECOVERED_SECONDS = 60


def pause_after(failures: int) -> float:
    """Seconds to wait after this many failures in a row. Jittered, so that retries do not come together."""
    return min(_FIRST_SECONDS * 2.0 ** min(failures, 16), _LONGEST_SECONDS) * random.uniform(0.5, 1)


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
