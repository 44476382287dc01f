"""A workload as Kafka records, with the totals that it must come to. Each is generated once and cached."""

import hashlib
import itertools
import random
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import pyarrow as pa
from confluent_kafka import murmur2

from bench import workload
from turnstream.local.cache import installed
from turnstream.model.events import ModelUsage

COUNTS = ModelUsage.__struct_fields__[1:]
_COLUMNS = pa.schema({"value": pa.binary(), "key": pa.binary(), "partition": pa.int32()})
_BATCH_RECORDS = 10_000
_START = datetime(2026, 1, 1, tzinfo=UTC)


class Closing(NamedTuple):
    """Where a turn's outcome lies, and its call count followed by each of `COUNTS` and its cost."""

    partition: int
    offset: int
    totals: tuple[int | None, ...]


class Expected(msgspec.Struct):
    records: int
    bad_records: int
    turns: dict[str, Closing]


@dataclass(frozen=True)
class Load:
    events: int
    seed: int
    partitions: int = 8
    open_turns: int = workload.OPEN_TURNS
    calls: int | None = None
    keys: Literal["murmur2", "crc32", "missing"] = "murmur2"
    models: Literal["priced", "no-provider", "made-up"] = "priced"
    bad_share: float = 0.0
    with_context: bool = False
    left_open: bool = False
    """Each event opens a turn that never ends."""

    @cached_property
    def name(self):
        sources = Path(workload.__file__).read_text() + Path(__file__).read_text()
        return "load-" + hashlib.sha256(f"{self!r}{sources}".encode()).hexdigest()[:12]

    @cached_property
    def expected(self):
        return msgspec.msgpack.decode((self._folder() / "expected").read_bytes(), type=Expected)

    def batches(self):
        """Each holds the value, key and partition of some records."""
        with pa.ipc.open_stream(self._folder() / "records") as stream:
            for batch in stream:
                yield zip(*(column.to_pylist() for column in batch.columns), strict=True)

    def _folder(self):
        return installed(f"bench/loads/{self.name}", f"a load of {self.events:,} events", self._generate)

    def _generate(self, folder):
        expected = Expected(0, 0, {})
        records = self._records(expected)
        options = pa.ipc.IpcWriteOptions(compression="zstd")
        with pa.ipc.new_stream(folder / "records", _COLUMNS, options=options) as stream:
            while some := list(itertools.islice(records, _BATCH_RECORDS)):
                stream.write_batch(pa.record_batch(list(zip(*some, strict=True)), schema=_COLUMNS))
                expected.records += len(some)
        (folder / "expected").write_bytes(msgspec.msgpack.encode(expected))

    def _events(self):
        if self.left_open:
            rng = random.Random(self.seed)
            return (workload.turn(rng, calls=1)[0] for _ in range(self.events))
        events = workload.events(self.events, self.seed, self.open_turns, self.calls, self.models)
        return map(_with_context, events, itertools.count()) if self.with_context else events

    def _records(self, expected):
        """Adds up `expected` on the way, with none of the product's accounting."""
        rng, encode = random.Random(self.seed), msgspec.json.Encoder().encode
        offsets, open_calls = Counter(), defaultdict(dict)
        for event in self._events():
            job = event["runtime_job_id"]
            key, partition = self._placed(job.encode(), rng)
            while self.bad_share and rng.random() < self.bad_share:
                yield _spoiled(event, rng), key, partition
                expected.bad_records += 1
                offsets[partition] += 1
            if "outcome" in event:
                calls = open_calls.pop(job).values()
                costs = list(map(workload.cost, calls))
                counts = (sum([call["usage"][name] for call in calls]) for name in COUNTS)
                totals = len(calls), *counts, None if None in costs else sum(costs)
                expected.turns[job] = Closing(partition, offsets[partition], totals)
            elif not self.left_open:
                open_calls[job][event["observation"]["id"]] = event["observation"]
            yield encode(event), key, partition
            offsets[partition] += 1

    def _placed(self, key, rng):
        if self.keys == "missing":
            return None, rng.randrange(self.partitions)
        if self.keys == "crc32":
            return key, zlib.crc32(key) % self.partitions
        return key, murmur2(key, self.partitions)


def _with_context(event, number):
    """What an Emitter adds to every event."""
    job = event["runtime_job_id"]
    return event | {
        "occurred_at": _START + timedelta(microseconds=487 * number),
        "trace_id": job[-16:] * 2,
        "labels": {"customer": f"customer-{job[-2:]}", "feature": f"feature-{job[-3]}"},
    }


def _spoiled(event, rng):
    """Cut short, of the wrong type, or without a required field."""
    flaw = rng.randrange(3)
    if flaw == 0:
        return msgspec.json.encode(event)[:-20]
    if flaw == 1:
        return msgspec.json.encode(event | {"generation": "first"})
    return msgspec.json.encode({name: value for name, value in event.items() if name != "session_id"})
