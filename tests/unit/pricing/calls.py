"""Pricing one call, written as a producer would write it."""

from datetime import datetime

import msgspec

from turnstream.model.events import Observation
from turnstream.model.times import to_millis

NOON = "2027-01-04T12:00:00Z"


def counts(input=1000, output=100, read=0, write=0, reasoning=None, includes_cache=True):
    return {
        "input_includes_cache": includes_cache,
        "input_tokens": input,
        "output_tokens": output,
        "cache_read_input_tokens": read,
        "cache_write_input_tokens": write,
        "reasoning_output_tokens": reasoning,
    }


def charge(prices, provider, model, usage=None, at=NOON, **fields):
    """Its lower bound, which without a reason is its cost, and the reason."""
    call = {"id": "a", "provider": provider, "model": model, "usage": counts() if usage is None else usage}
    call = msgspec.convert(call | fields, Observation)
    return tuple(prices.tariff(call).charge(call, at and to_millis(datetime.fromisoformat(at))))
