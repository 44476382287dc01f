import re

import msgspec
import pytest

from tests.support.events import outcome, priced
from tests.unit.accounting.harness import LIST_PRICES, summary_of
from tests.unit.pricing.calls import counts, prices_from
from turnstream.explain.price_check import verdicts_on
from turnstream.model.summary import TurnUsage


def turn(**fields):
    return [msgspec.convert(summary_of(priced("j", "a", **fields), outcome("j", 1)), TurnUsage)]


@pytest.mark.parametrize(
    ("fields", "level", "said"),
    [
        ({}, "ok", "has a provider and a price"),
        ({"provider": None}, "warn", "no provider for claude-sonnet-4-5 in 1"),
        ({"provider": None, "model": None}, "warn", "no provider for an unnamed model in 1"),
        ({"model": "next-year"}, "warn", "for next-year (anthropic) in 1"),
    ],
)
def test_the_doctor_names_what_has_no_provider_or_price(fields, level, said):
    (verdict,) = verdicts_on(turn(**fields), LIST_PRICES)
    assert verdict[0] == level and said in verdict[1]


@pytest.mark.parametrize(
    "fields",
    [
        {"provider": "azure", "model": "gpt-4o"},
        {"provider": "aws", "model": "claude-sonnet-4-5-20250929"},
        {"provider": "aws", "model": "amazon.nova-lite-v1:0"},
        {"provider": "google", "price_context": {"region": "unknown"}},
        {"provider": "openai", "model": "gpt-5", "price_context": {"service_tier": "unknown"}},
        {"usage": counts(write=500)},
    ],
)
def test_the_line_that_the_doctor_prints_settles_the_cost(fields, tmp_path):
    ((level, said),) = verdicts_on(turn(**fields), LIST_PRICES)
    settled = prices_from(tmp_path, re.search("`(assume.*?)`", said)[1])
    (_, restart), (after, _) = verdicts_on(turn(**fields), settled)
    assert (level, after) == ("warn", "ok")
    assert "Restart the workers" in restart


def test_the_doctor_names_an_own_price_that_nothing_has_used(tmp_path):
    own = '[[price]]\nprovider = "{}"\nmodel = "{}"\ninput_mtok = 1\noutput_mtok = 1\n'
    prices = prices_from(tmp_path, own.format("openai", "gpt-4o") + own.format("bedrock", "claude-*"))
    assert any("prices.toml, line 6. Check its spelling" in said for _, said in verdicts_on(turn(), prices))
    assert len(list(verdicts_on(turn(provider="bedrock"), prices))) == 2  # to restart, and that all is priced
