"""A caller's arguments as values that fit an event. A complaint names the argument, never its value."""

import sys
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, TypedDict, get_args
from uuid import UUID

from msgspec.structs import asdict, astuple

from turnstream.client.signals import raise_if_from_handler
from turnstream.client.turns.diagnostics import ContextSize
from turnstream.errors import TurnstreamError
from turnstream.model.events import ModelUsage, OutcomeStatus, WindowSource
from turnstream.model.limits import MAX_BILLED_UNITS, MAX_COUNT, MAX_LABELS, MAX_PRICE_CONTEXT
from turnstream.providers.fields import count, name

Complain = Callable[[str], None]

_STATUSES = get_args(OutcomeStatus)
_WINDOW_SOURCES = get_args(WindowSource)


class CallOptions(TypedDict, total=False):
    """What a caller can say of a call, beyond its reply."""

    id: str | None
    model: str | None
    context_limit_tokens: int | None
    context_window_source: WindowSource | None
    context: ContextSize | None
    auxiliary: bool
    service_tier: str | None
    finish_reason: str | None
    provider: str | None
    price_context: Mapping[str, str] | None
    billed_units: Mapping[str, int | None] | None
    cache_write_1h_input_tokens: int | None
    stated_cost_nano_usd: int | None


def given(options: Mapping[str, Any], complain: Complain) -> dict[str, Any]:
    """The options other than the id, as fields of an observation."""
    found: dict[str, Any] = {}
    for option, value in options.items():
        if option == "context_limit_tokens":
            is_plain = type(value) is int and 0 < value <= MAX_COUNT  # the usual option, without a call
            if window := value if is_plain else optional(option, value, whole_number, complain):
                found[option] = window
                found.setdefault("context_window_source", "configured_model_endpoint")
        elif value is None or option == "id":
            continue
        elif option == "auxiliary":
            if value:
                found[option] = True
        elif (read := _OPTIONS.get(option)) is None:
            complain(f"{option}: no such argument")
        elif (value := optional(option, value, read, complain)) is None:
            if option in _PRICING:
                found["provider"] = None
        elif option == "context":
            found |= value
        elif option == "provider":
            found.setdefault(option, value)
        else:
            found[option] = value
    return found


def table(argument: str, value: object, read: Callable[[Any], Any], expected: str) -> dict[str, Any]:
    """One of the Emitter's own arguments, which raises if it is unfit."""
    if value is None:
        return {}
    if isinstance(value, Mapping) and all(name(key) and read(one) for key, one in value.items()):
        return {key: read(one) for key, one in value.items()}
    raise TurnstreamError(f"{argument}: expected a mapping of {expected}")


def text(value: object) -> str | None:
    """Numbers and UUIDs are the only other things that cannot hold content."""
    return name(str(value) if type(value) is int or isinstance(value, UUID) else value)


def identifier(argument: str, value: object, complain: Complain) -> Any:
    """An id that does not fit becomes its digest, so that it still names the same thing each time."""
    if value is None:
        return None
    fitting = optional(argument, value, text, complain)
    if fitting is None and type(value) is str and value:
        from hashlib import sha256  # slow to import

        return sha256(value.encode(errors="surrogatepass")).hexdigest()
    return fitting


def optional(argument: str, value: object, read: Callable[[Any], Any], complain: Complain) -> Any:
    """None, after a complaint, for what `read` cannot take."""
    if value is None:
        return None
    try:
        found = read(value)
    except Exception as error:
        raise_if_from_handler(error)
        found = None
    if found is None:
        complain(f"{argument}: expected {_EXPECTED[read]}")
    return found


def labels(own: object, inherited: Mapping[str, str] | None, complain: Complain) -> dict[str, str] | None:
    kept = dict(inherited or ())
    for raw_key, raw in optional("labels", own, _pairs, complain) or ():
        key = optional("labels", raw_key, text, complain)
        value = raw if type(raw) is str and not raw else optional("labels", raw, text, complain)
        if key is None or value is None:
            continue
        if len(kept) == MAX_LABELS and key not in kept:
            complain(f"labels: expected at most {MAX_LABELS}")
            continue
        kept[key] = value
    return kept or None


def _pairs(value: object) -> list[tuple[object, object]] | None:
    return list(value.items()) if isinstance(value, Mapping) else None


def sizes(value: object) -> dict[str, int | None] | None:
    if not isinstance(value, ContextSize):
        return None
    return {field: whole_number(size) for field, size in asdict(value).items() if size is not None}


def price_context(value: Any) -> dict[str, str] | None:
    pairs = {name(key) or "": name(one) or "" for key, one in value.items()}
    return pairs if len(pairs) <= MAX_PRICE_CONTEXT and all(pairs) and all(pairs.values()) else None


def billed_units(value: Any) -> dict[str, int | None] | None:
    units = {name(key) or "": whole_number(one) for key, one in value.items()}
    are_counts = list(units.values()).count(None) == sum(one is None for one in value.values())
    return units if len(units) <= MAX_BILLED_UNITS and all(units) and are_counts else None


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
    convention, *stated = astuple(value)
    counts = [None if one is None else whole_number(one) for one in stated]
    valid = counts.count(None) == stated.count(None) and (convention is None or type(convention) is bool)
    return ModelUsage(convention, *counts) if valid else None


def current_trace_id() -> str | None:
    """OpenTelemetry's, if the host uses it. Of a span, only its context is read."""
    trace = sys.modules.get("opentelemetry.trace")
    try:
        trace_id = trace and trace.get_current_span().get_span_context().trace_id
        return name(f"{trace_id:032x}") if trace_id else None
    except Exception as error:  # another thread may still be importing it
        raise_if_from_handler(error)
        return None


_OPTIONS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("model", "service_tier", "finish_reason", "provider"), text),
    **dict.fromkeys(("cache_write_1h_input_tokens", "stated_cost_nano_usd"), whole_number),
    "context_window_source": window_source,
    "context": sizes,
    "price_context": price_context,
    "billed_units": billed_units,
}
# Without one of these a call would get the wrong price, so it gets no provider either.
_PRICING = ("price_context", "billed_units", "cache_write_1h_input_tokens", "stated_cost_nano_usd")
_EXPECTED: dict[Callable[[Any], Any], str] = {
    _pairs: "a mapping",
    price_context: f"a mapping of at most {MAX_PRICE_CONTEXT} names to text",
    billed_units: f"a mapping of at most {MAX_BILLED_UNITS} names to whole numbers",
    sizes: "what `measure_context` returns",
    text: "text of 1 to 256 bytes",
    whole_number: "a whole number from 0 to 2^63-1",
    window_source: f"one of {', '.join(_WINDOW_SOURCES)}",
    status: f"one of {', '.join(_STATUSES)}",
    usage: "a ModelUsage of whole numbers from 0 to 2^63-1",
}
