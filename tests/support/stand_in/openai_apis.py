"""An answer as OpenAI's APIs give it."""

import json

CREATED = 1_790_000_000


def _chat_usage(answer):
    return {
        "prompt_tokens": answer.input_tokens,
        "completion_tokens": answer.output_tokens,
        "total_tokens": answer.input_tokens + answer.output_tokens,
        "prompt_tokens_details": {"cached_tokens": answer.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": 0},
    }


def _head(answer, kind):
    return {"id": answer.id, "object": kind, "created": CREATED, "model": answer.model}


def _chat_tool_calls(answer):
    return [
        {"index": n, "id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        for n, (id, name, given) in enumerate(answer.tool_calls)
    ]


def _chunks(answer, kind, choices):
    head = _head(answer, kind)
    counted = (answer.request.json.get("stream_options") or {}).get("include_usage")
    for choice in choices:
        yield (
            head
            | {"choices": [{"index": 0, "finish_reason": None} | choice]}
            | ({"usage": None} if counted else {})
        )
    if counted:
        yield head | {"choices": [], "usage": _chat_usage(answer)}
    yield "[DONE]"


def chat(answer):
    message = {"role": "assistant", "content": answer.text or None}
    if answer.tool_calls:
        message["tool_calls"] = _chat_tool_calls(answer)
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if answer.tool_calls else "stop"}
    return _head(answer, "chat.completion") | {"choices": [choice], "usage": _chat_usage(answer)}


def chat_stream(answer):
    deltas = [{"role": "assistant", "content": ""}, *({"content": piece} for piece in answer.pieces)]
    deltas += [{"tool_calls": [call]} for call in _chat_tool_calls(answer)]
    last = {"delta": {}, "finish_reason": "tool_calls" if answer.tool_calls else "stop"}
    return _chunks(answer, "chat.completion.chunk", [*({"delta": delta} for delta in deltas), last])


def completion(answer):
    choice = {"index": 0, "text": answer.text, "finish_reason": "stop"}
    return _head(answer, "text_completion") | {"choices": [choice], "usage": _chat_usage(answer)}


def completion_stream(answer):
    choices = [*({"text": piece} for piece in answer.pieces), {"text": "", "finish_reason": "stop"}]
    return _chunks(answer, "text_completion", choices)


def embeddings(answer):
    usage = {"prompt_tokens": answer.input_tokens, "total_tokens": answer.input_tokens}
    data = [{"object": "embedding", "index": 0, "embedding": [0.25] * answer.reply.chunks}]
    return {"object": "list", "data": data, "model": answer.model, "usage": usage}


def response(answer):
    output = [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
        | {"arguments": json.dumps(given), "status": "completed"}
        for id, name, given in answer.tool_calls
    ] or [
        {"type": "message", "id": f"msg_{answer.id}", "role": "assistant", "status": "completed"}
        | {"content": [{"type": "output_text", "text": answer.text, "annotations": []}]}
    ]
    usage = {
        "input_tokens": answer.input_tokens,
        "input_tokens_details": {"cached_tokens": answer.cached_tokens},
        "output_tokens": answer.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": answer.input_tokens + answer.output_tokens,
    }
    head = {"id": answer.id, "object": "response", "created_at": CREATED, "model": answer.model}
    options = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "error": None}
    return head | options | {"status": "completed", "output": output, "usage": usage}


def response_stream(answer):
    for number, (kind, members) in enumerate(_response_events(answer)):
        yield {"type": f"response.{kind}", "sequence_number": number} | members


def _response_events(answer):
    whole = response(answer)
    yield "created", {"response": whole | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {"content": []} if item["type"] == "message" else {"arguments": ""}
        yield "output_item.added", {"output_index": index, "item": item | empty | {"status": "in_progress"}}
        if item["type"] == "message":
            (part,) = item["content"]
            at["content_index"] = 0
            yield "content_part.added", at | {"part": part | {"text": ""}}
            for piece in answer.pieces:
                yield "output_text.delta", at | {"delta": piece, "logprobs": []}
            yield "output_text.done", at | {"text": part["text"], "logprobs": []}
            yield "content_part.done", at | {"part": part}
        else:
            yield "function_call_arguments.delta", at | {"delta": item["arguments"]}
            yield "function_call_arguments.done", at | {"arguments": item["arguments"], "name": item["name"]}
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": whole}


def image(answer):
    return {"created": CREATED, "data": [{"b64_json": "AAAA"}]}
