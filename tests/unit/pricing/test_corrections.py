"""A list price is exact only if it is the provider's own, for that model, region and day."""

import tomllib

import pytest

from tests.unit.pricing.calls import charge, counts, line_of, prices_from
from turnstream.pricing.gaps import gaps_of
from turnstream.pricing.loading import CORRECTIONS, load_prices

PRICES = load_prices()
INPUT_ONLY = counts(100_000, 0)
BARE = "claude-sonnet-4-5-20250929"


def rate(provider, model, at="2027-01-04T12:00:00Z", tier=None, prices=PRICES, **context):
    """Dollars for a million tokens of input, with a sign before a bound."""
    cost, reason = charge(prices, provider, model, INPUT_ONLY, at, service_tier=tier, price_context=context)
    return None if cost is None and reason else f"{'≥' * bool(reason)}{cost / 1e8:g}"


@pytest.mark.parametrize(
    ("provider", "model", "context", "expected"),
    [
        ("openai", "gpt-5.4", {"region": "eu"}, "2.75"),
        ("openai", "gpt-5.4", {"region": "eu", "processing": "batch"}, "1.375"),
        ("openai", "gpt-5.4", {"region": "jp"}, "≥2.5"),
        ("openai", "gpt-4o", {"region": "eu"}, "2.5"),
        ("openai", "gpt-4o", {"region": "gov"}, "≥2.5"),
        ("anthropic", "claude-sonnet-4-6", {"inference_geo": "us"}, "3.3"),
        ("google", "claude-sonnet-4-5@20250929", {"region": "us-east5"}, "3.3"),
        ("google", "claude-sonnet-4-5@20250929", {"region": "global"}, "3"),
        ("google", "claude-sonnet-4-5@20250929", {"region": "unknown"}, "≥3"),
        ("google", "gemini-3.5-flash", {}, "1.5"),
        ("google", "gemini-3.5-flash", {"region": "eu"}, "1.65"),
        ("google", "gemini-3.5-flash", {"region": "eu", "at": "2026-06-30T23:59:00Z"}, "1.5"),
        ("google", "gemini-2.5-flash", {"region": "unknown"}, "0.3"),
        ("google", "gemini-2.5-pro", {}, "1.5"),
        ("google", "gemini-2.5-pro", {"region": "global"}, "1.25"),
        ("google", "gemini-2.0-flash-001", {}, "0.1"),
        ("google", "gemini-2.0-flash-001", {"region": "us-central1"}, "0.15"),
        ("google", "gemini-3.1-flash-lite", {"region": "us-east5"}, "0.275"),
        ("google", "gemini-3.1-flash-lite-preview", {"region": "us-east5"}, "0.25"),
        ("openai", "gpt-6-cyber", {"region": "eu"}, "≥20"),
        ("azure", "gpt-4o", {}, "≥2.5"),
        ("azure", "gpt-4o", {"region": "eu"}, "2.75"),
        ("aws", BARE, {}, "≥3"),
        ("aws", f"anthropic.{BARE}-v1:0", {"region": "us-east-1"}, "≥3"),
        ("aws", BARE, {"profile": "global"}, "3"),
        ("aws", BARE, {"profile": "regional"}, "3.3"),
        ("aws", f"global.anthropic.{BARE}-v1:0", {}, "3"),
        ("aws", f"eu.anthropic.{BARE}-v1:0", {"region": "eu-west-1", "profile": "regional"}, "3.3"),
        ("aws", f"us-gov.anthropic.{BARE}-v1:0", {}, "≥3.3"),
        ("aws", "us.amazon.nova-lite-v1:0", {"region": "us-east-1"}, "0.06"),
        ("aws", "eu.amazon.nova-lite-v1:0", {"region": "eu-west-3"}, "≥0.06"),
        # Stand-ins
        ("azure", "deepseek-v3.2", {"region": "global"}, None),
        ("azure", "grok-4", {"region": "global"}, None),
        ("azure", "o4-mini-deep-research", {"region": "global"}, None),
        ("anthropic", "claude-haiku-4-5-ultra", {}, None),
        ("anthropic", "claude-opus-4-10", {}, None),
        ("google", "gemini-1.5-flash-8b", {}, None),
        ("openai", "gpt-oss-120b", {}, None),
        ("openrouter", "qwen/qwen3-30b-a3b-instruct-2507", {}, None),
        ("openrouter", "openai/gpt-4o", {}, "2.5"),
        ("mistral", "mistral-small-24b-instruct-2501", {}, None),
        # Names that have passed to another model
        ("mistral", "mistral-large-latest", {}, None),
        ("mistral", "mistral-large-latest", {"at": "2025-12-01T12:00:00Z"}, "2"),
        ("mistral", "mistral-large-2411", {}, "2"),
        ("mistral", "magistral-small-latest", {}, None),
        ("mistral", "mistral-medium-2508", {}, "0.4"),
        ("x-ai", "grok-code-fast-1", {}, None),
        # Approximate rates
        ("zhipuai", "glm-4.7", {}, "≥0.276"),
        ("perplexity", "sonar", {}, "≥1.05"),
        ("deepseek", "deepseek-v4-pro", {"at": "2026-08-14T02:00:00Z"}, "0.435"),
        ("deepseek", "deepseek-v4-pro", {"at": "2026-08-22T02:00:00Z"}, "1.32"),
        ("deepseek", "deepseek-v4-pro", {"at": "2026-08-23T02:00:00Z"}, "0.66"),
        ("deepseek", "deepseek-v4-pro", {"at": "2026-08-24T03:59:00Z"}, "1.32"),
        ("deepseek", "deepseek-v4-pro", {"at": "2026-08-24T04:00:00Z"}, "0.66"),
        ("deepseek", "deepseek-v4-flash", {"at": "2026-08-24T07:00:00Z"}, "0.44"),
        ("deepseek", "deepseek-flash", {"at": "2026-10-01T07:00:00Z"}, "≥0.15"),
        ("deepseek", "deepseek-flash", {"at": None}, "≥0.15"),
        # What only adds, and what is not billed
        ("openai", "gpt-5.5", {"tier": "priority", "at": "2026-08-05T10:00:00Z"}, "≥5"),
        ("openai", "gpt-5.5", {"requested_tier": "priority"}, "≥5"),
        ("openai", "gpt-5.5", {"service_tier": "unknown"}, "≥5"),
        ("openai", "gpt-5.5", {"service_tier": "unknown", "tier": "default"}, "5"),
        ("openai", "gpt-5.5", {"web_search": "preview"}, "5"),
        ("openai", "gpt-4o", {"web_search": "preview"}, None),
        ("anthropic", "claude-sonnet-4-6", {"refusal": "unbilled"}, "0"),
        ("anthropic", "claude-sonnet-4-6", {"refusal": "billable"}, "3"),
        ("anthropic", "claude-sonnet-4-6", {"refusal": "billable", "at": "2026-09-23T12:00:00Z"}, "0"),
        ("anthropic", "claude-sonnet-4-6", {"refusal": "unknown"}, None),
        ("anthropic", "claude-sonnet-4-5", {"refusal": "unknown", "at": None}, None),
    ],
)
def test_the_rate(provider, model, context, expected):
    assert rate(provider, model, **context) == expected


