"""What an agent is handed, and what it hands back for the next commit."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from confluent_kafka import Message

from turnstream.kafka.gate import BY_KEY as BY_KEY
from turnstream.kafka.gate import Outgoing as Outgoing

T = TypeVar("T")

# Enough to spread an encoder's fixed cost, and few enough to be still in the processor's cache.
_ENCODED_AT_ONCE = 2000
_RECORD_OVERHEAD_BYTES = 400

Output = Callable[[Sequence[T]], Iterable[Outgoing]]
"""Turns items for one topic into records. Many at once encode far faster."""


class Outbox:
    """What the batches since the last commit want sent, and done once it has been."""

    def __init__(self) -> None:
        self.effects: list[Callable[[], object]] = []
        self.size_bytes = 0
        """About what the encoded records cost in memory."""
        self._waiting: dict[Output[Any], list[Any]] = {}
        self._encoded: deque[list[Outgoing]] = deque()

    def add(self, output: Output[T], items: Sequence[T]) -> None:
        waiting = self._waiting.setdefault(output, [])
        waiting += items
        if len(waiting) >= _ENCODED_AT_ONCE:
            self._encode(output)

    def encode_the_rest(self) -> None:
        for output in list(self._waiting):
            self._encode(output)

    def take_records(self) -> Iterator[Outgoing]:
        """Lets go of them on the way, since the producer makes its own copies."""
        self.encode_the_rest()
        while self._encoded:
            yield from self._encoded.popleft()

    def _encode(self, output: Output[Any]) -> None:
        records = list(output(self._waiting.pop(output)))
        self._encoded.append(records)
        self.size_bytes += sum([len(record[1] or b"") + _RECORD_OVERHEAD_BYTES for record in records])


@dataclass
class Batch:
    """One partition's next records; none when only deadlines or reminders are due, or a loss is told."""

    topic: str
    partition: int
    records: list[Message]
    table_partitions: int
    """A batch from a partition past these has no table."""
    now: int
    settled_until: int
    """Deadlines up to this time may fire: all that was written before it has been read."""
    _outbox: Outbox
    most_reminders: int = 0
    """How many of the table's reminders may be served. Few in a backlog, which they must not prolong."""
    lost_from: int | None = None
    """The first offset of records that were deleted unread, if this batch's commit passes over them."""

    def send(self, output: Output[T], items: Sequence[T]) -> None:
        """Commits the items with this batch, or not at all. They must not change afterwards."""
        if items:
            self._outbox.add(output, items)

    def after_commit(self, effect: Callable[[], object]) -> None:
        self._outbox.effects.append(effect)
