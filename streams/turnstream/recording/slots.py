"""A call's place in its turn, and the observations that fill it."""

from collections.abc import Mapping
from typing import Any, Self

from msgspec import Struct

from turnstream.model.events import Observation
from turnstream.model.limits import MAX_BILLED_UNITS, MAX_PRICE_CONTEXT
from turnstream.providers.billing import merged_context
from turnstream.providers.calls import Call, CallReader
from turnstream.providers.http.endpoints import Endpoint
from turnstream.providers.http.requests import ModelRequest

Given = dict[str, Any]
"""Fields of an observation, by name, that do not come from the reply."""

_MOST_PAIRS = {"price_context": MAX_PRICE_CONTEXT, "billed_units": MAX_BILLED_UNITS}


class Request(Struct):
    """What a request says of its call. The reply wins over it."""

    host: str
    model: str | None = None
    provider: str | None = None
    model_messages: int | None = None
    model_messages_bytes: int | None = None
    price_context: dict[str, str] | None = None

    @classmethod
    def of(cls, endpoint: Endpoint, sent: ModelRequest) -> Self:
        """It shares the `price_context`, which the reply may yet correct."""
        return cls(
            endpoint.host,
            sent.model,
            endpoint.provider,
            sent.messages,
            sent.messages_bytes,
            sent.price_context,
        )


class Slot(Struct, eq=False):
    """One call from the moment it is counted. `given` and `id` are the caller's, and win over the reply."""

    given: Given
    id: str | None = None
    # Whoever feeds it needs no lock. If the turn ends first, the call is taken as it stands.
    reader: CallReader | None = None
    requested: Request | None = None
    sequence: int = 0
    lost: bool = False


def made_up_id(sequence: int) -> str:
    """For a call whose provider gave no id, or gave one that another call has."""
    return f"call#{sequence}"


def own_observation(slot: Slot, call: Call, id: str, windows: Mapping[str, int]) -> Observation:
    own = _of_reply(call, id, slot.sequence)
    if requested := slot.requested:
        own.model, own.provider = own.model or requested.model, own.provider or requested.provider
        own.model_messages = requested.model_messages
        own.model_messages_bytes = requested.model_messages_bytes
        if requested.price_context:
            own.price_context = merged_context(requested.price_context, own.price_context)
    for field, value in slot.given.items():
        setattr(own, field, (getattr(own, field) or {}) | value if field in _MOST_PAIRS else value)
    if call.stated_by and own.stated_cost_nano_usd is None:
        own.stated_cost_nano_usd = call.stated_cost(own.provider)
    if own.price_context or own.billed_units:
        for field, most in _MOST_PAIRS.items():
            if len(getattr(own, field) or ()) > most:
                setattr(own, field, None)
                own.provider = None  # or the call would be priced without them
    if windows and own.context_limit_tokens is None:
        # The reply's name comes first, since a router or a fallback may have chosen another model.
        names = (own.model, call.model, requested.model if requested else None)
        if window := next((windows[name] for name in names if name and name in windows), None):
            own.context_limit_tokens = window
            own.context_window_source = own.context_window_source or "configured_model_endpoint"
    return own


def pass_observation(side: Call, id: str, own: Observation) -> Observation:
    """For a side call that the provider made within the call `own`, such as a compaction."""
    found = _of_reply(side, id, own.sequence)
    found.auxiliary, found.model, found.service_tier = True, side.model or own.model, own.service_tier
    shared = {key: value for key, value in (own.price_context or {}).items() if key != "refusal"}
    found.provider, found.price_context = own.provider, merged_context(shared, side.price_context)
    if own.stated_cost_nano_usd is not None:  # it covers the whole reply
        found.stated_cost_nano_usd = 0
    return found


def _of_reply(call: Call, id: str, sequence: int | None) -> Observation:
    found = Observation(  # by position, which is quicker on the Emitter's hot path
        id,
        "per_call",
        sequence,
        call.model,
        call.service_tier,
        call.finish_reason,
        call.usage,
        call.failure_cause,
        call.cache_write_1h_input_tokens,
        None,
        call.multi_pass,
    )
    found.usage_at_least = call.usage_at_least
    found.provider = call.provider
    found.price_context = call.price_context
    found.billed_units = call.billed_units  # type: ignore[assignment]
    return found
