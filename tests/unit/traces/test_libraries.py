"""What each library's spans prove of a call's counts and price."""

import json

import pytest

from tests.support.otlp import JSON, PROTOBUF, SECRET, chat, counted, span
from tests.unit.traces.reading import at_least, records_of, summary_of
from turnstream.cli.summarizing import summary_of_turn

CLAUDE = "claude-sonnet-4-5"
ANTHROPIC = {"gen_ai.provider.name": "anthropic", "gen_ai.usage.cache_read.input_tokens": 0}
NO_CACHE = {"gen_ai.usage.cache_read.input_tokens": 0, "gen_ai.usage.cache_write.input_tokens": 0}


def turn(attributes, **options):
    return summary_of(span(1, 0, counted(1) | attributes), **options)


def call(attributes, **options):
    return records_of(span(1, 0, attributes), **options)[0].observation


@pytest.mark.parametrize("total", [None, 50_030])
@pytest.mark.parametrize("library", ["bedrock", "botocore.bedrock-runtime"])
def test_bedrocks_input_with_no_word_of_the_cache_is_a_lower_bound(library, total):
    attributes = chat(10, 20, CLAUDE) | {
        "gen_ai.provider.name": "aws.bedrock",
        "gen_ai.usage.total_tokens": total,
    }
    summary = turn(attributes, library=f"opentelemetry.instrumentation.{library}")
    assert (summary.usage.input_tokens, at_least(summary)) == (None, (1, 10, 20))


def test_the_anthropic_sdks_compaction_is_counted():
    compaction = {
        "anthropic.usage.compaction.input_tokens": 180_000,
        "anthropic.usage.compaction.output_tokens": 500,
    }
    summary = turn(chat(8000, 20, CLAUDE) | ANTHROPIC | compaction)
    assert (summary.usage.input_tokens, summary.usage.output_tokens) == (188_000, 520)
    assert summary.cost_nano_usd is None  # its cache is not split out


@pytest.mark.parametrize(("hourly", "cost"), [(400, 600 * 3750 + 400 * 6000), (None, None)])
def test_a_cache_write_has_a_cost_if_the_span_says_how_long_it_is_kept(hourly, cost):
    writes = {
        "gen_ai.usage.cache_write.input_tokens": 1000,
        "anthropic.usage.cache_creation.ephemeral_1h_input_tokens": hourly,
    }
    summary = turn(chat(1000, 0, CLAUDE) | ANTHROPIC | writes)
    assert (summary.cost_nano_usd, summary.cost_at_least_nano_usd) == (cost, cost or 1000 * 3750)


def test_the_vercel_sdks_cache_writes_are_priced_once_the_prices_file_gives_their_lifetime(tmp_path):
    usage = {"inputTokens": 1000, "outputTokens": 0} | {
        f"inputTokenDetails.{part}Tokens": tokens
        for part, tokens in (("noCache", 0), ("cacheRead", 0), ("cacheWrite", 1000))
    }
    named = {"ai.operationId": "ai.generateText.doGenerate", "ai.model.id": CLAUDE}
    named |= {"ai.model.provider": "anthropic.messages"}
    records = records_of(
        span(1, 0, counted(1) | named | {f"ai.usage.{key}": one for key, one in usage.items()})
    )
    (path := tmp_path / "prices.toml").write_text('[assume.anthropic]\ncache_ttl = "5m"\n')
    costs = [summary_of_turn(prices, records) for prices in (None, path)]
    assert [(one.cost_nano_usd, one.cost_at_least_nano_usd) for one in costs] == [
        (None, 3_750_000),
        (3_750_000, 3_750_000),
    ]


def test_a_refusal_that_is_not_billed_costs_nothing():
    refusal = {"anthropic.message.stop_reason": "refusal", "anthropic.message.stop_details.category": "cyber"}
    assert turn(chat(20_000, 0, CLAUDE) | NO_CACHE | ANTHROPIC | refusal).cost_nano_usd == 0


@pytest.mark.parametrize(
    ("attributes", "seen"),
    [
        ({"gen_ai.request.is_stream": True}, (1, 0, 0)),
        ({"gen_ai.request.stream": True, "gen_ai.usage.cache_read.input_tokens": 50}, (1, 100, 10)),
        ({"gen_ai.request.is_stream": False}, (1, 100, 10)),
    ],
)
def test_what_may_be_an_estimate_is_not_even_a_bound(attributes, seen):
    assert at_least(turn(chat(100, 10) | attributes, library="openlit.instrumentation.openai")) == seen


@pytest.mark.parametrize(
    ("model", "stated", "output"),
    [
        ("gemini-2.5-pro", {}, None),
        ("grok-4", {"reasoning_tokens": 5}, None),
        ("gemini-2.5-pro", {"reasoning_tokens": 50}, 60),
        ("gemini-2.5-pro", {"total_tokens": 140}, 40),
        ("gemini-2.0-flash", {}, 10),
    ],
)
def test_an_output_that_may_leave_out_reasoning_is_a_lower_bound(model, stated, output):
    summary = turn(chat(100, 10, model) | {f"gen_ai.usage.{key}": one for key, one in stated.items()})
    assert (summary.usage.input_tokens, summary.usage.output_tokens) == (100, output)
    assert at_least(summary)[2] == (output or 10)


def test_pydantic_ai_leaves_out_a_cache_count_of_zero():
    assert turn(chat(100, 10), library="pydantic-ai").cost_nano_usd == 100 * 400 + 10 * 1600
    assert turn(chat(100, 10)).cost_nano_usd is None


@pytest.mark.parametrize(
    ("said", "host", "model", "provider", "context"),
    [
        ("strands-agents", None, f"us.anthropic.{CLAUDE}-20250929-v1:0", "aws", None),
        ("strands-agents", None, "gpt-4o", None, None),
        ("openai", "llm.example.com", "gpt-4o", None, None),
        ("openai", "eu.api.openai.com", "gpt-4o", "openai", {"region": "eu"}),
        ("gcp.vertex_ai", None, "gemini-2.0-flash", "google", {"region": "unknown"}),
        ("gcp.gemini", None, "gemini-2.0-flash", "google", None),
    ],
)
def test_who_served_a_call_and_where(said, host, model, provider, context):
    found = call(chat(100, 10, model) | {"gen_ai.provider.name": said, "server.address": host})
    assert (found.provider, found.price_context) == (provider, context)


@pytest.mark.parametrize("media_type", [JSON, PROTOBUF])
@pytest.mark.parametrize(
    ("tier", "context"),
    [("flex", {"service_tier": "flex"}), ("priority", {"requested_tier": "priority"}), ("private", None)],
)
def test_openinference_has_the_tier_among_the_requests_parameters(tier, context, media_type):
    parameters = json.dumps({"tools": [SECRET * 1000], "service_tier": tier})
    found = call(chat(100, 10) | {"llm.invocation_parameters": parameters}, media_type=media_type)
    assert found.price_context == context
