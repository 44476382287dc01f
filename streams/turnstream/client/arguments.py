"""A caller's arguments as values that fit an event. A complaint names the argument, never its value."""

import sys
from collections.abc import Callable, Mapping
from hashlib import sha256
from numbers import Integral, Real
from typing import Any, get_args
from uuid import UUID

from msgspec.structs import astuple

from turnstream.model.events import ModelUsage, WindowSource
from turnstream.model.limits import MAX_LABELS
from turnstream.providers.fields import count, name

Complain = Callable[[str], None]

_WINDOW_SOURCES = get_args(WindowSource)


def text(value: object) -> str | None:
    """Numbers and UUIDs are the only other things that cannot hold content."""
    if type(value) is str or not (isinstance(value, UUID) or type(value) is int):
        return name(value)
    return str(value) if isinstance(value, UUID) or value.bit_length() <= 128 else None


def identifier(argument: str, value: object, complain: Complain) -> str | None:
    """An id that does not fit becomes its digest, so that it still names the same thing each time."""
    if value is None:
        return None
    if fitting := text(value):
        return fitting
    complain(f"{argument}: expected text of 1 to 256 bytes")
    if isinstance(value, str) and value:
        return sha256(value.encode(errors="surrogatepass")).hexdigest()
    return None


def optional(argument: str, value: object, read: Callable[[Any], Any], complain: Complain) -> Any:
    """None, after a complaint, for what `read` cannot take."""
    if value is None:
        return None
    if (found := read(value)) is None:
        complain(f"{argument}: expected {_EXPECTED[read]}")
    return found


def labels(given: object, complain: Complain) -> dict[str, str] | None:
    if given is None:
        return None
    if not isinstance(given, Mapping):
        complain("labels: expected a mapping")
        return None
    kept: dict[str, str] = {}
    for raw_key, raw in given.items():
        if raw is None:
            continue
        key, value = text(raw_key), "" if isinstance(raw, str) and not raw else text(raw)
        if key is None or value is None:
            complain("labels: expected names and values that are text of at most 256 bytes")
        elif len(kept) < MAX_LABELS:
            kept[key] = value
        else:
            complain(f"labels: expected at most {MAX_LABELS}")
            break
    return kept or None


def whole_number(value: Any) -> int | None:
    """Also takes NumPy's integers."""
    return count(value if isinstance(value, int) or not isinstance(value, Integral) else int(value))


def milliseconds(value: Any) -> int | None:
    """A measured time has a fraction."""
    return whole_number(round(value) if type(value) is not int and isinstance(value, Real) else value)


def window_source(value: object) -> str | None:
    return name(value) if name(value) in _WINDOW_SOURCES else None


def usage(value: object) -> ModelUsage | None:
    """Nothing checks a `ModelUsage` when it is built."""
    if not isinstance(value, ModelUsage):
        return None
    convention, *given = astuple(value)
    counts = [None if one is None else whole_number(one) for one in given]
    valid = counts.count(None) == given.count(None) and (convention is None or type(convention) is bool)
    return ModelUsage(convention, *counts) if valid else None


def current_trace_id() -> str | None:
    """OpenTelemetry's, if the host uses it. Of a span, only its context is read."""
    trace = sys.modules.get("opentelemetry.trace")
    try:
        trace_id = trace and trace.get_current_span().get_span_context().trace_id
        return name(f"{trace_id:032x}") if trace_id else None
    except Exception:  # another thread may still be importing it
        return None


_EXPECTED: dict[Callable[[Any], Any], str] = {
    text: "text of 1 to 256 bytes",
    whole_number: "a whole number from 0 to 2^63-1",
    window_source: f"one of {', '.join(_WINDOW_SOURCES)}",
    usage: "a ModelUsage of whole numbers from 0 to 2^63-1",
}
