"""Small responses and streams of each format. Every call takes 100 tokens in and 10 out unless told."""

import json

import msgspec

from turnstream import accounting
from turnstream.files import read_file
from turnstream.model.decoding import Unreadable, decode_event
from turnstream.model.events import ObservationEvent, OutcomeEvent

SECRET = "PRIVATE-CONTENT"


def chat(id="chatcmpl-1", **usage):
    message = {"role": "assistant", "content": SECRET}
    return {
        "id": id,
        "object": "chat.completion",
        "created": 1767225600,
        "model": "gpt-x",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, **usage},
    }


def chat_stream(id="chatcmpl-1", **usage):
    def chunk(choices, **more):
        return {**chat(id), "object": "chat.completion.chunk", "choices": choices, "usage": None, **more}

    return [
        chunk([{"index": 0, "delta": {"role": "assistant"}, "finish_reason": None}]),
        chunk([{"index": 0, "delta": {"content": SECRET}, "finish_reason": None}]),
        chunk([{"index": 0, "delta": {}, "finish_reason": "stop"}]),
        chunk([], usage=chat(**usage)["usage"]),
    ]


def response(id="resp_1", **usage):
    return {
        "id": id,
        "object": "response",
        "created_at": 1767225600,
        "status": "completed",
        "error": None,
        "model": "gpt-x",
        "instructions": SECRET,
        "output": [],
        "usage": {"input_tokens": 100, "output_tokens": 10, "input_tokens_details": {}, **usage},
    }


def response_stream(id="resp_1", **usage):
    return [
        {"type": "response.created", "response": {**response(id), "status": "in_progress", "usage": None}},
        {"type": "response.reasoning_summary_text.delta", "delta": SECRET},
        {"type": "response.completed", "response": response(id, **usage)},
    ]


def claude_usage(fresh=100, output=10, read=0, write=0, **more):
    cache = {"cache_read_input_tokens": read, "cache_creation_input_tokens": write}
    return {"input_tokens": fresh, "output_tokens": output, **cache, **more}


def message(id="msg_1", **usage):
    return {
        "id": id,
        "type": "message",
        "role": "assistant",
        "model": "claude-x",
        "content": [{"type": "text", "text": SECRET}],
        "stop_reason": "end_turn",
        "usage": claude_usage(**usage),
    }


def message_stream(id="msg_1", **final):
    return [
        {"type": "message_start", "message": {**message(id, output=1), "content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "ping"},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": SECRET}},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": 10, **final},
        },
        {"type": "message_stop"},
    ]


def gemini(id="g-1", finish="STOP", **usage):
    return {
        "responseId": id,
        "modelVersion": "gemini-x",
        "candidates": [{"content": {"parts": [{"text": SECRET}]}, "finishReason": finish}],
        "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 10, **usage},
    }


def gemini_stream(id="g-1"):
    return [gemini(id, None, candidatesTokenCount=3), gemini(id, None, candidatesTokenCount=7), gemini(id)]


def converse(id="b-1", **usage):
    return {
        "ResponseMetadata": {"RequestId": id},
        "output": {"message": {"content": [{"text": SECRET}]}},
        "stopReason": "end_turn",
        "usage": {"inputTokens": 100, "outputTokens": 10, "totalTokens": 110, **usage},
    }


def converse_stream(id="b-1"):
    return [
        {"messageStart": {"role": "assistant"}},
        {"contentBlockDelta": {"delta": {"text": f"{SECRET} {id}"}}},
        {"messageStop": {"stopReason": "end_turn"}},
        {"metadata": {"usage": converse()["usage"]}},
    ]


# By format: a response and a stream, each from an id.
CALLS = {
    "openai-chat": (chat, chat_stream),
    "openai-responses": (response, response_stream),
    "anthropic": (message, message_stream),
    "gemini": (gemini, gemini_stream),
    "bedrock": (converse, converse_stream),
}


def codex_usage(turn, total, last, window=200_000, thread="th"):
    def breakdown(tokens):
        return {"inputTokens": tokens, "cachedInputTokens": 0, "outputTokens": tokens // 100}

    usage = {"total": breakdown(total), "last": breakdown(last), "modelContextWindow": window}
    params = {"threadId": thread, "turnId": turn, "tokenUsage": usage}
    return {"method": "thread/tokenUsage/updated", "params": params}


def codex_turn(turn, *notifications, status="completed", info=None, thread="th"):
    def edge(method, **more):
        return {"method": method, "params": {"threadId": thread, "turn": {"id": turn, **more}}}

    error = info and {"message": SECRET, "codexErrorInfo": info}
    return [
        edge("turn/started", status="inProgress"),
        {"method": "item/agentMessage/delta", "params": {"delta": SECRET}},
        *(codex_usage(turn, *one, thread=thread) for one in notifications),
        edge("turn/completed", status=status, error=error),
    ]


def assistant(id, parent=None, **usage):
    inner = {**message(id, output=1, **usage), "stop_reason": None}
    return {"type": "assistant", "message": inner, "parent_tool_use_id": parent, "session_id": "se"}


def result(uuid="r-1", **more):
    return {
        "type": "result",
        "subtype": "success",
        "is_error": False,
        "result": SECRET,
        "session_id": "se",
        "uuid": uuid,
        "usage": claude_usage(9, 619, read=650, write=80),
        "modelUsage": {"claude-x": {"contextWindow": 1000}},
        **more,
    }


class Read:
    """What `read_file` gives for records, or for the bytes of a file. Checks what must always hold."""

    def __init__(self, format, records):
        if not isinstance(records, bytes):
            records = b"\n".join(
                one if isinstance(one, bytes) else json.dumps(one).encode() for one in records
            )
        lines = [
            (number, line.strip()) for number, line in enumerate(records.splitlines(), 1) if line.strip()
        ]
        found = list(read_file(format, lines))
        self.problems = [(line, one.detail) for line, one in found if isinstance(one, Unreadable)]
        self.events = [one for _, one in found if not isinstance(one, Unreadable)]
        self.observations = [one.observation for one in self.events if isinstance(one, ObservationEvent)]
        self.outcomes = [one.outcome for one in self.events if isinstance(one, OutcomeEvent)]
        self.jobs = list(dict.fromkeys(one.runtime_job_id for one in self.events))
        assert SECRET not in repr(self.problems)
        for event in self.events:
            assert SECRET not in repr(event)
            assert decode_event(msgspec.json.encode(event)) == event
        if format in CALLS and self.events:
            (count,) = [one.observation_count for one in self.outcomes]
            assert count is None or len(self.observations) <= count <= len(self.observations) + len(
                self.problems
            )

    @property
    def summary(self):
        arrivals = [(event.runtime_job_id.encode(), event, None, None) for event in self.events]
        rules = accounting.Rules(1, 1, 2, "off")
        (summary,) = accounting.apply(accounting.MemoryTurns(), arrivals, rules, None, 1).summaries
        return summary

    @property
    def tokens(self):
        """Each observation's input and output, or None."""
        return [one.usage and (one.usage.input_tokens, one.usage.output_tokens) for one in self.observations]


def one_call(format, *records):
    read = Read(format, records)
    assert not read.problems
    (observation,) = read.observations
    return observation
