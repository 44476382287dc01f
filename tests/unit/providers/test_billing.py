"""Whatever in a reply changes its price reaches the observation."""

import pytest

from tests.unit.providers.records import (
    SECRET,
    Read,
    chat,
    converse,
    gemini,
    message,
    message_stream,
    one_call,
    response,
    response_stream,
)


def with_output(*kinds, **more):
    return response() | {"output": [{"type": one} if isinstance(one, str) else one for one in kinds]} | more


def grounded(model, **grounding):
    body = gemini() | {"modelVersion": model}
    body["candidates"][0]["groundingMetadata"] = grounding
    return body


def parts(**tokens):
    return [{"modality": modality, "tokenCount": count} for modality, count in tokens.items()]


@pytest.mark.parametrize(
    ("format", "record", "units"),
    [
        ("openai-chat", chat(prompt_tokens_details={"audio_tokens": 0}), None),
        (
            "openai-chat",
            chat(prompt_tokens_details={"audio_tokens": 30}, completion_tokens_details={"audio_tokens": 5}),
            {"input_audio_tokens": 30, "output_audio_tokens": 5},
        ),
        ("openai-chat", chat(prompt_tokens_details={"audio_tokens": "many"}), {"unread_units": 1}),
        (
            "openai-chat",
            chat(citation_tokens=50, num_search_queries=3),
            {"citation_tokens": 50, "web_searches": 3},
        ),
        ("openai-chat", chat(server_tool_use_details={"tool_calls_executed": 1}), {"other_tool_calls": 1}),
        (
            "openai-responses",
            response(
                input_tokens_details={
                    "cache_write_tokens": 50,
                    "cache_write_tokens_details": {"ttl_12h_tokens": 20},
                }
            ),
            {"cache_write_12h_tokens": 20},
        ),
        ("openai-responses", with_output("function_call", "reasoning", "mcp_call", "shell_call"), None),
        (
            "openai-responses",
            with_output(
                "web_search_call",
                {"type": "web_search_call", "action": {"type": "open_page"}},
                "file_search_call",
            ),
            {"web_searches": 1, "storage_searches": 1},
        ),
        (
            "openai-responses",
            with_output("web_search_call", tool_usage={"web_search": {"num_requests": 4}}),
            {"web_searches": 4},
        ),
        (
            "openai-responses",
            with_output("image_generation_call", "code_interpreter_call", "new_kind_of_call"),
            {"image_generations": 1, "code_executions": 1, "other_tool_calls": 1},
        ),
        (
            "anthropic",
            message(server_tool_use={"web_search_requests": 2, "web_fetch_requests": 1}),
            {"web_searches": 2},
        ),
        ("anthropic", message(server_tool_use={"new_requests": 2}), {"other_tool_calls": 2}),
        ("anthropic", message(write=5, cache_creation={"ephemeral_1h_input_tokens": 9}), {"unread_units": 1}),
        (
            "anthropic",
            message() | {"content": [{"type": "server_tool_use", "name": "bash_code_execution"}]},
            {"code_executions": 1},
        ),
        (
            "anthropic",
            message() | {"content": [{"type": "server_tool_use", "name": "web_search"}]},
            {"unread_units": 1},
        ),
        (
            "gemini",
            gemini(
                promptTokensDetails=parts(TEXT=10, AUDIO=50, IMAGE=15, DOCUMENT=25),
                cachedContentTokenCount=30,
                cacheTokensDetails=parts(TEXT=10, AUDIO=20),
            ),
            {
                "input_audio_tokens": 50,
                "input_image_tokens": 40,
                "cache_audio_read_tokens": 20,
                "cache_image_read_tokens": 0,
            },
        ),
        ("gemini", grounded("gemini-3-pro", webSearchQueries=[SECRET, "other", ""]), {"web_searches": 2}),
        ("gemini", grounded("gemini-2.5-pro", webSearchQueries=[SECRET, "other"]), {"web_searches": 1}),
        (
            "gemini",
            grounded("gemini-3-pro", groundingChunks=[{"maps": {"title": SECRET}}]),
            {"map_searches": 1},
        ),
        ("gemini", grounded("gemini-3-pro", imageSearchQueries=[SECRET]), {"web_searches": 1}),
        ("gemini", grounded("gemini-3-pro", retrievalQueries=[SECRET, "other"]), {"retrieval_queries": 2}),
        ("bedrock", converse() | {"trace": {"guardrail": {"modelOutput": [SECRET]}}}, {"guardrail_units": 1}),
    ],
)
def test_billed_units(format, record, units):
    assert one_call(format, record).billed_units == units


@pytest.mark.parametrize(
    ("format", "records", "tier", "context"),
    [
        ("anthropic", [message(speed="standard", inference_geo="not_available")], None, None),
        (
            "anthropic",
            [message(speed="fast", inference_geo="us")],
            None,
            {"speed": "fast", "inference_geo": "us"},
        ),
        ("anthropic", message_stream(speed="fast", service_tier="priority"), "priority", {"speed": "fast"}),
        ("gemini", [gemini(trafficType="ON_DEMAND")], None, {"region": "unknown"}),
        ("gemini", [gemini(trafficType="ON_DEMAND_FLEX")], "flex", {"region": "unknown"}),
        (
            "gemini",
            [gemini(trafficType="PROVISIONED_THROUGHPUT", serviceTier="standard")],
            "provisioned_throughput",
            {"region": "unknown"},
        ),
        (
            "bedrock",
            [converse() | {"performanceConfig": {"latency": "optimized"}}],
            None,
            {"latency": "optimized"},
        ),
    ],
)
def test_what_selects_a_price(format, records, tier, context):
    call = one_call(format, *records)
    assert (call.service_tier, call.price_context) == (tier, context)


def test_a_streams_tools_count_once_whether_or_not_its_last_event_repeats_them():
    first, _, last = response_stream()
    done = {"type": "response.output_item.done", "item": {"type": "web_search_call"}}
    for end in (last, last | {"response": with_output("web_search_call")}):
        assert one_call("openai-responses", first, done, end).billed_units == {"web_searches": 1}


def test_an_image_tools_tokens_are_a_call_of_its_own_model():
    used = {"image_gen": {"input_tokens": 50, "output_tokens": 4000}}
    tools = [{"type": "image_generation", "model": "painter"}]
    main, image = Read(
        "openai-responses", [with_output("image_generation_call", tool_usage=used, tools=tools)]
    ).observations
    assert (main.billed_units, image.model, image.billed_units) == (
        None,
        "painter",
        {"output_image_tokens": 4000},
    )
    unused = {"image_gen": {"input_tokens": 0, "output_tokens": 0}}
    assert not one_call("openai-responses", with_output(tool_usage=unused)).multi_pass
