"""Which API a request is for, and an answer as the bytes of that API."""

import json
import re
import struct
import zlib
from urllib.parse import unquote

from tests.support.stand_in import openai_apis, other_apis
from tests.support.stand_in.model import SECRET, Request

# The name, the path, and what makes a whole reply and a stream.
_APIS = [
    ("count", r"count_tokens|countTokens|count-tokens|input_tokens", None, None),
    ("chat", r"/chat/completions", openai_apis.chat, openai_apis.chat_stream),
    ("completions", r"/completions", openai_apis.completion, openai_apis.completion_stream),
    ("responses", r"/responses", openai_apis.response, openai_apis.response_stream),
    ("embeddings", r"/embeddings", openai_apis.embeddings, None),
    ("images", r"/images/|/audio/", openai_apis.image, None),
    ("anthropic", r"/messages|[rR]awPredict", other_apis.message, other_apis.message_stream),
    ("gemini", r"[gG]enerateContent", other_apis.gemini, other_apis.gemini_stream),
    ("gemini-embeddings", r"[eE]mbedContent", other_apis.gemini_embeddings, None),
    ("converse", r"/converse", other_apis.converse, other_apis.converse_stream),
    ("titan-embeddings", r"titan-embed.*/invoke", other_apis.titan_embeddings, None),
    ("invoke", r"/invoke", other_apis.message, other_apis.invoked_message_stream),
]
_MAKERS = {api: makers for api, _, *makers in _APIS}
_ERRORS = {
    400: ("invalid_request_error", "ValidationException"),
    401: ("authentication_error", "UnrecognizedClientException"),
    403: ("permission_error", "AccessDeniedException"),
    404: ("not_found_error", "ResourceNotFoundException"),
    429: ("rate_limit_error", "ThrottlingException"),
    503: ("overloaded_error", "ServiceUnavailableException"),
    529: ("overloaded_error", "ServiceUnavailableException"),
}
JSON = {"content-type": "application/json"}


def read_request(path, headers, raw):
    """Its `api` is `other` for a path of no model API."""
    api = next((api for api, pattern, *_ in _APIS if re.search(pattern, path)), "other")
    body = json.loads(raw) if raw.startswith(b"{") else {}
    in_path = re.search(r"/models/([^/:]+):|/model/([^/]+)/|/deployments/([^/]+)/", path)
    model = body.get("model") or (in_path and unquote(in_path[in_path.lastindex]))
    return Request(api, path, headers, raw, body, model, bool(body.get("stream") or "stream" in path))


def is_paid(request):
    return request.api not in ("count", "other")


def unpaid():
    return JSON, _halves({"input_tokens": 7, "totalTokens": 7, "inputTokens": 7})


def error(status):
    kind, exception = _ERRORS.get(status, ("api_error", "InternalServerException"))
    body = {"type": "error", "error": {"type": kind, "code": status, "message": SECRET}, "message": SECRET}
    return JSON | {"x-amzn-errortype": exception, "retry-after-ms": "1"}, _halves(body)


def encode(answer):
    """The headers, and the parts of the body."""
    request = answer.request
    whole, stream = _MAKERS[request.api]
    is_bedrock = "/model/" in request.path
    headers = JSON | ({"x-amzn-requestid": answer.id} if is_bedrock else {})
    if not request.streamed:
        if is_bedrock and request.path.endswith("/invoke"):
            headers["x-amzn-bedrock-input-token-count"] = str(answer.input_tokens - answer.cached_tokens)
            headers["x-amzn-bedrock-output-token-count"] = str(answer.output_tokens)
        return headers, _halves(whole(answer))
    events = list(stream(answer))[: answer.reply.end_after]
    if is_bedrock:
        return headers | {"content-type": "application/vnd.amazon.eventstream"}, list(map(aws_frame, events))
    if request.api == "gemini" and "alt=sse" not in request.path:
        parts = [(",\r\n" if n else "[") + json.dumps(one, indent=2) for n, one in enumerate(events)]
        return headers, [part.encode() for part in (*parts, "\n]")]
    return {"content-type": "text/event-stream"}, list(map(server_sent, events))


def server_sent(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, separators=(',', ':'))}\n\n".encode()


def aws_frame(event):
    ((kind, members),) = event.items()
    sort = "exception" if kind.endswith("Exception") else "event"
    named = {f":{sort}-type": kind, ":content-type": "application/json", ":message-type": sort}
    headers = b"".join(
        struct.pack(f"!B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    payload = json.dumps(members, separators=(",", ":")).encode()
    prelude = struct.pack("!II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack("!I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack("!I", zlib.crc32(frame))


def _halves(body):
    data = json.dumps(body).encode()
    return [data[: len(data) // 2], data[len(data) // 2 :]]
