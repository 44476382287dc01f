"""Answers the demo's agent on loopback, as OpenAI's Chat Completions API would."""

import json
import threading
import uuid
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any, NamedTuple


class Answer(NamedTuple):
    """Text, or calls of these tools. A stream is cut before its end."""

    input_tokens: int
    output_tokens: int | None
    tools: tuple[str, ...] = ()


class ErrorReply(NamedTuple):
    status: int
    code: str


class DemoProvider(HTTPServer):
    """Gives `replies` in order, whatever it is asked, within its `with` block."""

    def __init__(self, replies: Iterator[Answer | ErrorReply]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies = replies
        self.host = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: DemoProvider

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = next(self.server.replies)
        head = {"id": uuid.uuid4().hex, "model": request["model"]}
        if isinstance(reply, ErrorReply):
            self._send(reply.status, "application/json", json.dumps({"error": {"code": reply.code}}))
        elif request.get("stream"):
            chunk = {
                "object": "chat.completion.chunk",
                "choices": [{"index": 0, "delta": {"content": "The"}}],
            }
            self._send(200, "text/event-stream", f"data: {json.dumps(head | chunk)}\n\n")
        else:
            self._send(200, "application/json", json.dumps(head | _completion(reply)))

    def _send(self, status: int, content_type: str, body: str) -> None:
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _completion(answer: Answer) -> dict[str, Any]:
    calls = [
        {"id": tool, "type": "function", "function": {"name": tool, "arguments": "{}"}}
        for tool in answer.tools
    ]
    message = {"role": "assistant"} | ({"tool_calls": calls} if calls else {"content": "Done."})
    return {
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": {
            "prompt_tokens": answer.input_tokens,
            "completion_tokens": answer.output_tokens,
            "prompt_tokens_details": {"cached_tokens": 0},
        },
    }
