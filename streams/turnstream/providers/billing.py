"""What a reply shows that changes its price, under the price table's names.

A name that the table lacks, such as `unread_units`, leaves the cost unknown.
"""

from collections.abc import Mapping

from turnstream.providers.calls import Call
from turnstream.providers.fields import count, name

MODALITIES = ("audio", "image", "video")
# What providers say where nothing differs from the list price.
STANDARD = (None, "standard", "not_available", "global", "default")


def add_units(call: Call, unit: str, stated: object) -> None:
    if not stated or (amount := count(stated)) == 0:
        return
    if amount is None:
        unit, amount = "unread_units", 1
    units = call.billed_units or {}
    call.billed_units = units | {unit: count(units.get(unit, 0) + amount) or amount}


def add_cached_parts(call: Call, cached: Mapping[str, object]) -> None:
    """How much of each modality was read from the cache. Beside cache reads, a 0 says more than nothing."""
    if cached and (units := call.billed_units):
        for modality in MODALITIES:
            if f"input_{modality}_tokens" in units and (tokens := count(cached.get(modality), 0)) is not None:
                units[f"cache_{modality}_read_tokens"] = tokens


def add_context(call: Call, key: str, stated: object) -> None:
    if stated and (value := name(stated) or "unread") not in STANDARD:
        call.price_context = (call.price_context or {}) | {key: value}


def set_hourly_writes(call: Call, stated: object) -> None:
    """The part of the cache writes that is kept for an hour, once `call` has its usage."""
    hourly = count(stated)
    if stated and (hourly is None or not call.usage or hourly > (call.usage.cache_write_input_tokens or 0)):
        add_units(call, "unread_units", 1)
    else:
        call.cache_write_1h_input_tokens = hourly
