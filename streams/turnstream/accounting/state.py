"""What the table holds for a turn, and its stored form: a MessagePack array that starts with its format."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import reduce
from operator import attrgetter, or_
from typing import Any, Protocol, get_args

import msgspec
from msgspec import Struct

from turnstream.accounting.line_keys import LineKey
from turnstream.accounting.line_matchers import LineMatcher
from turnstream.accounting.open_1 import Open1, carried_lines
from turnstream.accounting.sums import CallSums, StoredSums, restored
from turnstream.errors import TurnstreamError
from turnstream.model.events import Outcome
from turnstream.model.summary import Projection

# The fields of `OpenTurn` that MessagePack takes as they are, in their stored order. New ones go last.
_PLAIN_FIELDS = (
    *("closes_at", "session_id", "turn_id", "generation", "opened_under"),
    *("trace_id", "parent_job_id", "labels", "started_at", "ended_at"),
    *("identities", "meanings", "chunks", "observations", "calls_without_usage", "uncounted"),
    *("transforms", "marked_transforms", "last", "last_sequence", "last_at"),
    *("in_grace", "has_snapshot", "has_conflict", "over_capacity"),
    *("first_provider", "lines_bytes", "carried_table", "shown_by", "was_shown"),
)
_LATEST_LINE = ("latest_matcher", "latest_sums")

ModelAndTier = tuple[str | None, str | None]


class OpenTurn:
    __slots__ = (*_PLAIN_FIELDS, "outcome", "lines", "disputed", "sealed", *_LATEST_LINE)

    def __init__(
        self, closes_at: int, session_id: str, turn_id: str, generation: int, opened_under: Projection
    ) -> None:
        self.closes_at = closes_at
        self.session_id = session_id
        self.turn_id = turn_id
        self.generation = generation
        self.opened_under = opened_under
        self.trace_id: str | None = None
        self.parent_job_id: str | None = None
        self.labels: dict[str, str] | None = None
        self.started_at: int | None = None
        self.ended_at: int | None = None
        self.outcome: Outcome | None = None
        self.in_grace = self.has_snapshot = self.has_conflict = self.over_capacity = False

        # The digests of the events since the last chunk was sealed, end to end and in the same order.
        self.identities = self.meanings = b""
        self.chunks = 0
        # The chunks' digests, in buckets by an identity's first byte. Kept in memory only.
        self.sealed: dict[bytes, bytes] | None = None

        self.observations = self.calls_without_usage = 0
        # Of the observations, those that the outcome is said not to count.
        self.uncounted = 0
        # While these are equal, an identity without a transform's mark is an observation's.
        self.transforms = self.marked_transforms = 0
        # The last observation, as it was packed for its digest.
        self.last: bytes | None = None
        self.last_sequence: int | None = None
        self.last_at: float | None = None

        self.lines: dict[LineKey, CallSums] = {}
        # The last ordinary line to take a call. In memory only.
        self.latest_matcher: LineMatcher | None = None
        self.latest_sums: Any = None
        # What the lines beyond those that always fit take up.
        self.lines_bytes = 0
        # A call of any other provider has a digest of its own for that.
        self.first_provider: str | None = None
        # Where a repeat disagreed about what sets a call's price.
        self.disputed: frozenset[ModelAndTier] | None = None
        # The prices of the lines that were carried over.
        self.carried_table: str | None = None

        # Set while the turn has changes that the topic of open turns lacks.
        self.shown_by: int | None = None
        self.was_shown = False

    @property
    def deadline(self) -> int:
        return self.closes_at if self.shown_by is None else min(self.closes_at, self.shown_by)


class StoredTurn(Struct, array_like=True, gc=False):
    deadline: int | None


class _Open2(StoredTurn, tag="open.2"):
    plain_fields: tuple[Any, ...]
    outcome: Outcome | None
    lines: list[tuple[LineKey, StoredSums]]
    disputed: frozenset[ModelAndTier] | None


class ClosedTurn(StoredTurn, tag="closed.1"):
    """Enough to tell a repeat from a late event, and a late call that is new from one that may not be."""

    turn_digest: bytes
    meanings: bytes
    chunks: int
    short_identities: bytes | None = None
    """None if version 0.1 or 0.2 closed it."""
    lacks_calls: bool = False
    """It was still waiting for observations, and nothing else in it holds their usage."""


class Chunk(StoredTurn, tag="chunk.1"):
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

    @property
    def reminders(self) -> dict[bytes, int]:
        """When to look at a key again, earliest first. Unlike a deadline, it is kept in memory only."""

    def load(self, key: bytes) -> Value | None:
        """The value, whether changed or stored."""

    def due(self, until: int) -> dict[bytes, Value]:
        """Some of the values whose deadline has passed."""


_plain_fields = attrgetter(*_PLAIN_FIELDS)
_encode = msgspec.msgpack.Encoder().encode
_Format = Open1 | _Open2 | ClosedTurn | Chunk
_decode = msgspec.msgpack.Decoder(_Format).decode
_HEADS = [
    msgspec.defstruct("Head", [], bases=(StoredTurn,), tag=one.__struct_config__.tag)
    for one in get_args(_Format)
]
_decode_head: Callable[[bytes], Any] = msgspec.msgpack.Decoder(reduce(or_, _HEADS)).decode


def encode(value: Value) -> bytes:
    if not isinstance(value, OpenTurn):
        return _encode(value)
    turn = value
    lines = [(key, sums.stored()) for key, sums in turn.lines.items()]
    return _encode(_Open2(turn.deadline, _plain_fields(turn), turn.outcome, lines, turn.disputed))


def decode(stored: bytes) -> Value:
    try:
        value = _decode(stored)
    except msgspec.DecodeError:
        raise _unknown_format() from None
    if isinstance(value, _Open2):
        turn = _turn_with(zip(_PLAIN_FIELDS, value.plain_fields, strict=False), value.outcome)
        turn.lines = {key: restored(sums) for key, sums in value.lines}
        turn.disputed = value.disputed
        return turn
    if isinstance(value, Open1):
        shared = [(name, getattr(value, name)) for name in _PLAIN_FIELDS if hasattr(value, name)]
        turn = _turn_with(shared, value.outcome)
        turn.lines = carried_lines(value)
        turn.first_provider = value.by_model[0].provider if value.by_model else None
        return turn
    return value


def _turn_with(fields: Iterable[tuple[str, Any]], outcome: Outcome | None) -> OpenTurn:
    turn = OpenTurn(0, "", "", 0, "off")
    for name, field in fields:
        setattr(turn, name, field)
    turn.outcome = outcome
    return turn


def stored_deadline(stored: bytes) -> Any:
    try:
        return _decode_head(stored).deadline
    except msgspec.DecodeError:
        raise _unknown_format() from None


def cached_bytes(value: Value) -> int:
    """Markers and chunks are seldom read again, so only open turns are worth their memory."""
    if not isinstance(value, OpenTurn):
        return 0
    turn = value
    size = 1200 + 2 * len(turn.meanings) + 650 * len(turn.lines) + 2 * turn.lines_bytes
    if turn.labels:
        size += 300 * len(turn.labels)
    return size + 1024 * turn.chunks + 100 * len(turn.sealed) if turn.sealed else size


def _unknown_format() -> TurnstreamError:
    return TurnstreamError(
        "the changelog holds a value in a format that this version does not know; "
        "run the newer Turnstream that wrote it, or check TURNSTREAM_CHANGELOG_TOPIC"
    )
