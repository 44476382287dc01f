"""A webhook's receiver on loopback."""

import base64
import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from standardwebhooks import Webhook

SECRET = "whsec_" + base64.b64encode(b"a key that is only for the tests").decode()


class Post(NamedTuple):
    at: float
    headers: dict
    body: bytes
    status: int

    @property
    def alert(self):
        """As the Standard Webhooks library gives it, once it has verified the signature."""
        return Webhook(SECRET).verify(self.body, self.headers)["data"]


class Receiver:
    """`answer` gives the status for each body, and may take its time."""

    def __init__(self, answer=lambda body: 204, port=0):
        self.answer = answer
        self.posts = []
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                at, body = time.monotonic(), self.rfile.read(int(self.headers["Content-Length"]))
                status = receiver.answer(json.loads(body))
                receiver.posts.append(Post(at, dict(self.headers), body, status))
                with suppress(OSError):
                    self.send_response(status)
                    self.send_header("Location", "/elsewhere")
                    self.end_headers()

            def log_message(self, *_): ...

        self._server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    @property
    def taken(self):
        return [post for post in self.posts if post.status < 300]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
