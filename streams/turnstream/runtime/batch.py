"""What an agent is handed, and what it hands back for the next commit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from confluent_kafka import Message

T = TypeVar("T")

BY_KEY = -1

Outgoing = tuple[str, bytes | None, bytes | None, int, dict[str, Any] | None]
"""A record's topic, value, key, partition (or `BY_KEY`) and headers."""

Output = Callable[[Sequence[T]], Iterable[Outgoing]]
"""Turns all of a transaction's items for one topic into records. Many at once encode far faster."""


class Outbox:
    """What the batches since the last commit want sent, and done once it has been."""

    def __init__(self) -> None:
        self.items: dict[Output[Any], list[Any]] = {}
        self.effects: list[Callable[[], object]] = []

    def __len__(self) -> int:
        return sum(map(len, self.items.values()))

    def records(self) -> Iterator[Outgoing]:
        for output, items in self.items.items():
            yield from output(items)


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
            self._outbox.items.setdefault(output, []).extend(items)

    def after_commit(self, effect: Callable[[], object]) -> None:
        self._outbox.effects.append(effect)
