"""What the table holds for a turn, and its stored form: a MessagePack array that starts with its format."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from turnstream.accounting.sums import Sums
from turnstream.errors import TurnstreamError
from turnstream.model.events import Observation, Outcome
from turnstream.model.summary import Projection

Group = tuple[str | None, str | None, bool | None]
"""A model, a service tier, and whether input includes cache."""


class SealedDigests:
    """A long turn's chunks, merged for look-up. Kept in memory only."""

    def __init__(self, meanings: dict[bytes, bytes]) -> None:
        self.meanings = meanings


class Stored(Struct, array_like=True, gc=False):
    deadline: int | None


class OpenTurn(Stored, tag="open.1"):
    session_id: str
    turn_id: str
    generation: int
    opened_under: Projection
    recent: dict[bytes, bytes]
    """Meaning by identity, for the events since the last chunk was sealed."""
    groups: dict[Group, Sums]
    chunks: int = 0
    sealed: SealedDigests | None = None
    observations: int = 0
    calls_with_usage: int = 0
    transforms: int = 0
    last: Observation | None = None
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


class ClosedTurn(Stored, tag="closed.1"):
    """Enough to tell a repeat from a late event."""

    turn_digest: bytes
    recent_meanings: bytes
    chunks: int


class Chunk(Stored, tag="chunk.1"):
    """Written once, and deleted with its turn's marker."""

    meanings: dict[bytes, bytes]


Value = OpenTurn | ClosedTurn | Chunk


class Turns(Protocol):
    """One partition's table."""

    @property
    def tally(self) -> Counter[str]:
        """Kept with the values. Counts open turns by the projection that they opened under."""

    def prefetch(self, keys: Iterable[bytes]) -> dict[bytes, Value]:
        """Those of the values that exist."""

    def due(self, until: int) -> dict[bytes, Value]:
        """Some of the values whose deadline has passed."""

    def update(self, changes: Mapping[bytes, Value | None]) -> None:
        """None deletes."""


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
        value.groups = {group: sums.capped() for group, sums in value.groups.items()}
        return _encode(value)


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
    digests = len(value.recent) + (len(value.sealed.meanings) if value.sealed else 0)
    return 1600 + 140 * digests + 500 * len(value.groups) + (300 * len(value.labels) if value.labels else 0)


def _unknown_format() -> TurnstreamError:
    return TurnstreamError(
        "the changelog holds a value in a format that this version does not know; "
        "run the newer Turnstream that wrote it, or check TURNSTREAM_CHANGELOG_TOPIC"
    )
