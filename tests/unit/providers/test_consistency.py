"""A placeholder or a contradiction never becomes a number, in any format."""

import json
from functools import reduce
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.providers.records import (
    CALLS,
    SECRET,
    Read,
    chat,
    chat_stream,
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
from turnstream.providers.consistency import checked_usage
from turnstream.providers.formats import CALL_READERS

CASES = [
    json.loads(line) for line in Path(__file__).with_name("faulty_replies.jsonl").read_text().splitlines()
]
TEXT = [{"type": "message", "content": [{"type": "output_text", "text": SECRET}]}]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["what"])
def test_replies_rebuilt_from_bug_reports(case):
    read = Read(case["format"], case["rows"])
    assert not read.problems
    for path, right in case["right"].items():
        found = reduce(getattr, path.split("."), read.summary)
        assert found == right or (found is None and case.get("or_null")), path


@pytest.mark.parametrize(
    ("stated", "flags", "reading"),
    [
        ((100, 10, 60, 5, 4, 110), {}, (100, 10)),
        ((100, 10, None, None, None, 0), {}, (100, 10)),
        ((100, 10, None, None, None, 90), {}, None),
        ((10, 5, 1000, 0, None, None), {}, (1010, 5)),
        ((10, 5, 1000, 0, None, 15), {}, (None, 5)),
        ((1010, 5, 1000, 200, None, 1215), {}, (1210, 5)),
        ((100, 10, None, None, 50, None), {}, (100, 60)),
        ((100, 10, None, None, 50, 110), {}, (100, None)),
        ((100, 50, 40, None, 40, 190), {}, (None, None)),
        ((100, 10, None, None, 0, 150), {}, None),
        ((0, 0, None, None, None, 500), {}, None),
        ((0, 7, 0, 0, None, 7), {}, (None, 7)),
        ((0, 0, 0, 0, 0, 0), {}, (0, 0)),
        ((100, None, None, None, None, 100), {}, (100, 0)),
        ((100, 0, None, None, None, 100), {"has_text": True}, (100, None)),
        ((0, 5, 900, 0, None, None), {"cache_apart": True, "has_text": True}, (900, 5)),
        ((100, 10, 60, 0, None, 110), {"cache_apart": True}, (100, 10)),
        ((100, 10, 900, 0, None, 110), {"cache_apart": True}, (None, 10)),
        ((100, 50, 0, None, 40, 150), {"reasoning_apart": True}, (100, 50)),
        ((100, 50, 0, None, 40, 999), {"reasoning_apart": True}, (None, None)),
    ],
)
def test_the_one_reading_or_null(stated, flags, reading):
    usage = checked_usage(*stated, **flags)
    assert (usage and (usage.input_tokens, usage.output_tokens)) == reading


SMALL = st.none() | st.integers(0, 6)


@given(st.tuples(*[SMALL] * 5, st.none() | st.integers(0, 20)), st.booleans(), st.booleans(), st.booleans())
def test_whatever_is_kept_agrees(stated, cache_apart, reasoning_apart, has_text):
    usage = checked_usage(
        *stated, cache_apart=cache_apart, reasoning_apart=reasoning_apart, has_text=has_text
    )
    if usage is None or not usage.input_includes_cache:
        return
    input, output, total = usage.input_tokens, usage.output_tokens, stated[5]
    assert input is None or input >= (usage.cache_read_input_tokens or 0) + (
        usage.cache_write_input_tokens or 0
    )
    assert output is None or output >= (usage.reasoning_output_tokens or 0)
    assert not (has_text and 0 in (input, output))
    assert not total or None in (input, output) or input + output == total


def zeroed(value):
    if isinstance(value, list):
        return list(map(zeroed, value))
    if not isinstance(value, dict):
        return value
    return {key: 0 if "oken" in key and type(one) is int else zeroed(one) for key, one in value.items()}


