"""What a reply or a host shows of a cost: a statement of it, a region, or that nothing was billed."""

import pytest

from tests.unit.providers.records import (
    SECRET,
    chat,
    chat_stream,
    claude_usage,
    message,
    message_stream,
    response,
)
from turnstream.providers.formats import CALL_READERS
from turnstream.providers.hosts import provider_at, region_at

ROUTED = {"cost": 0.0000412, "is_byok": False}


def call_of(format, *records):
    reader = CALL_READERS[format](streaming=len(records) > 1)
    for record in records:
        reader.feed(record)
    return reader.call()


@pytest.mark.parametrize(
    ("format", "records", "provider", "expected"),
    [
        ("openai-chat", [chat(**ROUTED)], "openrouter", 41_200),
        ("openai-chat", chat_stream(**ROUTED), None, 41_200),
        ("openai-responses", [response(**ROUTED)], "openrouter", 41_200),
        ("anthropic", message_stream(**ROUTED), "openrouter", 41_200),
        ("openai-chat", [chat(cost="4e-05")], "openrouter", 40_000),
        ("openai-chat", [chat(cost=0)], "openrouter", 0),
        ("openai-chat", [chat(cost=0.5)], None, None),  # a gateway's estimate
        ("openai-chat", [chat(cost=0.5)], "openai", None),
        (
            "openai-chat",
            [chat(cost=0.001, is_byok=True, cost_details={"upstream_inference_cost": 0.02})],
            "openrouter",
            21_000_000,
        ),
        ("openai-chat", [chat(cost=0.001, is_byok=True)], "openrouter", None),
        ("openai-chat", [chat(cost_in_usd_ticks=1_466_250)], "x-ai", 146_625),
        ("openai-chat", [chat(cost_in_usd_ticks=1_466_250)], "azure", None),
        ("openai-chat", [chat(cost={"request_cost": 0.005, "total_cost": 0.00511})], "perplexity", 5_110_000),
        *(
            ("openai-chat", [chat(cost=bad)], "openrouter", None)
            for bad in (-1, "much", True, 1e300, float("nan"))
        ),
    ],
)
def test_a_stated_cost(format, records, provider, expected):
    assert call_of(format, *records).stated_cost(provider) == expected


def refusal(output=0, **more):
    return message(output=output) | {"content": [], "stop_reason": "refusal"} | more


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (refusal(stop_details={"category": "cyber", "explanation": SECRET}), {"refusal": "unbilled"}),
        (refusal(stop_details=None), {"refusal": "unbilled"}),
        (refusal(stop_details={"category": "bio"}), {"refusal": "billable"}),
        (refusal(), {"refusal": "unknown"}),
        (refusal(5, stop_details={"category": "cyber"}), None),
    ],
)
def test_a_refusal_before_any_output(reply, expected):
    assert call_of("anthropic", reply).price_context == expected
    start, *_, delta, stop = message_stream(output_tokens=reply["usage"]["output_tokens"])
    delta["delta"] = {key: reply[key] for key in ("stop_reason", "stop_details") if key in reply}
    assert call_of("anthropic", start, delta, stop).price_context == expected


def test_an_attempt_that_declined_before_a_fallback():
    attempts = [
        claude_usage(output=0, type="message", model="claude-first"),
        claude_usage(type="fallback_message", model="claude-second"),
    ]
    reply = message(iterations=attempts)
    assert call_of("anthropic", reply).passes[0].price_context == {"refusal": "unknown"}
    reply["content"].insert(0, {"type": "fallback", "trigger": {"type": "refusal", "category": "cyber"}})
    call = call_of("anthropic", reply)
    assert (call.price_context, call.passes[0].price_context) == (None, {"refusal": "unbilled"})


def test_the_preview_of_web_search_is_told_apart():
    searched = response() | {"output": [{"type": "web_search_call"}]}
    contexts = [
        call_of("openai-responses", searched | {"tools": [{"type": tool}]}).price_context
        for tool in ("web_search", "web_search_preview_2025_03_11")
    ]
    assert contexts == [None, {"web_search": "preview"}]


@pytest.mark.parametrize(
    ("url", "provider", "region"),
    [
        ("https://api.openai.com/v1", "openai", None),
        ("https://eu.api.openai.com/v1", "openai", "eu"),
        ("https://eu.api.openai.com.example.org/v1", None, None),
        ("https://api.eu.mistral.ai/v1", "mistral", "eu"),
        ("https://bedrock-runtime.eu-west-1.amazonaws.com/model/x", "aws", "eu-west-1"),
        ("https://bedrock-mantle.us-east-1.api.aws/v1", "aws", "us-east-1"),
        ("https://generativelanguage.googleapis.com/v1beta", "google", None),
        ("https://aiplatform.googleapis.com/", "google", "global"),
        ("https://aiplatform.eu.rep.googleapis.com/", "google", "eu"),
        ("https://us-east5-aiplatform.googleapis.com/", "google", "us-east5"),
        (
            "https://aiplatform.googleapis.com/v1/projects/p/locations/us-east5/publishers/",
            "google",
            "us-east5",
        ),
    ],
)
def test_the_region_of_a_host(url, provider, region):
    assert (provider_at(url), region_at(url)) == (provider, region)
