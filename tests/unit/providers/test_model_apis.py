"""Where each API's counts come from, and the ways to miscount them."""

import pytest

from tests.unit.providers.records import (
    CALLS,
    SECRET,
    Read,
    chat,
    chat_stream,
    claude_usage,
    converse,
    converse_stream,
    gemini,
    gemini_stream,
    message,
    message_stream,
    one_call,
    response,
    response_stream,
)
from turnstream import ModelUsage


@pytest.mark.parametrize("format", CALLS)
def test_a_response_and_its_stream_agree(format):
    whole, stream = CALLS[format]
    first, second = one_call(format, whole()), one_call(format, *stream())
    assert (first.usage.input_tokens, first.usage.output_tokens) == (100, 10)
    assert first.usage.input_includes_cache
    assert (first.usage, first.model, first.finish_reason) == (
        second.usage,
        second.model,
        second.finish_reason,
    )
    assert first.finish_reason


@pytest.mark.parametrize("format", CALLS)
def test_a_stream_cut_anywhere_has_null_usage(format):
    chunks = CALLS[format][1]()
    for length in range(1, len(chunks)):
        assert Read(format, chunks[:length]).tokens == [None]
    assert Read(format, chunks[:1]).outcomes[0].failure_cause == "incomplete"


@pytest.mark.parametrize("format", CALLS)
def test_a_cut_stream_is_not_absorbed_by_the_next(format):
    stream = CALLS[format][1]
    assert Read(format, stream("a")[:2] + stream("b")).tokens == [None, (100, 10)]


@pytest.mark.parametrize(
    ("spelled", "read"),
    [("25", 25), (25.0, 25), (25.5, None), (-1, None), (True, None), (2**63, None), (1e17, None), ([], None)],
)
def test_spellings_of_a_count(spelled, read):
    assert one_call("openai-chat", chat(completion_tokens=spelled)).usage.output_tokens == read
    assert one_call("gemini", gemini(candidatesTokenCount=spelled)).usage.output_tokens == read


def test_openai_details_are_inside_their_totals():
    cache, reasoning = {"cached_tokens": 60, "cache_write_tokens": 5}, {"reasoning_tokens": 4}
    expected = ModelUsage(True, 100, 10, 60, 5, 4)
    body = chat(prompt_tokens_details=cache, completion_tokens_details=reasoning, total_tokens=110)
    assert one_call("openai-chat", body).usage == expected
    body = response(input_tokens_details=cache, output_tokens_details=reasoning, total_tokens=110)
    assert one_call("openai-responses", body).usage == expected


def test_absent_is_null_for_openai():
    assert one_call("openai-chat", chat()).usage == ModelUsage(True, 100, 10)


def test_a_chat_stream_that_did_not_ask_for_usage_is_unknown_but_no_failure():
    call = one_call("openai-chat", *chat_stream()[:-1])
    assert (call.usage, call.finish_reason, call.failure_cause) == (None, "stop", None)


@pytest.mark.parametrize(
    ("usage", "input", "output", "reasoning"),
    [
        ({"total_tokens": 400, "completion_tokens_details": {"reasoning_tokens": 290}}, 100, 300, 290),
        ({"total_tokens": 172}, 100, 72, 62),
        ({"total_tokens": 150, "prompt_tokens_details": {"cached_tokens": 40}}, 140, 10, None),
        ({"total_tokens": 150, "completion_tokens_details": {"reasoning_tokens": 7}}, 100, None, 7),
    ],
    ids=["reasoning beside the completion", "hidden reasoning", "cache beside the prompt", "unexplained"],
)
def test_the_total_shows_what_a_compatible_server_leaves_out(usage, input, output, reasoning):
    found = one_call("openai-chat", chat(**usage)).usage
    assert (found.input_tokens, found.output_tokens, found.reasoning_output_tokens) == (
        input,
        output,
        reasoning,
    )


@pytest.mark.parametrize("key", ["prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens"])
def test_other_names_for_a_cache_read(key):
    assert one_call("openai-chat", chat(**{key: 48})).usage.cache_read_input_tokens == 48