@pytest.mark.parametrize("format", CALLS)
def test_zeros_beside_text_are_placeholders(format):
    whole, stream = CALLS[format]
    assert Read(
        format, [zeroed({**whole(), "output": TEXT} if "responses" in format else whole())]
    ).tokens == [None]
    assert Read(format, zeroed(stream())).tokens == [None]


def test_a_programs_tool_call_truly_uses_nothing():
    call = [{"type": "function_call", "name": "look"}]
    assert Read("openai-responses", [zeroed({**response(), "output": call})]).tokens == [(0, 0)]
    assert Read("openai-responses", [{**response(output_tokens=0), "output": call}]).tokens == [(100, None)]


@pytest.mark.parametrize(
    ("format", "record"),
    [
        ("openai-chat", chat(total_tokens=50)),
        ("openai-responses", response(total_tokens=50)),
        ("anthropic", message(total_tokens=50)),
        ("gemini", gemini(totalTokenCount=50)),
        ("bedrock", converse(totalTokens=50)),
    ],
)
def test_a_total_below_its_parts_leaves_no_count(format, record):
    assert Read(format, [record]).tokens == [None]


def running_chat(*counts):
    pairs = zip(chat_stream()[1:], counts, strict=True)
    return [
        {**chunk, "usage": {"prompt_tokens": one[0], "completion_tokens": one[1]}} for chunk, one in pairs
    ]


def anthropic_deltas(*outputs):
    *start, delta, stop = message_stream()
    return [*start, *({**delta, "usage": {"output_tokens": one}} for one in outputs), stop]


@pytest.mark.parametrize(
    ("format", "records", "tokens"),
    [
        ("openai-chat", running_chat((100, 5), (100, 10), (0, 0)), (100, 10)),
        ("openai-chat", running_chat((100, 5), (100, 10), (100, 1)), (100, None)),
        ("openai-chat", running_chat((100, 5), (100, 10), (40, 10)), (None, 10)),
        ("gemini", [*gemini_stream()[:2], gemini(candidatesTokenCount=2)], (100, None)),
        ("gemini", [*gemini_stream(), {**zeroed(gemini()), "candidates": []}], (100, 10)),
        ("anthropic", message_stream(input_tokens=40), (None, 10)),
        ("anthropic", message_stream(input_tokens=40, cache_read_input_tokens=60), (100, 10)),
        ("anthropic", anthropic_deltas(10, 0), (100, 10)),
        ("anthropic", anthropic_deltas(10, 4), (100, None)),
    ],
)
def test_a_running_count_never_falls(format, records, tokens):
    assert Read(format, records).tokens == [tokens]


@pytest.mark.parametrize(("other", "read"), [(0, 60), (60, 60), (50, None)])
def test_two_spellings_of_the_cache_read(other, read):
    details = {"cached_tokens": 60}
    for format, record in [
        ("openai-chat", chat(prompt_tokens_details=details, cache_read_input_tokens=other)),
        ("openai-responses", response(input_tokens_details=details, cache_read_input_tokens=other)),
        ("bedrock", converse(totalTokens=None, cacheReadInputTokens=other, cacheReadInputTokenCount=60)),
    ]:
        assert one_call(format, record).usage.cache_read_input_tokens == read


def test_a_count_under_the_other_apis_name_is_read_if_the_total_confirms_it():
    renamed = {"completion_tokens": 0, "output_tokens": 10}
    assert Read("openai-chat", [chat(**renamed, total_tokens=110)]).tokens == [(100, 10)]
    assert Read("openai-chat", [chat(**renamed, total_tokens=120)]).tokens == [(100, None)]


def test_geminis_replies_with_one_id_and_equal_counts_differ_by_their_time():
    replies = [gemini() | {"createTime": f"2026-06-01T10:0{minute}:00.123456Z"} for minute in (1, 1, 2)]
    read = Read("gemini", replies)
    assert (read.summary.call_count, read.events[0].occurred_at.minute) == (2, 1)


def test_bedrocks_metrics_that_contradict_the_message_leave_that_count_null():
    *start, stop = message_stream()
    metrics = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 100, "outputTokenCount": 12}}
    assert Read("anthropic", [*start, stop | metrics]).tokens == [(100, None)]


