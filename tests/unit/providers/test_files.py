"""Files as people save them: read rightly, or reported, and never too low."""

import copy
import json
import tracemalloc
from collections import deque
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.processes import run_cli
from tests.unit.providers.records import (
    CALLS,
    SECRET,
    Read,
    assistant,
    chat,
    chat_stream,
    claude_usage,
    codex_turn,
    gemini,
    message,
    message_stream,
    result,
)
from turnstream import TurnstreamError
from turnstream.files import read_file
from turnstream.providers.formats import FILE_FORMATS

EXAMPLES = {format: [whole("a"), *stream("b")] for format, (whole, stream) in CALLS.items()} | {
    "codex": codex_turn("1", (500, 500), status="failed", info={"httpConnectionFailed": {}}),
    "claude-sdk": [assistant("m1"), result(is_error=True)],
}
EXAMPLES["anthropic"].append(
    message("c", iterations=[claude_usage(type="compaction"), claude_usage(type="message")])
)
LAYOUTS = {
    "pretty": lambda records: "\n".join(json.dumps(one, indent=2) for one in records),
    "array": json.dumps,
    "pretty array": lambda records: json.dumps(records, indent="\t"),
    "array, one a line": lambda records: "[\n" + ",\n".join(map(json.dumps, records)) + "\n]",
    "streamed array": lambda records: (
        "[" + "\n,\n".join(json.dumps(one, indent=2) for one in records) + "\n]"
    ),
    "hugging array": lambda records: "[" + ", ".join(json.dumps(one, indent=2) for one in records) + "]",
    "events": lambda records: (
        "".join(f": hi\nevent: x\ndata: {json.dumps(one)}\n\n" for one in records) + "data: [DONE]"
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("format", FILE_FORMATS)
def test_every_layout_gives_the_same_events(format, layout):
    read = Read(format, LAYOUTS[layout](EXAMPLES[format]).encode())
    assert not read.problems
    assert read.outcomes and read.events == Read(format, EXAMPLES[format]).events


def test_brackets_and_oddities_in_content_do_not_matter():
    body = {**chat(), "text": '}}] \\" {\ud83d\\', "logprob": float("-inf")}
    assert Read("openai-chat", json.dumps([body, chat("b")], indent=1).encode()).tokens == [(100, 10)] * 2


@pytest.mark.parametrize("layout", ["pretty array", "array, one a line", "streamed array", "array"])
def test_an_array_cut_anywhere_is_reported_and_never_totals(layout):
    text = LAYOUTS[layout]([chat("a"), chat("b")]).encode()
    for length in range(1, len(text)):
        read = Read("openai-chat", text[:length])
        assert read.problems
        assert not read.events or read.summary.usage.input_tokens is None


@pytest.mark.parametrize(
    ("line", "detail"),
    [
        (b'{"id":"x","choices":[{', "record: expected JSON; the object is cut short"),
        (b'{"id":"' + SECRET.encode(), "record: expected JSON; Unterminated string"),
        (b'{"id":"\xff"}', "record: expected UTF-8 (byte 7)"),
        (b"17", "record: expected a JSON object"),
        (b'{"a":' + b"[" * 100_000 + b"1}", "record: expected less nesting"),
        (
            json.dumps(message()).encode(),
            "record: expected the openai-chat format; this looks like anthropic",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_line_leaves_the_turn_without_a_total(line, detail):
    read = Read("openai-chat", [chat("a"), line, chat("b")])
    assert (read.tokens, read.summary.unknown_reason) == ([(100, 10)] * 2, "missing_observations")
    ((number, found),) = read.problems
    assert number == 2 and found.startswith(detail)


@pytest.mark.parametrize("format", FILE_FORMATS)
def test_another_format_is_refused_and_makes_no_turn(format):
    for other in set(FILE_FORMATS) - {format}:
        read = Read(format, EXAMPLES[other])
        assert read.problems and not read.events, other


def test_no_lines_make_no_turn_and_an_unknown_format_is_refused():
    assert not Read("gemini", b"").events
    with pytest.raises(TurnstreamError, match="expected one of openai-chat"):
        read_file("openai", [])


@pytest.mark.parametrize("format", CALLS)
def test_the_job_comes_from_the_first_response(format):
    stream = CALLS[format][1]
    jobs = Read(format, stream("a")).jobs
    assert Read(format, stream("a") + stream("b")).jobs == jobs
    assert Read(format, [b"junk", {"error": {"code": 429}}, *stream("a")]).jobs == jobs
    assert Read(format, stream("b")).jobs != jobs


def test_a_repeated_response_is_one_call_and_a_reused_id_is_two():
    records = [chat(), chat(), *chat_stream(), chat(prompt_tokens=200), *chat_stream(prompt_tokens=300)]
    read = Read("openai-chat", [*records, chat(prompt_tokens=200)])
    assert (read.tokens, read.outcomes[0].status) == ([(100, 10), (200, 10), (300, 10)], "completed")
    assert Read("openai-chat", [chat(None), chat(None)]).tokens == [(100, 10)] * 2


def test_a_final_message_without_its_streams_details_is_the_same_call():
    read = Read("anthropic", [*message_stream(output_tokens_details={"thinking_tokens": 4}), message()])
    assert (read.tokens, read.outcomes[0].status) == ([(100, 10)], "completed")


@pytest.mark.parametrize(
    ("format", "records", "at_least"),
    [
        ("openai-chat", [chat(), chat(completion_tokens=20)], (100, 10)),
        ("anthropic", [*message_stream(input_tokens=900), message()], (900, 10)),
        ("gemini", [gemini(None, candidatesTokenCount=output) for output in (3, 7, 10)], (100, 10)),
        ("gemini", [gemini(None), gemini(None, toolUsePromptTokenCount=5)], (105, 10)),
        ("gemini", [{**gemini(None), "usageMetadata": None}, gemini(None)], (100, 10)),
        ("gemini", [gemini(), gemini(promptTokenCount=200)], (200, 10)),
    ],
)
def test_what_may_be_one_call_or_two_counts_once_and_has_no_total(format, records, at_least):
    read = Read(format, records)
    (seen,) = read.summary.observed_by_model
    assert (seen.call_count, seen.usage.input_tokens, seen.usage.output_tokens) == (1, *at_least)
    assert read.summary.accounting == "unknown"


def test_gemini_replies_without_ids_are_apart_if_the_prompt_changes_or_the_output_falls():
    last = gemini(None, promptTokenCount=200, candidatesTokenCount=4)
    read = Read("gemini", [gemini(None), gemini(None, promptTokenCount=200), last])
    assert (read.tokens, read.outcomes[0].status) == ([(100, 10), (200, 10), (200, 4)], "completed")


def test_a_chunk_added_to_a_counted_call_does_not_rename_the_job():
    trailer = {**gemini(None, candidatesTokenCount=12), "candidates": None}
    assert Read("gemini", [gemini(None), trailer]).jobs == Read("gemini", [gemini(None)]).jobs


@pytest.mark.parametrize("created", [1767225600, 1767225600_000])
def test_events_take_the_providers_time(created):
    assert {one.occurred_at for one in Read("openai-chat", [{**chat(), "created": created}]).events} == {
        datetime(2026, 1, 1, tzinfo=UTC)
    }


def test_a_long_pretty_array_is_read_in_little_memory():
    def lines():
        yield b"["
        for number in range(300):
            yield from (
                json.dumps({**chat(f"c{number}"), "text": "x" * 50_000}, indent=1).encode().splitlines()
            )
            yield b","
        yield b"]"

    tracemalloc.start()
    ((_, last),) = deque(read_file("openai-chat", enumerate(lines(), 1)), maxlen=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert last.outcome.observation_count == 300
    assert peak < 1_500_000  # a tenth of the file


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


ODD = st.sampled_from(
    [None, True, -1, 2**70, 1.5, "", "é" * 200, "\ud800", [], [[]], [SECRET], {}, {"a": SECRET}]
)


@settings(max_examples=600)
@given(st.sampled_from(FILE_FORMATS), st.lists(st.tuples(st.integers(0, 999), ODD), min_size=1, max_size=4))
def test_odd_values_anywhere_give_valid_events_or_problems(format, changes):
    records = copy.deepcopy(EXAMPLES[format])
    for index, odd in changes:
        found = list(places(records))
        container, key = found[index % len(found)]
        container[key] = copy.deepcopy(odd)
    read = Read(format, records)  # which checks each event and problem
    assert all(line >= 1 for line, _ in read.problems)


def test_summarize_reads_a_format_and_names_the_bad_line(tmp_path):
    (tmp_path / "turn.json").write_text(LAYOUTS["pretty array"]([chat("a"), chat("b")]))
    (tmp_path / "bad.jsonl").write_text(f"{json.dumps(chat('c'))}\n{SECRET}\n")
    done = run_cli({}, "summarize", "--from", "openai-chat", tmp_path / "turn.json", tmp_path / "bad.jsonl")
    totals = [json.loads(line)["usage"]["usage"]["input_tokens"] for line in done.stdout.splitlines()]
    assert (done.returncode, totals) == (1, [200, None])
    assert "bad.jsonl:2" in done.stderr and SECRET not in done.stdout + done.stderr
