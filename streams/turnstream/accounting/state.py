"""What the table holds for a turn, and its stored form: a MessagePack array that starts with its format."""

from collections import Counter
from typing import Any, Protocol

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from turnstream.errors import TurnstreamError
from turnstream.model.events import Outcome
from turnstream.model.limits import MAX_COUNT
from turnstream.model.summary import Projection


class Sums(Struct, array_like=True, gc=False):
    """The calls of one model, provider, tier and convention. A sum is None until a call supplies it."""

    model: str | None
    service_tier: str | None
    input_includes_cache: bool | None
    calls: int = 0
    gaps: int = 0
    """A bit for each of the five counts, in order, set once a call has lacked it."""
    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    cache_write_1h: int | None = None
    cost: int | None = None
    """In nano-dollars: each call's cost, or its lower bound."""
    provider: str | None = None
    priced_as: str | None = None


SUMS = slice(5, 12)
"""The fields of `Sums` from `input` to `cost`."""


class SealedDigests:
    """A long turn's chunks, in buckets by an identity's first byte. Kept in memory only."""

    def __init__(self, meanings: dict[bytes, bytes]) -> None:
        self.meanings = meanings


class Stored(Struct, array_like=True, gc=False):
    deadline: int | None


class OpenTurn(Stored, tag="open.1"):
    """Made of few objects: each one is a miss in the processor's cache, and work to store and to load."""

    session_id: str
    turn_id: str
    generation: int
    opened_under: Projection
    by_model: list[Sums]
    identities: bytes = b""
    meanings: bytes = b""
    """The digests of the events since the last chunk was sealed, end to end and in the same order."""
    chunks: int = 0
    sealed: SealedDigests | None = None
    observations: int = 0
    calls_without_usage: int = 0
    transforms: int = 0
    last: bytes | None = None
    """The last observation, as it was packed for its digest."""
    last_sequence: int | None = None
    last_at: int | float | None = None
    outcome: Outcome | None = None
    started_at: int | None = None
    ended_at: int | None = None
    trace_id: str | None = None
    parent_job_id: str | None = None
    labels: dict[str, str] | None = None
    in_grace: bool = False
    has_snapshot: bool = False
    has_conflict: bool = False
    over_capacity: bool = False
    priced_calls: int = 0
    """A worker that does not know the fields from here on drops them, and then this falls short."""
    cost_gaps: int = 0
    """A bit for each reason why a call had no cost."""
    price_table: str | None = None
    marked_transforms: int = 0
    """While this equals `transforms`, an identity without a transform's mark is an observation's."""


class ClosedTurn(Stored, tag="closed.1"):
    """Enough to tell a repeat from a late event."""

    turn_digest: bytes
    meanings: bytes
    chunks: int


class Chunk(Stored, tag="chunk.1"):
    """Written once, and deleted with its turn's marker."""

    identities: bytes
    meanings: bytes


Value = OpenTurn | ClosedTurn | Chunk


class Turns(Protocol):
    """One partition's table."""

    @property
    def tally(self) -> Counter[str]:
        """Kept with the values. Counts open turns by the projection that they opened under."""

    @property
    def changes(self) -> dict[bytes, Value | None]:
        """What the next commit stores. Put here each value that changes, even in place; None deletes."""

    def load(self, key: bytes) -> Value | None:
        """The value, whether changed or stored."""

    def due(self, until: int) -> dict[bytes, Value]:
        """Some of the values whose deadline has passed."""


def _leave_out(_: SealedDigests) -> None:
    return None


_encode = msgspec.msgpack.Encoder(enc_hook=_leave_out).encode
_decode = msgspec.msgpack.Decoder(Value).decode
_HEADS = [
    msgspec.defstruct("Head", [], bases=(Stored,), tag=kind.__struct_config__.tag) for kind in Value.__args__
]
_decode_head = msgspec.msgpack.Decoder(_HEADS[0] | _HEADS[1] | _HEADS[2]).decode


def encode(value: Value) -> bytes:
    try:
        return _encode(value)
    except OverflowError:
        assert isinstance(value, OpenTurn)
        value.by_model = list(map(_capped, value.by_model))
        return _encode(value)


def _capped(sums: Sums) -> Sums:
    """With every sum small enough to store. One that has overflowed stays overflowed."""
    fields = list(astuple(sums))
    fields[SUMS] = [one and min(one, MAX_COUNT + 1) for one in fields[SUMS]]
    return Sums(*fields)


def decode(stored: bytes) -> Value:
    try:
        return _decode(stored)
    except msgspec.DecodeError:
        raise _unknown_format() from None


def stored_deadline(stored: bytes) -> Any:
    try:
        return _decode_head(stored).deadline
    except msgspec.DecodeError:
        raise _unknown_format() from None


def cached_bytes(value: Value) -> int:
    """Markers and chunks are seldom read again, so only open turns are worth their memory."""
    if not isinstance(value, OpenTurn):
        return 0
    size = 1100 + 2 * len(value.meanings) + 550 * len(value.by_model)
    if value.labels:
        size += 300 * len(value.labels)
    return size + 1024 * value.chunks + 100 * len(value.sealed.meanings) if value.sealed else size


def _unknown_format() -> TurnstreamError:
    return TurnstreamError(
        "the changelog holds a value in a format that this version does not know; "
        "run the newer Turnstream that wrote it, or check TURNSTREAM_CHANGELOG_TOPIC"
    )