@pytest.mark.parametrize("kind", ["chat.completion.chunk", "chat.completion"])
def test_running_usage_in_every_chunk_counts_once_and_only_at_the_end(kind):
    chunks = [
        {**chunk, "object": kind, "usage": chat(completion_tokens=output)["usage"]}
        for chunk, output in zip(chat_stream(), (1, 5, 10), strict=False)
    ]
    assert Read("openai-chat", chunks).tokens == [(100, 10)]
    assert Read("openai-chat", chunks[:2]).tokens == [None]


def test_chat_chunks_around_the_stream_proper():
    filter_report = {"id": "", "object": "", "model": "", "choices": []}
    *start, last = chat_stream()
    last["choices"] = [{"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}]
    assert Read("openai-chat", [filter_report, *start, last, filter_report]).tokens == [(100, 10)]


def test_interleaved_chat_streams_are_told_apart():
    pairs = zip(chat_stream("a"), chat_stream("b", completion_tokens=20), strict=True)
    assert Read("openai-chat", [chunk for pair in pairs for chunk in pair]).tokens == [(100, 10), (100, 20)]


def test_a_failed_responses_stream_is_one_call_with_its_cause():
    error = {"code": "insufficient_quota", "message": SECRET}
    failed = {**response(), "status": "failed", "error": error, "usage": None}
    events = [
        response_stream()[0],
        {"type": "error", "error": error},
        {"type": "response.failed", "response": failed},
    ]
    for read in (Read("openai-responses", events), Read("openai-responses", events[:2])):
        assert read.tokens == [None]
        assert (read.outcomes[0].status, read.outcomes[0].failure_cause) == ("failed", "quota_exceeded")


def test_an_incomplete_response_keeps_its_usage():
    body = {**response(), "status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    call = one_call("openai-responses", body)
    assert (call.usage.output_tokens, call.finish_reason) == (10, "max_output_tokens")
    assert call.failure_cause == "incomplete"


def test_a_polled_background_response_is_one_call():
    queued = {**response(), "status": "queued", "usage": None}
    assert Read("openai-responses", [queued, queued, response()]).tokens == [(100, 10)]


def test_anthropic_input_is_written_with_its_cache():
    details = {
        "cache_creation": {"ephemeral_1h_input_tokens": 5},
        "output_tokens_details": {"thinking_tokens": 4},
    }
    call = one_call("anthropic", message(read=900, write=20, service_tier="batch", **details))
    assert call.usage == ModelUsage(True, 1020, 10, 900, 20, 4)
    assert (call.cache_write_1h_input_tokens, call.service_tier) == (5, "batch")


def test_anthropic_input_without_its_cache_counts_says_so():
    assert one_call("anthropic", message(read=None)).usage == ModelUsage(False, 100, 10, None, 0)


def test_anthropic_deltas_overwrite_and_nulls_do_not():
    *start, delta, stop = message_stream(input_tokens=None, cache_read_input_tokens=0)
    call = one_call("anthropic", *start, {**delta, "usage": {"output_tokens": 4}}, delta, stop)
    assert (call.usage, call.multi_pass) == (ModelUsage(True, 100, 10, 0, 0), None)


def test_anthropics_first_output_count_is_a_placeholder():
    start, *_, stop = message_stream()
    assert Read("anthropic", [start, stop]).tokens == [None]
    assert Read("anthropic", [start["message"]]).tokens == [None]


def test_server_tools_make_a_call_multi_pass():
    streamed = one_call("anthropic", *message_stream(input_tokens=4230))
    assert (streamed.usage.input_tokens, streamed.multi_pass) == (4230, True)
    assert one_call("anthropic", message(server_tool_use={"web_search_requests": 1})).multi_pass
    assert one_call("anthropic", {**message(), "content": [{"type": "server_tool_use"}]}).multi_pass
    assert not one_call("anthropic", message(server_tool_use={"web_search_requests": 0})).multi_pass


def test_compaction_and_advisor_passes_are_auxiliary_calls():
    iterations = [
        claude_usage(180_000, 3500, type="compaction"),
        claude_usage(50, 5, type="advisor_message", model="claude-big"),
        claude_usage(23_000, 1000, type="message"),
    ]
    whole = [message(fresh=23_000, output=1000, iterations=iterations)]
    for records in (whole, message_stream(input_tokens=23_000, output_tokens=1000, iterations=iterations)):
        read = Read("anthropic", records)
        assert read.tokens == [(23_000, 1000), (180_000, 3500), (50, 5)]
        assert [(one.model, one.auxiliary, one.multi_pass) for one in read.observations] == [
            ("claude-x", None, None),
            ("claude-x", True, None),
            ("claude-big", True, None),
        ]


def test_a_model_that_declined_is_counted_once_whether_or_not_the_top_level_has_it():
    iterations = [
        claude_usage(90, 2, type="message", model="claude-first"),
        claude_usage(100, 10, type="fallback_message", model="claude-x"),
    ]
    assert Read("anthropic", [message(iterations=iterations)]).tokens == [(100, 10), (90, 2)]
    assert Read("anthropic", [message(fresh=190, output=12, iterations=iterations)]).tokens == [(190, 12)]


def test_an_error_in_an_anthropic_stream():
    error = {"type": "error", "error": {"type": "overloaded_error", "message": SECRET}}
    call = one_call("anthropic", *message_stream()[:3], error)
    assert (call.usage, call.failure_cause, call.model) == (None, "overloaded", "claude-x")


def test_gemini_adds_tool_prompts_and_thoughts():
    call = one_call(
        "gemini", gemini(toolUsePromptTokenCount=40, thoughtsTokenCount=185, cachedContentTokenCount=7)
    )
    assert (call.usage, call.multi_pass) == (ModelUsage(True, 140, 195, 7, None, 185), True)


def test_gemini_omits_zeros_but_no_usage_is_not_zero():
    assert one_call("gemini", {"usageMetadata": {"promptTokenCount": 7}}).usage == ModelUsage(
        True, 7, 0, 0, None, 0
    )
    assert one_call("gemini", {**gemini(), "usageMetadata": None}).usage is None
    assert one_call("gemini", {**gemini(), "usageMetadata": {"trafficType": "ON_DEMAND"}}).usage is None


def test_gemini_streams_without_ids():
    assert Read("gemini", gemini_stream(None) * 2).tokens == [(100, 10)] * 2
    assert Read("gemini", gemini_stream(None)[:2] + gemini_stream(None)).tokens == [None, (100, 10)]


def test_gemini_usage_after_the_finish_belongs_to_the_same_call():
    assert Read(
        "gemini", [*gemini_stream(), {**gemini(candidatesTokenCount=12), "candidates": None}]
    ).tokens == [(100, 12)]


def test_a_blocked_gemini_prompt():
    call = one_call(
        "gemini", {"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 7}}
    )
    assert (call.usage.input_tokens, call.failure_cause) == (7, "content_filtered")


def test_bedrocks_omitted_cache_counts_are_zero_only_if_the_total_says_so():
    assert one_call("bedrock", converse()).usage == ModelUsage(True, 100, 10, 0, 0)
    assert one_call("bedrock", converse(totalTokens=500)).usage == ModelUsage(False, 100, 10)


def test_bedrock_input_is_written_with_its_cache_and_names_no_model():
    details = [{"ttl": "1h", "inputTokens": 15}, {"ttl": "5m", "inputTokens": 5}]
    body = converse(
        cacheReadInputTokens=900, cacheWriteInputTokens=20, totalTokens=1030, cacheDetails=details
    )
    call = one_call("bedrock", body)
    assert call.usage == ModelUsage(True, 1020, 10, 900, 20)
    assert (call.cache_write_1h_input_tokens, call.model) == (15, None)


def test_an_error_in_a_bedrock_stream():
    call = one_call("bedrock", *converse_stream()[:2], {"throttlingException": {"message": SECRET}})
    assert (call.usage, call.failure_cause) == (None, "rate_limited")
