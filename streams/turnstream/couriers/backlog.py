"""One topic's records that wait to be sent, oldest first. A long backlog is kept compressed."""

import zlib
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import msgspec


class DeliveryListener(Protocol):
    def answer(self, failure: str | None) -> None:
        """Called once for each of its records: with None if Kafka has it, else with why not."""


Record = tuple[int, bytes | None, bytes, int, bool, DeliveryListener | None]
"""A rising number, the key, the value, the timestamp in ms, whether it ends a turn, and who waits for it."""

OVERHEAD_BYTES = 300  # what Python's objects add to a record's value

_BLOCK_RECORDS = 500
_decode = msgspec.msgpack.Decoder(list[tuple[int, bytes | None, bytes, int, bool]]).decode


class Block(NamedTuple):
    data: bytes
    first_number: int
    first_timestamp: int
    records: int
    turns: int
    listeners: dict[int, DeliveryListener]


def size(record: Record) -> int:
    return len(record[2]) + OVERHEAD_BYTES


class Backlog:
    """Any thread may append to `incoming`. Everything else is for one thread at a time."""

    def __init__(self, on_shrink: Callable[[int], None]) -> None:
        """`on_shrink` is told the bytes that compressing saves, and their negative on unpacking."""
        self._on_shrink = on_shrink
        self._front = deque[Record]()
        self._blocks = deque[Block]()
        self.incoming = deque[Record]()

    def __bool__(self) -> bool:
        return bool(self._front or self._blocks or self.incoming)

    def oldest(self) -> tuple[int, int] | None:
        """The first record's number and timestamp."""
        if self._blocks and not self._front:
            return self._blocks[0].first_number, self._blocks[0].first_timestamp
        records = self._front or self.incoming
        return (records[0][0], records[0][3]) if records else None

    def take(self) -> Record:
        if self._blocks and not self._front:
            block = self._blocks.popleft()
            rows = _decode(zlib.decompress(block.data))
            self._front.extend((*row, block.listeners.get(row[0])) for row in rows)
            self._on_shrink(len(block.data) - sum(map(size, self._front)))
        return (self._front or self.incoming).popleft()

    def put_back(self, records: list[Record]) -> None:
        self._front.extendleft(reversed(records))

    def compress(self) -> None:
        """The records of a turn repeat most of each other, so they shrink many times over."""
        for _ in range(len(self.incoming) // _BLOCK_RECORDS):
            records = [self.incoming.popleft() for _ in range(_BLOCK_RECORDS)]
            data = zlib.compress(msgspec.msgpack.encode([record[:5] for record in records]), 1)
            listeners = {record[0]: record[5] for record in records if record[5]}
            turns = sum(record[4] for record in records)
            self._blocks.append(Block(data, records[0][0], records[0][3], len(records), turns, listeners))
            self._on_shrink(sum(map(size, records)) - len(data))

    def clear(self) -> Iterator[Record | Block]:
        """Gives everything up without unpacking it."""
        for queue in (self._front, self._blocks, self.incoming):
            while queue:
                yield queue.popleft()


class Lane:
    """One topic's unsettled records. Each topic has its own, so that a missing one holds up no other."""

    def __init__(self, topic: str, backlog: Backlog) -> None:
        self.topic = topic
        self.backlog = backlog
        self.sent = OrderedDict[int, Record]()
        self.sent_bytes = 0
        self.retry_at = 0.0
        self.trouble: str | None = None

    def oldest(self) -> tuple[int, int] | None:
        for record in self.sent.values():
            return record[0], record[3]
        return self.backlog.oldest()

    def send_next(self) -> Record:
        record = self.backlog.take()
        self.sent[record[0]] = record
        self.sent_bytes += size(record)
        return record

    def take_back(self) -> None:
        """What was sent and not answered waits again, at the front."""
        self.backlog.put_back([self.take_sent(number) for number in list(self.sent)])

    def take_sent(self, number: int) -> Record:
        record = self.sent.pop(number)
        self.sent_bytes -= size(record)
        return record
