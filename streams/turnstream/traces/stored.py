"""What the table holds for a trace, and its stored form: a MessagePack array that starts with its format."""

from typing import Protocol

import msgspec
from msgspec import Struct

from turnstream.errors import TurnstreamError
from turnstream.traces.spans import ReportedTrace


class StoredTrace(Struct, array_like=True, gc=False):
    deadline: int | None


class ClosedTrace(StoredTrace, tag="closed-trace.1"):
    """Keeps the trace from being reported again, and tells a resent span from a late one."""

    span_ids: list[bytes]
    reported: ReportedTrace | None = None
    """Version 0.2 kept none."""


class OpenTrace(StoredTrace, tag="trace.1"):
    """Its spans stay packed until it closes, so that two copies of a span are equal bytes."""

    recent: list[bytes]
    """The spans since the last page was sealed."""
    pages: int = 0
    spans: int = 0
    size_bytes: int = 0
    has_root: bool = False
    is_reportable: bool = False
    over_capacity: bool = False
    expects_calls: bool = False
    """Its root has counted some."""
    earlier: ClosedTrace | None = None
    """Late spans have opened it again."""
    has_labels: bool = False
    is_dormant: bool = False
    """It ended with nothing to report, and holds only the spans that give labels."""


class Page(StoredTrace, tag="page.1"):
    """Older spans. Written once, so that saving a long trace costs no more than saving a short one."""

    spans: list[bytes]


Value = OpenTrace | Page | ClosedTrace


class Traces(Protocol):
    """One partition's table. A trace's key is its id in hex."""

    @property
    def changes(self) -> dict[bytes, Value | None]:
        """What the next commit stores. Put here each value that changes, even in place; None deletes."""

    def load(self, key: bytes) -> Value | None:
        """The value, whether changed or stored."""

    def due(self, until: int) -> dict[bytes, Value]:
        """Some of the values whose deadline has passed."""


def page_key(trace_key: bytes, number: int) -> bytes:
    return b"%s/%d" % (trace_key, number)


encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Value).decode


def decode(stored: bytes) -> Value:
    try:
        return _decode(stored)
    except msgspec.DecodeError:
        raise TurnstreamError(
            "the traces' changelog holds a value in a format that this version does not know; "
            "run the newer Turnstream that wrote it, or check TURNSTREAM_TRACES_CHANGELOG_TOPIC"
        ) from None


def stored_deadline(stored: bytes) -> int | None:
    return decode(stored).deadline


def cached_bytes(value: Value) -> int:
    if not isinstance(value, OpenTrace) or value.earlier or value.is_dormant:
        return 0
    return 400 + sum(map(len, value.recent)) + 50 * len(value.recent)
