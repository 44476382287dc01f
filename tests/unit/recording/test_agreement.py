"""The library and the file reader give the same summary of the same records."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict, replace

from tests.support.recorded import Recorded, summarize
from tests.unit.providers import records
from turnstream.files import read_file
from turnstream.model.decoding import Unreadable

# A file has no ids of its own, and its times are the replies'.
_OWN = ("id", "runtime_job_id", "session_id", "turn_id", "trace_id", "started_at", "ended_at")
_INPUT = {
    "openai-chat": "prompt_tokens",
    "openai-responses": "input_tokens",
    "anthropic": "fresh",
    "gemini": "promptTokenCount",
}
_OUTPUT = {
    "openai-chat": "completion_tokens",
    "openai-responses": "output_tokens",
    "anthropic": "output",
    "gemini": "candidatesTokenCount",
}


def whole(format, id, input, output):
    if format == "bedrock":
        return records.converse(id, inputTokens=input, outputTokens=output, totalTokens=input + output)
    return records.CALLS[format][0](id, **{_INPUT[format]: input, _OUTPUT[format]: output})


@st.composite
def turns(draw):
    """A format, and for each call a response or the list of a stream's chunks."""
    format = draw(st.sampled_from(list(records.CALLS)))
    replies = [whole(format, "first", 100, 10)]
    kinds = st.sampled_from(["whole", "whole", "stream", "cut", "error", "refusal", "unreadable", "special"])
    for number, kind in enumerate(draw(st.lists(kinds, max_size=6))):
        stream = records.CALLS[format][1](f"stream-{number}")
        # In a file, an error that follows a cut stream is that stream's own.
        is_clear = not isinstance(replies[-1], list) or len(replies[-1]) == len(stream)
        # Gemini's chunks look like responses, so in a file those under one id are one stream.
        id = (
            f"own-{number}"
            if format == "gemini"
            else draw(st.sampled_from(["first", "other", f"own-{number}"]))
        )
        if kind == "whole":
            replies.append(
                whole(format, id, draw(st.sampled_from([100, 200])), draw(st.sampled_from([10, 20])))
            )
        elif kind == "stream":
            replies.append(stream)
        elif kind == "cut" and (is_clear or format != "gemini"):
            replies.append(stream[: draw(st.integers(1, 2))])
        elif kind in ("error", "refusal") and is_clear and isinstance(replies[-1], dict):
            if "unknown" not in replies[-1]:
                replies.append({"error": {"type": "api_error" if kind == "error" else "rate_limit_error"}})
        elif kind == "unreadable":
            replies.append({"unknown": records.SECRET})
        elif kind == "special" and format == "anthropic":
            passes = [records.claude_usage(900, 90, type="compaction"), records.claude_usage(type="message")]
            replies.append(records.message(id, iterations=passes))
        elif kind == "special" and format == "openai-responses":
            status = draw(st.sampled_from(["queued", "incomplete"]))
            replies.append({**records.response(id), "status": status})
    return format, replies


def comparable(summary):
    lines = sorted(repr(replace(line, period_start=None)) for line in summary.lines)
    return {field: value for field, value in asdict(summary).items() if field not in _OWN} | {"lines": lines}


@settings(max_examples=400, derandomize=True, deadline=None)
@given(turns())
def test_the_library_and_a_file_agree(drawn):
    format, replies = drawn
    with Recorded() as emitter, emitter.turn(session_id="s") as turn:
        for reply in replies:
            turn.observe(reply, format=format)
    rows = [row for reply in replies for row in (reply if isinstance(reply, list) else [reply])]
    found = read_file(format, enumerate((json.dumps(row).encode() for row in rows), 1))
    (of_file,) = summarize(event for _, event in found if not isinstance(event, Unreadable))
    assert comparable(emitter.summary(turn)) == comparable(of_file)
