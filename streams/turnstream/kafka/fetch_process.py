"""Large fetches, in a child process whose memory the kernel caps.

librdkafka unpacks all of a fetch at once, so a large one of highly compressed input could take gigabytes.
Here that ends only the child, as does any other trouble.
"""

import resource
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from operator import call
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from confluent_kafka import Message

from turnstream.kafka.fetcher import Fetcher
from turnstream.settings import KafkaSettings

_CAP_BYTES = 256 << 20  # beyond what it has when it starts
_RUN_RECORDS = 250  # about what a socket's buffer holds
_WAIT_SECONDS = 0.01

_Fields = tuple[
    str, int, int, bytes | None, bytes | None, list[tuple[str, bytes | None]] | None, None, tuple[int, int]
]


class Run(NamedTuple):
    """What a partition's position has moved past."""

    partition: int
    grant: int
    """Tells it from what was read before the partition was paused."""
    records: list[_Fields]
    position: int
    end: int


_message: Callable[..., Message] = Message
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Run).decode


class FetchProcess:
    """Its methods raise `OSError` or `EOFError` once the child has ended. The child ends with its parent."""

    def __init__(self, settings: KafkaSettings, group: str, topic: str, fetch_bytes: int) -> None:
        ours, theirs = socket.socketpair()
        self._link = Connection(ours.detach())
        self._grants: dict[int, int] = {}
        self._last_grant = 0
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__], stdin=theirs.fileno(), stderr=subprocess.DEVNULL
            )
        self._link.send((settings, group, topic, fetch_bytes))

    def assign(self, starts: dict[int, int]) -> None:
        self._last_grant += 1
        self._grants |= dict.fromkeys(starts, self._last_grant)
        self._link.send((self._last_grant, starts))

    def unassign(self, partition: int) -> None:
        del self._grants[partition]
        self._link.send((None, [partition]))

    def next_run(self, wait_seconds: float) -> tuple[Run, list[Message]] | None:
        while self._link.poll(wait_seconds):
            run = _decode(self._link.recv_bytes())
            if self._grants.get(run.partition) == run.grant:
                return run, [_message(*fields) for fields in run.records]
        return None

    def close(self) -> None:
        self._child.kill()
        self._child.wait()
        self._link.close()


def _fetch_for_parent(link: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    settings, group, topic, fetch_bytes = link.recv()
    fetcher = Fetcher(settings, group, topic, fetch_bytes=fetch_bytes)
    fetcher.add({})  # connects, so that its first threads' stacks count as already taken
    taken = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (taken + _CAP_BYTES,) * 2)
    grants: dict[int, int] = {}
    while True:
        while link.poll():
            grant, partitions = link.recv()
            if grant is None:
                fetcher.remove(*partitions)
            else:
                fetcher.add(partitions)
                grants |= dict.fromkeys(partitions, grant)
        before = dict(fetcher.positions)
        fetched = fetcher.fetch(_RUN_RECORDS, _WAIT_SECONDS)
        for partition, position in fetcher.positions.items() - before.items():
            records = [_fields(topic, partition, record) for record in fetched.get(partition, ())]
            end = position + fetcher.backlog(partition)
            link.send_bytes(_encode(Run(partition, grants[partition], records, position, end)))


def _fields(topic: str, partition: int, record: Message) -> Any:
    """In the order of `Message`'s arguments."""
    offset, key, value = record.offset(), record.key(), record.value()
    headers = call(Message.headers, record)  # as in `forwarded_from`
    return topic, partition, offset, key, value, headers, None, record.timestamp()


if __name__ == "__main__":
    _fetch_for_parent(Connection(0))