def test_audio_does_not_pay_as_text():
    units = {"input_audio_tokens": 500, "output_audio_tokens": 100}
    assert charge(PRICES, "openai", "gpt-4o-audio-preview", billed_units=units) == (29_250_000, None)
    assert charge(PRICES, "openai", "gpt-4o-mini-audio-preview", billed_units=units)[1] == "no_price"


@pytest.mark.parametrize(("context", "cost"), [({}, 300_000), ({"region": "global"}, 1_000_000)])
def test_vertex_keeps_the_audio_rate_of_a_model_that_the_gemini_api_reroutes(context, cost):
    call = {"billed_units": {"input_audio_tokens": 1000}, "price_context": context}
    assert charge(PRICES, "google", "gemini-2.5-flash", counts(1000, 0), **call) == (cost, None)


def test_cache_reads_that_the_table_has_no_rate_for_leave_a_bound(tmp_path):
    call = "mistral", "pixtral-large-2411", counts(1000, 0, read=600)
    line = line_of(PRICES, *call)
    assert (line.cost_at_least_nano_usd, line.cost_missing) == (800_000, ("unit:cache_read_tokens",))
    assert charge(PRICES, *call[:2], counts(1000, 0)) == (2_000_000, None)
    own = '[[price]]\nprovider = "mistral"\nmodel = "pixtral*"\ninput_mtok = 2\noutput_mtok = 6'
    assert charge(prices_from(tmp_path, own), *call) == (2_000_000, None)
    audio = {"billed_units": {"input_audio_tokens": 700}}
    least, reason = charge(PRICES, "openai", "gpt-4o-audio-preview", call[2], **audio)
    assert reason and least <= 100 * 40_000 + 300 * 2500  # if all that was cached was audio


