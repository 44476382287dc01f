"""Pricing one call, written as a producer would write it."""

from datetime import datetime

import msgspec

from turnstream.accounting.calls import line_of_call
from turnstream.model.events import Observation
from turnstream.model.times import to_millis
from turnstream.pricing.loading import load_prices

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


def line_of(prices, provider, model, usage=None, at=NOON, **fields):
    call = {"id": "a", "provider": provider, "model": model, "usage": counts() if usage is None else usage}
    call = msgspec.convert(call | fields, Observation)
    return line_of_call(call, at and to_millis(datetime.fromisoformat(at)), prices)


def charge(*args, **fields):
    """Its lower bound, which without a reason is its cost, and the reason."""
    line = line_of(*args, **fields)
    return line.cost_at_least_nano_usd, line.cost_unknown_reason


def prices_from(folder, text):
    (file := folder / "prices.toml").write_text(text)
    return load_prices(file)
