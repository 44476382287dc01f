"""The feed prices most calls without building their line, and must come to what the line would say."""

import random

import pytest

from tests.support.events import envelope
from tests.unit.accounting.harness import LIST_PRICES, Books
from turnstream.accounting import feed
from turnstream.model.events import Observation

SERVED = [
    ("anthropic", "claude-sonnet-4-5"),
    ("openai", "gpt-5.4"),
    ("openai", "gpt-4"),
    ("google", "gemini-2.5-pro"),
    ("deepseek", "deepseek-chat"),
    ("openai", "made-up"),
    (None, "gpt-5.4"),
]
TIMES = ["2027-01-04T12:00:00Z", "2027-01-04T20:00:00Z", "2025-01-04T12:00:00Z", None]
INPUTS = [0, 7, 1001, 199_999, 200_000, 200_001, 272_000, 272_001, 2**40, 2**62, 2**63 - 1]
RARITIES = [
    {"multi_pass": True},
    {"stated_cost_nano_usd": 5},
    {"price_context": {"processing": "batch"}},
    {"billed_units": {"web_searches": 2}},
    {"scope": "provider_snapshot", "uncounted": True},
    {"service_tier": "flex"},
]


def calls(chance, job):
    """Of one model and time, lacking the same counts, so that many share a line."""
    (provider, model), at = chance.choice(SERVED), chance.choice(TIMES)
    includes_cache = chance.choice([True, True, False, False, None])
    is_given = [chance.random() < 0.85 for _ in range(6)]
    for number in range(20):
        tokens = chance.choice(INPUTS)
        read, written = (chance.choice([0, 3, tokens // 3]) for _ in range(2))
        counts = [tokens, chance.choice([0, 9, 333]), read, written, chance.choice([0, 5]), written // 2]
        *usage, hourly = [count if given else None for count, given in zip(counts, is_given, strict=True)]
        names = ("input", "output", "cache_read_input", "cache_write_input", "reasoning_output")
        call = {
            "id": f"call-{number}",
            "provider": provider,
            "model": model,
            "usage": {f"{name}_tokens": count for name, count in zip(names, usage, strict=True)}
            | {"input_includes_cache": includes_cache},
            "cache_write_1h_input_tokens": hourly,
        } | (chance.choice(RARITIES) if chance.random() < 0.1 else {})
        yield envelope("model_observation", job, observation=call, occurred_at=at)


@pytest.mark.parametrize("seed", range(3))
def test_each_call_costs_what_its_own_line_would(seed, monkeypatch):
    chance, priced_lines = random.Random(seed), []
    events = [event for job in range(150) for event in calls(chance, f"job-{job}")]
    price = LIST_PRICES.price
    monkeypatch.setattr(LIST_PRICES, "price", lambda line: (priced_lines.append(line), price(line)))

    records = Books("whole").take(*events).feed

    assert len(priced_lines) < len(events) - 100  # the others took the shortcut
    assert len(records) == len(events)
    for record in records:
        call = Observation(*(getattr(record.observation, name) for name in Observation.__struct_fields__))
        assert record.observation == feed.measured(call, record.occurred_at, LIST_PRICES)
