"""A loopback server that answers as OpenAI's and Anthropic's APIs do."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.unit.providers.records import CALLS, SECRET

FORMATS = {"completions": "openai-chat", "responses": "openai-responses", "messages": "anthropic"}


class Provider(BaseHTTPRequestHandler):
    """The model's name says how to answer: `ok`, `cut` or `refuse`."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        whole, stream = CALLS[FORMATS[self.path.rpartition("/")[2]]]
        id = f"id-{next(self.server.ids)}"
        status, kind, body = 200, "application/json", json.dumps(whole(id))
        if request["model"] == "refuse":
            status, body = 429, json.dumps({"error": {"type": "rate_limit_error", "message": SECRET}})
        elif request.get("stream"):
            kind = "text/event-stream"
            body = "".join(f"event: {one.get('type', '')}\ndata: {json.dumps(one)}\n\n" for one in stream(id))
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2 if request["model"] == "cut" else None].encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    """Yields its URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        server.ids = iter(range(10**6))
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
