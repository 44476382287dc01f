"""A caller's arguments as values that fit an event. A complaint names the argument, never its value."""

import sys
from collections.abc import Callable, Mapping
from hashlib import sha256
from numbers import Integral, Real
from typing import Any, get_args
from uuid import UUID

from msgspec.structs import asdict, astuple

from turnstream.client.diagnostics import ContextSize
from turnstream.model.events import ModelUsage, OutcomeStatus, WindowSource
from turnstream.model.limits import MAX_COUNT, MAX_LABELS
from turnstream.providers.fields import count, name

Complain = Callable[[str], None]

_STATUSES = get_args(OutcomeStatus)
_WINDOW_SOURCES = get_args(WindowSource)


def text(value: object) -> str | None:
    """Numbers and UUIDs are the only other things that cannot hold content."""
    return name(str(value) if type(value) is int or isinstance(value, UUID) else value)


def identifier(argument: str, value: object, complain: Complain) -> Any:
    """An id that does not fit becomes its digest, so that it still names the same thing each time."""
    fitting = optional(argument, value, text, complain)
    if fitting is None and type(value) is str and value:
        return sha256(value.encode(errors="surrogatepass")).hexdigest()
    return fitting


def optional(argument: str, value: object, read: Callable[[Any], Any], complain: Complain) -> Any:
    """None, after a complaint, for what `read` cannot take."""
    if value is None:
        return None
    try:
        found = read(value)
    except Exception:
        found = None
    if found is None:
        complain(f"{argument}: expected {_EXPECTED[read]}")
    return found


def labels(given: object, complain: Complain) -> dict[str, str] | None:
    kept: dict[str, str] = {}
    for raw_key, raw in optional("labels", given, _pairs, complain) or ():
        key = optional("labels", raw_key, text, complain)
        value = raw if type(raw) is str and not raw else optional("labels", raw, text, complain)
        if key is None or value is None:
            continue
        if len(kept) == MAX_LABELS:
            complain(f"labels: expected at most {MAX_LABELS}")
            break
        kept[key] = value
    return kept or None


def _pairs(value: object) -> list[tuple[object, object]] | None:
    return list(value.items()) if isinstance(value, Mapping) else None


def sizes(value: object) -> dict[str, int | None] | None:
    if not isinstance(value, ContextSize):
        return None
    return {field: whole_number(size) for field, size in asdict(value).items()}


def whole_number(value: Any) -> int | None:
    """Also takes NumPy's integers."""
    if type(value) is int:
        return value if 0 <= value <= MAX_COUNT else None
    return count(int(value) if isinstance(value, Integral) and not isinstance(value, int) else value)


def milliseconds(value: Any) -> int | None:
    """A measured time has a fraction."""
    return whole_number(round(value) if type(value) is not int and isinstance(value, Real) else value)


def window_source(value: object) -> str | None:
    return name(value) if name(value) in _WINDOW_SOURCES else None


def status(value: object) -> str | None:
    return name(value) if name(value) in _STATUSES else None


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
    _pairs: "a mapping",
    sizes: "what `measure_context` returns",
    text: "text of 1 to 256 bytes",
    whole_number: "a whole number from 0 to 2^63-1",
    window_source: f"one of {', '.join(_WINDOW_SOURCES)}",
    status: f"one of {', '.join(_STATUSES)}",
    usage: "a ModelUsage of whole numbers from 0 to 2^63-1",
}