def live(format, chunks):
    """As capture and `observe` read a stream, skipping what the reader does not need."""
    reader, skipped = CALL_READERS[format](streaming=True), 0
    for number, chunk in enumerate(chunks):
        if not reader.needs(json.dumps(chunk).encode()):
            skipped += 1
        elif not reader.is_filler(chunk):
            assert not (number and reader.starts_anew(chunk))
            reader.feed(chunk)
    return reader.call(), skipped


@pytest.mark.parametrize(("format", "delta"), [("openai-chat", 1), ("openai-responses", 1), ("anthropic", 3)])
def test_only_the_first_chunk_of_text_is_needed(format, delta):
    chunks = CALLS[format][1]()
    call, skipped = live(format, chunks[:delta] + [chunks[delta]] * 100 + chunks[delta:])
    assert skipped >= 100
    assert call.usage == one_call(format, *chunks).usage


def test_a_stream_is_one_call_whatever_its_ids_say():
    chats = [{**chunk, "id": f"k{number}"} for number, chunk in enumerate(chat_stream())]
    responses = response_stream("a")[:2] + response_stream("b")[2:]
    geminis = [{**chunk, "responseId": f"k{number}"} for number, chunk in enumerate(gemini_stream())]
    for format, chunks in (("openai-chat", chats), ("openai-responses", responses), ("gemini", geminis)):
        assert live(format, chunks)[0].usage.output_tokens == 10
        assert Read(format, chunks).tokens == [(100, 10)]
    assert Read("gemini", geminis).outcomes[0].observation_count is None  # in a file it could be a retry


def test_interleaved_streams_that_no_role_opens_have_no_total():
    pairs = zip(chat_stream("a")[1:], chat_stream("b")[1:], strict=True)
    assert (
        Read("openai-chat", [chunk for pair in pairs for chunk in pair]).outcomes[0].observation_count is None
    )


@pytest.mark.parametrize(
    ("format", "chunks", "certain"),
    [
        ("anthropic", message_stream()[:4], ModelUsage(True, 100, None, 0, 0)),
        ("anthropic", message_stream()[:-1], ModelUsage(True, 100, 10, 0, 0)),
        ("anthropic", zeroed(message_stream()[:4]), None),
        ("gemini", gemini_stream()[:2], ModelUsage(True, 100, 7, 0, None, 0)),
        ("openai-chat", running_chat((100, 5), (100, 9), (100, 9))[:1], ModelUsage(True, 100, 5)),
        ("openai-chat", chat_stream()[:2], None),
        ("bedrock", converse_stream()[:3], None),
    ],
)
def test_a_cut_stream_keeps_what_was_certain(format, chunks, certain):
    call = one_call(format, *chunks)
    assert (call.usage, call.usage_at_least) == (None, certain)


def test_geminis_history_counts_only_the_rounds_at_its_end():
    asks, answers = (
        {"role": "model", "parts": [{"functionCall": {"name": "f"}}]},
        {"role": "user", "parts": [{"function_response": {"name": "f"}}]},
    )
    says = {"role": "user", "parts": [{"text": SECRET}]}
    history = [says, asks, answers, says, asks, answers, asks, answers]
    assert live("gemini", [gemini() | {"automatic_function_calling_history": history}])[0].unseen == 2
    assert live("gemini", [gemini() | {"automatic_function_calling_history": []}])[0].unseen == 0


def test_geminis_joined_continuations_fill_no_one_window():
    class Summed(dict):
        initial_prompt_token_count = 40

    whole = [gemini() | {"usageMetadata": Summed(gemini()["usageMetadata"])}]
    streamed = [gemini("a", None, promptTokenCount=40, candidatesTokenCount=4), gemini("b")]
    for chunks in (whole, streamed):
        call, _ = live("gemini", chunks)
        assert (call.usage.input_tokens, call.multi_pass, call.price_context) == (
            100,
            True,
            {"requests": "joined"},
        )
