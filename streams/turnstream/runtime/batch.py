"""What an agent is handed, and what it hands back for the next commit."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from confluent_kafka import Message

T = TypeVar("T")

BY_KEY = -1
# Enough to spread an encoder's fixed cost, and few enough to be still in the processor's cache.
_ENCODED_AT_ONCE = 800

Outgoing = tuple[str, bytes | None, bytes | None, int, dict[str, Any] | None]
"""A record's topic, value, key, partition (or `BY_KEY`) and headers."""

Output = Callable[[Sequence[T]], Iterable[Outgoing]]
"""Turns items for one topic into records. Many at once encode far faster."""


class Outbox:
    """What the batches since the last commit want sent, and done once it has been."""

    def __init__(self) -> None:
        self.effects: list[Callable[[], object]] = []
        self._waiting: dict[Output[Any], list[Any]] = {}
        self._encoded: list[Outgoing] = []

    def __len__(self) -> int:
        return len(self._encoded) + sum(map(len, self._waiting.values()))

    def add(self, output: Output[T], items: Sequence[T]) -> None:
        waiting = self._waiting.setdefault(output, [])
        waiting += items
        if len(waiting) >= _ENCODED_AT_ONCE:
            self._encoded += output(self._waiting.pop(output))

    def records(self) -> list[Outgoing]:
        while self._waiting:
            output, items = self._waiting.popitem()
            self._encoded += output(items)
        return self._encoded


@dataclass
class Batch:
    """One partition's next records; none when only deadlines are due."""

    topic: str
    partition: int
    records: list[Message]
    table_partitions: int
    """A batch from a partition past these has no table."""
    now: int
    settled_until: int
    """Deadlines up to this time may fire: all that was written before it has been read."""
    _outbox: Outbox

    def send(self, output: Output[T], items: Sequence[T]) -> None:
        """Commits the items with this batch, or not at all. They must not change afterwards."""
        if items:
            self._outbox.add(output, items)

    def after_commit(self, effect: Callable[[], object]) -> None:
        self._outbox.effects.append(effect)
