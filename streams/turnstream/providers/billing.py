"""What a reply shows that changes its price, under the price table's names.

A name that the table lacks, such as `unread_units`, leaves the cost unknown.
"""

import re
from collections.abc import Mapping
from decimal import Decimal

from turnstream.model.money import NANO_PER_USD
from turnstream.providers.calls import Call
from turnstream.providers.fields import Fields, count, fields, name

MODALITIES = ("audio", "image", "video")
# What providers say where nothing differs from the list price.
STANDARD = (None, "standard", "not_available", "global", "default")
UNKNOWN = "unknown"
"""In a `price_context`: it may change the price, and nothing shows it."""
_TICKS_PER_USD = 10**10
_AMOUNT = re.compile(r"\d{1,12}(\.\d{1,40})?([eE][-+]?\d{1,2})?", re.ASCII)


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


def merged_context(asked: dict[str, str] | None, shown: dict[str, str] | None) -> dict[str, str] | None:
    """What a reply shows wins over what was asked for, unless the reply does not know."""
    if not (asked and shown):
        return dict(asked) if asked else shown
    return asked | {key: value for key, value in shown.items() if value != UNKNOWN or key not in asked}


def read_stated_cost(call: Call, usage: Fields) -> None:
    """From the usage object of xAI, Perplexity or OpenRouter."""
    cost = usage.get("cost")
    parts: list[object]
    if (ticks := count(usage.get("cost_in_usd_ticks"))) is not None:
        call.stated_by, parts = "x-ai", [Decimal(ticks) / _TICKS_PER_USD]
    elif cost is None:
        return
    elif itemized := fields(cost):
        call.stated_by = "perplexity"
        parts = [itemized.get("total_cost") if itemized.get("currency") in (None, "USD") else None]
    else:
        call.stated_by, parts = "openrouter", [cost]
        call.may_be_estimate = usage.get("is_byok") is None and not usage.get("cost_details")
        if usage.get("is_byok"):  # `cost` is then only OpenRouter's fee, and the key's owner pays the rest
            parts.append(fields(usage.get("cost_details")).get("upstream_inference_cost"))
    call.stated_nano_usd = _nano_usd(parts)


def _nano_usd(dollars: list[object]) -> int | None:
    """A file's reader gives a number with a fraction as text."""
    texts = [str(one) for one in dollars if isinstance(one, int | float | Decimal | str)]
    if len(texts) < len(dollars) or not all(map(_AMOUNT.fullmatch, texts)):
        return None
    return count(round(sum(map(Decimal, texts)) * NANO_PER_USD))