def test_an_assumption_holds_only_where_nothing_shows_the_truth(tmp_path):
    prices = prices_from(tmp_path, 'assume.google.region = "eu"\nassume.anthropic.cache_ttl = "1h"')
    rates = [rate("google", "gemini-3.5-flash", prices=prices, **one) for one in ({}, {"region": "unknown"})]
    assert rates == ["1.5", "1.65"]
    writes = counts(1000, 0, write=1000)
    assert charge(prices, "anthropic", BARE, writes) == (6_000_000, None)
    assert charge(prices, "anthropic", BARE, writes, cache_write_1h_input_tokens=0) == (3_750_000, None)


def test_each_correction_has_a_source_and_is_for_a_model_that_the_table_has():
    document = tomllib.loads(CORRECTIONS.read_text())
    assert all(entry["source"] for entry in document["price"] + document["adjust"])
    for one in PRICES.corrections.adjustments:
        providers = [name for name in PRICES.table.providers if any(p.matches(name) for p in one.providers)]
        names = [name for provider in providers for name in PRICES.table.names(provider)]
        aliases = [pattern.text.removesuffix("*") for pattern in one.models]
        names += [name for provider in providers for name in aliases if PRICES.table.find(provider, name)]
        assert any(pattern.matches(name) for pattern in one.models for name in names), one.models[0].text


@pytest.mark.parametrize(
    ("provider", "model", "fields", "codes", "said"),
    [
        (None, BARE, {}, ["provider"], "[assume_provider]"),
        ("anthropic", "next", {}, ["price:model"], "no price for next at anthropic"),
        ("anthropic", BARE, {"usage": counts(output=None)}, ["count:output_tokens"], "lacks output_tokens"),
        (
            "anthropic",
            BARE,
            {"usage": counts(read=None, includes_cache=False)},
            ["count:cache_read_input_tokens"],
            "lacks cache_read_input_tokens",
        ),
        ("anthropic", BARE, {"usage": counts(write=9)}, ["count:cache_write_1h_input_tokens"], "cache_ttl"),
        ("anthropic", BARE, {"usage": counts(read=1001)}, ["count:contradictory"], "larger than its whole"),
        ("anthropic", BARE, {"billed_units": {"teleports": 1}}, ["unit:teleports"], "for the teleports of"),
        ("anthropic", BARE, {"service_tier": "scale"}, ["context:service_tier=scale"], "service_tier=scale"),
        (
            "anthropic",
            BARE,
            {"usage": counts(300_000), "multi_pass": True},
            ["count:passes"],
            "several passes",
        ),
        ("azure", "gpt-4o", {}, ["assume:region"], 'assume.azure.region = "global"'),
        ("openai", "o3", {"at": None}, ["price:time"], "have no time"),
        ("zhipuai", "glm-5", {}, ["price:approximate"], "only approximate"),
    ],
)
def test_a_null_cost_names_what_is_missing_and_the_remedy(provider, model, fields, codes, said):
    line = line_of(PRICES, provider, model, **fields)
    (gap,) = gaps_of(line)
    assert list(line.cost_missing) == codes
    assert said in f"{gap.problem} {gap.remedy}"


@pytest.mark.parametrize("fields", [{}, {"billed_units": {"web_searches": 1}}])
def test_what_the_cache_saved_and_what_writing_to_it_cost(fields):
    usage = counts(1000, read=600, write=300)
    line = line_of(PRICES, "anthropic", BARE, usage, cache_write_1h_input_tokens=100, **fields)
    assert (line.cache_saved_nano_usd, line.cache_write_premium_nano_usd) == (
        600 * 2700,
        200 * 750 + 100 * 3000,
    )
    unpriced = line_of(PRICES, "anthropic", "next", counts(read=600), **fields)
    assert (unpriced.cache_saved_nano_usd, unpriced.cache_write_premium_nano_usd) == (None, 0)
