"""What an Emitter lost, and its warnings."""

import logging
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Literal, get_args

import prometheus_client

from turnstream.client.lock import LOCK
from turnstream.metrics import EMITTER_DROPS, EMITTER_LOST_TURNS

DropReason = Literal["invalid", "capacity", "queue_full", "timeout", "refused", "closed"]

_QUIET_SECONDS = 60
_MOST_WARNINGS = 256

# The host's logging, which is not ours to configure.
_log = logging.getLogger("turnstream")


@cache
def _export() -> None:
    for reason in get_args(DropReason):  # a series that begins at 1 shows no increase
        EMITTER_DROPS.labels(reason)
    prometheus_client.REGISTRY.register(EMITTER_DROPS)
    prometheus_client.REGISTRY.register(EMITTER_LOST_TURNS)


def count_of(records: int, turns: int) -> str:
    ended = f", including the end of {turns:,} turn{'s' * (turns != 1)}" if turns else ""
    return f"{records:,} record{'s' * (records != 1)}{ended}"


@dataclass
class _Unlogged:
    why: str
    records: int = 0
    turns: int = 0


class Losses:
    """A turn only notes a warning. Another thread logs it, since a log handler may block or raise."""

    def __init__(self) -> None:
        self._drops = Counter[str]()
        self._lost_turns = 0
        self._reported = deque[tuple[DropReason, str, int, int]]()
        self._unlogged_drops: dict[tuple[DropReason, str], _Unlogged] = {}
        self._warnings = deque[str]()
        self._quiet_until: dict[object, float] = {}
        with LOCK:
            _export()

    @property
    def drops(self) -> Counter[str]:
        self._count_reported()
        return self._drops

    @property
    def lost_turns(self) -> int:
        """Turns that ended, and whose last record was dropped."""
        self._count_reported()
        return self._lost_turns

    def drop(self, reason: DropReason, why: str, records: int = 1, turns: int = 0) -> None:
        # Kafka's own words differ from one time to the next, so they do not tell warnings apart.
        kind = reason, why if reason in ("invalid", "capacity") else ""
        with LOCK:
            self._drops[reason] += records
            self._lost_turns += turns
            EMITTER_DROPS.labels(reason).inc(records)
            if turns:
                EMITTER_LOST_TURNS.inc(turns)
            if kind not in self._unlogged_drops and len(self._unlogged_drops) >= _MOST_WARNINGS:
                kind = reason, ""
            unlogged = self._unlogged_drops.setdefault(kind, _Unlogged(why))
            unlogged.why = why
            unlogged.records += records
            unlogged.turns += turns

    def report(self, reason: DropReason, why: str, records: int, turns: int) -> None:
        """As `drop`, for the thread that delivers, which must never wait for the lock."""
        self._reported.append((reason, why, records, turns))

    def warn(self, message: str, kind: str | None = None) -> None:
        """`message` holds no value of the user's. It, or its `kind`, is logged at most once a minute."""
        if len(self._warnings) < _MOST_WARNINGS and self._is_due(kind or message):
            self._warnings.append(message)

    def take_warnings(self, *, everything: bool = False) -> list[str]:
        """Drops of one kind are told at once and then summed over each minute, unless `everything`."""
        self._count_reported()
        with LOCK:
            messages = [self._warnings.popleft() for _ in range(len(self._warnings))]
            for kind in [kind for kind in self._unlogged_drops if self._is_due(kind) or everything]:
                one = self._unlogged_drops.pop(kind)
                messages.append(f"dropped {count_of(one.records, one.turns)} ({kind[0]}): {one.why}")
        return messages

    def _count_reported(self) -> None:
        with LOCK:
            for _ in range(len(self._reported)):
                self.drop(*self._reported.popleft())

    def _is_due(self, kind: object) -> bool:
        now = time.monotonic()
        if now < self._quiet_until.get(kind, 0):
            return False
        if len(self._quiet_until) >= 2 * _MOST_WARNINGS:
            self._quiet_until.clear()
        self._quiet_until[kind] = now + _QUIET_SECONDS
        return True


def log(warnings: list[str]) -> None:
    for warning in warnings:
        with suppress(Exception):
            _log.warning("turnstream %s", warning)
