"""Where the table's own arithmetic would give a wrong number, and what is certain then."""

import tracemalloc

import pytest

from tests.unit.pricing.calls import charge, counts
from turnstream.pricing.loading import load_prices

PRICES = load_prices()
STANDARD = 1000 * 3000 + 100 * 15_000


def sonnet(usage=None, **fields):
    return charge(PRICES, "anthropic", "claude-sonnet-4-5", usage, **fields)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"service_tier": "standard"}, (STANDARD, None)),
        ({"service_tier": "unspecified", "price_context": {"latency": "standard"}}, (STANDARD, None)),
        ({"service_tier": "batch"}, (STANDARD // 2, None)),
        ({"service_tier": "batch", "price_context": {"processing": "batch"}}, (STANDARD // 2, None)),
        ({"service_tier": "batch", "at": "2026-01-01T00:00:00Z"}, (None, "no_price")),
        ({"service_tier": "scale"}, (None, "no_price")),
        ({"service_tier": "auto"}, (None, "no_price")),
        ({"price_context": {"colour": "red"}}, (None, "no_price")),
        ({"price_context": {"inference_geo": "us"}}, (STANDARD, "no_price")),
        ({"price_context": {"inference_geo": "us", "processing": "batch"}}, (STANDARD // 2, "no_price")),
        ({"billed_units": {"web_searches": 2}}, (STANDARD + 20_000_000, None)),
        ({"billed_units": {"web_searches": None}}, (STANDARD, "usage_unknown")),
        ({"billed_units": {"code_executions": 1}}, (STANDARD, "no_price")),
        ({"billed_units": {"image_generations": None}}, (STANDARD, "no_price")),
        ({"billed_units": {"image_generations": 0}}, (STANDARD, None)),
        ({"billed_units": {"input_image_tokens": 400}}, (STANDARD, None)),
        ({"billed_units": {"input_image_tokens": 4000}}, (None, "usage_unknown")),
        ({"billed_units": {"input_tokens": 5}}, (None, "usage_unknown")),
    ],
)
def test_what_has_no_price_never_takes_the_standard_one(fields, expected):
    assert sonnet(**fields) == expected


@pytest.mark.parametrize(
    ("usage", "fields", "at_least"),
    [
        (counts(output=None), {}, 1000 * 3000),
        (counts(read=None), {}, 1000 * 300 + 1_500_000),
        (counts(read=None, includes_cache=False), {}, STANDARD),
        (counts(read=400, includes_cache=None), {}, 600 * 3000 + 400 * 300 + 1_500_000),
        (counts(write=1000), {}, 1000 * 3750 + 1_500_000),
        (counts(300_000, 0, read=None, includes_cache=False), {}, 300_000 * 6000),
        ({}, {"usage_at_least": counts(output=None, read=10, includes_cache=False)}, 1000 * 3000 + 3000),
        ({}, {}, None),
        (counts(read=1001), {}, None),
        (counts(reasoning=101), {}, None),
        (counts(write=5), {"cache_write_1h_input_tokens": 6}, None),
    ],
)
def test_a_missing_count_leaves_the_cheapest_that_the_others_allow(usage, fields, at_least):
    assert sonnet(usage, **fields) == (at_least, "usage_unknown")


def test_a_missing_cache_count_matters_only_where_it_has_a_rate():
    assert charge(PRICES, "openai", "gpt-4o", counts(write=None)) == (3_500_000, None)
    assert charge(PRICES, "openai", "gpt-4o", counts(read=None))[1] == "usage_unknown"


def test_audio_beside_a_cache_read_needs_their_overlap():
    def realtime(**units):
        return charge(PRICES, "openai", "gpt-realtime", counts(1000, 0, read=100), billed_units=units)

    assert realtime(input_audio_tokens=500, cache_audio_read_tokens=0) == (17_640_000, None)
    assert realtime(input_audio_tokens=500) == (900 * 4000 + 100 * 400, "usage_unknown")


def test_a_missing_rate_is_not_zero_but_an_unused_one_is_not_missed():
    assert charge(PRICES, "openai", "text-embedding-3-small", counts(output=0)) == (20_000, None)
    assert charge(PRICES, "openai", "text-embedding-3-small") == (20_000, "no_price")
    assert charge(PRICES, "google", "gemma-3", counts(0, 0)) == (None, "no_price")


def test_a_provider_is_never_guessed():
    assert charge(PRICES, None, "gpt-4o") == (None, "no_provider")
    assert charge(PRICES, "my-openai-proxy", "gpt-4o") == (None, "no_price")
    assert charge(PRICES, "openai", None) == (None, "no_price")


def test_googles_longer_name_for_a_model_has_its_price():
    assert charge(PRICES, "google", "models/gemini-2.5-pro") == (2_250_000, None)


def test_a_reseller_has_the_vendors_standard_price_and_none_of_its_variants():
    place = {"price_context": {"region": "global"}}
    assert charge(PRICES, "azure", "gpt-4o", **place) == (3_500_000, None)
    assert charge(PRICES, "azure", "gpt-4o", service_tier="priority", **place) == (3_500_000, "no_price")
    assert charge(PRICES, "azure", "gpt-4o", service_tier="flex", **place) == (None, "no_price")


def test_a_call_without_a_time_has_a_cost_only_if_its_time_would_not_matter():
    def undated(provider, model, usage=None, **fields):
        return charge(PRICES, provider, model, usage, at=None, **fields)

    assert undated("anthropic", "claude-opus-4-6") == (7_500_000, None)
    assert undated("anthropic", "claude-sonnet-4-5", service_tier="batch") == (STANDARD // 2, None)
    assert undated("anthropic", "claude-sonnet-4-5", service_tier="scale") == (None, "no_price")
    assert undated("anthropic", "claude-opus-4-6", counts(300_000, 0)) == (1_500_000_000, "no_price")
    assert undated("openai", "o3") == (2_800_000, "no_price")
    assert undated("deepseek", "deepseek-chat") == (168_000, "no_price")


def test_a_price_that_has_not_begun_does_not_matter_to_a_call_without_a_time():
    prices = load_prices()
    prices.today = 1_740_000_000_000
    assert charge(prices, "openai", "o3", at=None) == (14_000_000, None)


def test_the_sum_of_several_passes_does_not_prove_a_long_context():
    assert sonnet(counts(200_000, 0), multi_pass=True) == (200_000 * 3000, None)
    assert sonnet(counts(200_001, 0), multi_pass=True) == (200_001 * 3000, "usage_unknown")
    assert sonnet(counts(200_001, 0)) == (200_001 * 6000, None)


def test_a_flood_of_names_tiers_and_providers_takes_bounded_memory(monkeypatch):
    for cache, size in (("_CACHED_NAMES", 256), ("_CACHED_TARIFFS", 64)):  # so that a small flood fills them
        monkeypatch.setattr(f"turnstream.pricing.prices.{cache}", size)

    def flood(numbers):
        for number in numbers:
            charge(prices, "openai", f"made-up-{number}")
            charge(prices, f"provider-{number}", "gpt-4o")
            charge(
                prices, "anthropic", f"claude-sonnet-4-5-{1000 + number}", service_tier=str(number), at=None
            )

    prices = load_prices()
    flood(range(10))
    tracemalloc.start()
    try:
        flood(range(400))
        _, early = tracemalloc.get_traced_memory()
        flood(range(400, 1200))
        _, late = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert late < 1.6 * early < 20 << 20
    assert charge(prices, "anthropic", "claude-sonnet-4-5") == (STANDARD, None)
