"""An answer as Anthropic's, Google's and Amazon's APIs give it."""

import base64
import json


def message(answer):
    content = [
        {"type": "tool_use", "id": id, "name": name, "input": given} for id, name, given in answer.tool_calls
    ] or [{"type": "text", "text": answer.text}]
    usage = {
        "input_tokens": answer.input_tokens - answer.cached_tokens,
        "cache_read_input_tokens": answer.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": answer.output_tokens,
    }
    head = {"id": answer.id, "type": "message", "role": "assistant", "model": answer.model}
    stop = {"stop_reason": "tool_use" if answer.tool_calls else "end_turn", "stop_sequence": None}
    return head | stop | {"content": content, "usage": usage}


def message_stream(answer):
    whole = message(answer)
    start = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": whole | start}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": piece} for piece in answer.pieces]
        else:
            empty = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": answer.output_tokens}}
    yield {"type": "message_stop"}


def invoked_message_stream(answer):
    for event in message_stream(answer):
        yield {"chunk": {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}}


def titan_embeddings(answer):
    return {"embedding": [0.25] * answer.reply.chunks, "inputTextTokenCount": answer.input_tokens}


def _gemini(answer, parts, is_last):
    candidate = {"content": {"role": "model", "parts": parts}, "index": 0}
    usage = {"promptTokenCount": answer.input_tokens, "totalTokenCount": answer.input_tokens}
    if is_last:
        candidate["finishReason"] = "STOP"
        usage["candidatesTokenCount"] = answer.output_tokens
        usage["totalTokenCount"] += answer.output_tokens
    if answer.cached_tokens:
        usage["cachedContentTokenCount"] = answer.cached_tokens
    head = {"modelVersion": answer.model, "responseId": answer.id}
    return {"candidates": [candidate], "usageMetadata": usage} | head


def gemini(answer):
    calls = [{"functionCall": {"name": name, "args": given}} for _, name, given in answer.tool_calls]
    return _gemini(answer, calls or [{"text": answer.text}], True)


def gemini_stream(answer):
    if answer.tool_calls:
        yield gemini(answer)
    for number, piece in enumerate(answer.pieces, 1):
        yield _gemini(answer, [{"text": piece}], number == len(answer.pieces))


def gemini_embeddings(answer):
    embedding = {"values": [0.25] * answer.reply.chunks}
    found = {"embeddings": [embedding]} if "requests" in answer.request.json else {"embedding": embedding}
    return found | {"usageMetadata": {"promptTokenCount": answer.input_tokens}}


def converse(answer):
    content = [
        {"toolUse": {"toolUseId": id, "name": name, "input": given}} for id, name, given in answer.tool_calls
    ] or [{"text": answer.text}]
    usage = {
        "inputTokens": answer.input_tokens - answer.cached_tokens,
        "outputTokens": answer.output_tokens,
        "totalTokens": answer.input_tokens + answer.output_tokens,
    }
    if answer.cached_tokens:
        usage["cacheReadInputTokens"] = answer.cached_tokens
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": "tool_use" if answer.tool_calls else "end_turn",
        "usage": usage,
        "metrics": {"latencyMs": 1},
    }


def converse_stream(answer):
    whole = converse(answer)
    yield {"messageStart": {"role": "assistant"}}
    for index, (id, name, given) in enumerate(answer.tool_calls):
        at = {"contentBlockIndex": index}
        yield {"contentBlockStart": at | {"start": {"toolUse": {"toolUseId": id, "name": name}}}}
        yield {"contentBlockDelta": at | {"delta": {"toolUse": {"input": json.dumps(given)}}}}
        yield {"contentBlockStop": at}
    for piece in answer.pieces:
        yield {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": piece}}}
    if answer.pieces:
        yield {"contentBlockStop": {"contentBlockIndex": 0}}
    yield {"messageStop": {"stopReason": whole["stopReason"]}}
    yield {"metadata": {"usage": whole["usage"], "metrics": whole["metrics"]}}
