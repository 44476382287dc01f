"""Batch results and Realtime sessions are read. Objects that only resemble a reply are refused."""

import pytest

from tests.unit.providers.records import SECRET, Read, chat, message, response
from turnstream.providers.formats import FILE_FORMATS

LOOKALIKES = {
    "Pydantic AI": {
        "parts": [{"content": SECRET, "part_kind": "text"}],
        "usage": {"input_tokens": 1000, "cache_read_tokens": 900, "output_tokens": 5},
        "kind": "response",
    },
    "Pydantic AI's usage": {"usage": {"input_tokens": 1000, "cache_read_tokens": 900, "output_tokens": 5}},
    "Vercel's usage": {
        "usage": {"inputTokens": 1000, "outputTokens": 5, "totalTokens": 1005, "cachedInputTokens": 900}
    },
    "Vercel's result": {"finishReason": "stop", "usage": {"inputTokens": 1000, "outputTokens": 5}},
    "LangChain": {
        "type": "ai",
        "content": SECRET,
        "response_metadata": {"stop_reason": "end_turn"},
        "usage_metadata": {"input_tokens": 1000, "output_tokens": 5, "total_tokens": 1005},
    },
    "AutoGen": {"content": SECRET, "usage": {"prompt_tokens": 10, "completion_tokens": 0}, "cached": False},
    "an Agents SDK run": {"usage": {"requests": 3, "input_tokens": 1000, "output_tokens": 5}},
    "an Assistants run": {"object": "thread.run", "usage": {"prompt_tokens": 1000, "completion_tokens": 5}},
    "a batch": {"object": "batch", "usage": {"input_tokens": 1000, "output_tokens": 5}},
    "an output item": {"type": "message", "role": "assistant", "content": [{"text": SECRET}]},
}


@pytest.mark.parametrize("format", FILE_FORMATS)
@pytest.mark.parametrize("shape", LOOKALIKES)
def test_a_frameworks_object_is_refused_without_a_guess(shape, format):
    read = Read(format, [LOOKALIKES[shape]])
    assert (read.events, read.problems) == ([], [(1, f"record: expected the {format} format")])


def openai_line(number, body=None, status=200, error=None):
    reply = body and {"status_code": status, "request_id": "r", "body": body}
    return {"id": f"batch_req_{number}", "custom_id": SECRET, "response": reply, "error": error}


def anthropic_line(kind, **more):
    return {"custom_id": SECRET, "result": {"type": kind, **more}}


@pytest.mark.parametrize(("format", "reply"), [("openai-chat", chat), ("openai-responses", response)])
def test_openais_batch_results(format, reply):
    lines = [
        openai_line(1, reply("a")),
        openai_line(2, error={"code": "batch_expired", "message": SECRET}),
        openai_line(3, {"error": {"message": SECRET}}, 429),
        openai_line(4, {"error": {"message": SECRET}}, 400),
        openai_line(5, reply("b")),
    ]
    read = Read(format, lines)
    assert (read.problems, read.tokens) == ([], [(100, 10), None, (100, 10)])
    assert read.observations[1].failure_cause == "invalid_request"
    assert all(one.price_context == {"processing": "batch"} for one in read.observations)


def test_anthropics_batch_results():
    lines = [
        anthropic_line("succeeded", message=message("a")),
        anthropic_line("expired"),
        anthropic_line("canceled"),
        anthropic_line("errored", error={"type": "error", "error": {"type": "overloaded_error"}}),
        anthropic_line("errored", error={"type": "error", "error": {"type": "api_error"}}),
        anthropic_line("succeeded", message=message("b")),
    ]
    read = Read("anthropic", lines)
    assert (read.problems, read.tokens) == ([], [(100, 10), None, (100, 10)])
    assert read.observations[0].price_context == {"processing": "batch"}


@pytest.mark.parametrize("format", ["codex", "claude-sdk", "openai-responses", "anthropic"])
def test_a_batch_line_is_named_by_the_reply_in_it(format):
    ((_, problem),) = Read(format, [openai_line(1, chat())]).problems
    assert problem.endswith("this looks like openai-chat")


def test_embeddings_have_no_output():
    body = {"object": "list", "model": "small", "data": [{"object": "embedding", "embedding": [0.5]}]}
    usages = [{"prompt_tokens": 11}, {"total_tokens": 11}, {"prompt_tokens": 0, "total_tokens": 0}]
    read = Read("openai-chat", [body | {"usage": usage} for usage in usages])
    assert read.tokens == [(11, 0), (11, 0), (None, 0)]


def test_a_realtime_session_with_a_transcription_in_the_middle_of_a_response():
    usage = {"input_tokens": 100, "output_tokens": 10, "input_token_details": {"audio_tokens": 80}}
    heard = {
        "type": "conversation.item.input_audio_transcription.completed",
        "item_id": "i",
        "transcript": SECRET,
    }
    events = [
        {"type": "session.created", "session": {"instructions": SECRET}},
        {"type": "response.created", "response": {"id": "r", "status": "in_progress"}},
        heard | {"usage": {"input_tokens": 7, "output_tokens": 2}},
        {"type": "response.output_audio.delta", "response_id": "r", "delta": "AAAA"},
        {"type": "response.done", "response": {"id": "r", "status": "completed", "usage": usage}},
        {"type": "rate_limits.updated", "rate_limits": []},
    ]
    read = Read("openai-responses", events)
    assert (read.problems, read.tokens) == ([], [(100, 10), (7, 2)])
    assert read.observations[0].billed_units == {"input_audio_tokens": 80}
