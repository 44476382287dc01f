"""Replies as bridges, local servers and SDKs' own dumps give them."""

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
)
from tests.unit.providers.test_consistency import live

TEXT = {"content": SECRET}
OPENING = {"role": "assistant", **TEXT}


def chunk(delta=None, finish=None, used=None):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    usage = used and {"prompt_tokens": used[0], "completion_tokens": used[1], "total_tokens": sum(used)}
    return {"id": "c", "object": "chat.completion.chunk", "choices": choices, "usage": usage}


@pytest.mark.parametrize(
    ("chunks", "tokens"),
    [
        ([chunk(OPENING), chunk({}, None, (10, 5)), chunk({}, "stop")], (10, 5)),
        ([chunk(OPENING), chunk({}, None, (10, 5)), chunk(TEXT), chunk({}, "stop")], None),
        ([chunk(used=(10, 1)), chunk(OPENING), chunk({}, "stop")], None),
        ([chunk(used=(10, 1)), chunk(OPENING), chunk({}, "stop", (10, 5))], (10, 5)),
        ([chunk(OPENING), chunk(used=(10, 1)), chunk(TEXT), chunk({}, "stop", (10, 5))], (10, 5)),
        ([chunk(used=(10, 0))], (10, None)),
        ([chunk(OPENING, None, (10, 0)), chunk({}, "stop", (0, 5))], (10, 5)),
        (
            [chunk(OPENING, None, (10, 1)), chunk(TEXT, None, (10, 1)), chunk(TEXT, "stop", (10, 1))],
            (10, None),
        ),
        ([chunk(OPENING, "null", (10, 1))], None),
    ],
)
def test_usage_anywhere_in_a_chat_stream(chunks, tokens):
    assert Read("openai-chat", chunks).tokens == [tokens]
    assert live("openai-chat", chunks)[0].usage == one_call("openai-chat", *chunks).usage


def saying(said, finish="stop"):
    return {"choices": [{"message": said, "finish_reason": finish}]}


def with_parts(*parts):
    return {"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}


NO_TOKENS = {"input_tokens": 0, "output_tokens": 0}
DIRECT = {"caller": {"type": "direct"}}


@pytest.mark.parametrize(
    ("format", "record", "tokens"),
    [
        ("openai-chat", chat(prompt_tokens=0, completion_tokens=0) | saying({}), None),
        ("openai-chat", chat(completion_tokens=0) | saying({}), (100, 0)),
        ("openai-chat", chat(completion_tokens=0) | saying({}, "length"), (100, None)),
        ("openai-chat", chat(completion_tokens=0) | saying({"images": [SECRET]}), (100, None)),
        ("openai-responses", response(**NO_TOKENS) | {"status": "failed"}, None),
        ("openai-responses", response(**NO_TOKENS) | {"output": [{"type": "reasoning"}]}, None),
        ("openai-responses", response(**NO_TOKENS) | {"output": [{"type": "function_call", **DIRECT}]}, None),
        ("anthropic", message(**NO_TOKENS) | {"content": []}, None),
        ("anthropic", message(**NO_TOKENS) | {"content": [DIRECT], "stop_reason": "tool_use"}, None),
        ("gemini", gemini(candidatesTokenCount=None) | with_parts({"inlineData": SECRET}), (100, None)),
        (
            "gemini",
            gemini(candidatesTokenCount=0) | with_parts({"text": SECRET, "thought": True}),
            (100, None),
        ),
    ],
)
def test_zeros_are_placeholders_wherever_the_model_did_work(format, record, tokens):
    assert Read(format, [record]).tokens == [tokens]


def cached_stream(**final):
    start = message(fresh=100, read=900, output=1) | {"content": [], "stop_reason": None}
    return [{"type": "message_start", "message": start}, *message_stream(**final)[1:]]


@pytest.mark.parametrize(
    ("format", "records", "counts"),
    [
        ("openai-chat", [chat(input_tokens_details={"cached_tokens": 60})], (100, 10, 60)),
        ("openai-chat", [chat(thoughts_token_count=400)], (100, 410, None)),
        ("openai-chat", [chat(input_tokens=900)], (None, 10, None)),
        ("openai-chat", [chat(input_tokens=900, total_tokens=110)], (100, 10, None)),
        ("openai-chat", [chat(cached_tokens=500, cache_read_input_tokens=600)], (None, 10, None)),
        ("anthropic", [message(read=80, prompt_tokens=100)], (100, 10, 80)),
        ("anthropic", [message(read=80, prompt_tokens=180)], (180, 10, 80)),
        ("anthropic", [message(cached_tokens=80)], (None, 10, 80)),
        ("anthropic", cached_stream(input_tokens=1000), (1000, 10, 900)),
        ("anthropic", cached_stream(input_tokens=1000, cache_read_input_tokens=0), (1000, 10, 900)),
        ("anthropic", cached_stream(input_tokens=1200, cache_read_input_tokens=0), (None, 10, None)),
        ("anthropic", [cached_stream()[0], *cached_stream()], (1000, 10, 900)),
        ("gemini", [gemini(finish=1)], (100, 10, 0)),
        ("gemini", [gemini(), {"responseId": "g-1", **with_parts({"text": ""})}], (100, 10, 0)),
    ],
)
def test_counts_under_other_names_or_stated_twice(format, records, counts):
    usage = one_call(format, *records).usage
    assert (usage.input_tokens, usage.output_tokens, usage.cache_read_input_tokens) == counts


def test_gemini_omits_zeros_so_a_count_that_we_do_not_know_needs_a_total():
    assert Read("gemini", [gemini(hiddenTokenCount=7)]).tokens == [None]
    assert Read("gemini", [gemini(hiddenTokenCount=7, totalTokenCount=110)]).tokens == [(100, 10)]


@pytest.mark.parametrize(
    ("parts", "output", "joined"),
    [
        ([{"text": SECRET}] * 2, 10, True),
        ([{"text": SECRET, "thought": True}, {"text": SECRET}], 10, False),
        ([{"text": SECRET, "thought": True}, {"text": SECRET}], 70_000, True),
        ([{"text": SECRET}], 70_000, False),
    ],
)
def test_a_reply_that_geminis_sdk_saved_may_be_several_requests(parts, output, joined):
    usage = {"prompt_token_count": 100, "candidates_token_count": output}
    call = one_call("gemini", with_parts(*parts) | {"usage_metadata": usage})
    assert (call.usage.output_tokens, bool(call.multi_pass), bool(call.price_context)) == (
        output,
        joined,
        joined,
    )


@pytest.mark.parametrize("id", ["a", "b"])
def test_a_saved_stream_that_geminis_sdk_continued_counts_its_first_request_once(id):
    first = gemini("a", None, promptTokenCount=40, candidatesTokenCount=4)
    first["candidates"][0]["continuationToken"] = SECRET
    call = one_call("gemini", first, gemini(id))
    assert (call.usage.input_tokens, call.multi_pass, call.price_context) == (
        100,
        True,
        {"requests": "joined"},
    )


def test_a_tool_that_bedrock_ran_is_billed():
    content = [{"toolUse": {"name": "nova_grounding", "type": "server_tool_use"}}]
    call = one_call("bedrock", converse() | {"output": {"message": {"content": content}}})
    assert (call.billed_units, call.multi_pass) == ({"other_tool_calls": 1}, True)


def test_streams_with_one_id_and_no_marks_have_no_total():
    chunks = [chunk(TEXT), chunk(used=(10, 5)), chunk(TEXT), chunk(used=(20, 7))]
    assert Read("openai-chat", chunks).outcomes[0].observation_count is None
