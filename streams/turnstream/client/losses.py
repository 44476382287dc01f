"""What an Emitter lost, and its warnings."""

import logging
import time
from collections import Counter
from contextlib import suppress
from functools import cache
from typing import Literal

import prometheus_client

from turnstream.client.forks import LOCK
from turnstream.metrics import EMITTER_DROPS

DropReason = Literal["invalid", "capacity", "queue_full", "timeout", "refused", "closed"]

_QUIET_SECONDS = 60
_MOST_WARNINGS = 256

# The host's logging, which is not ours to configure.
_log = logging.getLogger("turnstream")


@cache
def _export() -> None:
    prometheus_client.REGISTRY.register(EMITTER_DROPS)


class Losses:
    """A turn only notes a warning. The sender's thread logs it, since a log handler may block or raise."""

    def __init__(self) -> None:
        self.drops = Counter[str]()
        self._unlogged: list[str] = []
        self._quiet_until: dict[str, float] = {}
        with LOCK:
            _export()

    def drop(self, reason: DropReason, why: str, records: int = 1) -> None:
        with LOCK:
            self.drops[reason] += records
            EMITTER_DROPS.labels(reason).inc(records)
            self.warn(f"dropped a record ({reason}): {why}")

    def warn(self, message: str) -> None:
        """`message` holds no value of the user's. The same one is logged at most once a minute."""
        now = time.monotonic()
        with LOCK:
            if now >= self._quiet_until.get(message, 0) and len(self._unlogged) < _MOST_WARNINGS:
                if len(self._quiet_until) >= _MOST_WARNINGS:
                    self._quiet_until.clear()
                self._quiet_until[message] = now + _QUIET_SECONDS
                self._unlogged.append(message)

    def log(self) -> None:
        with LOCK:
            messages, self._unlogged = self._unlogged, []
        for message in messages:
            with suppress(Exception):
                _log.warning("turnstream %s", message)
