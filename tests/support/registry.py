"""A loopback stand-in for the Schema Registry's REST API: registering, and fetching by id."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


@contextmanager
def schema_registry():
    """Yields its URL, and the schemas' ids by subject."""
    texts, subjects = [], {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            text = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["schema"]
            texts.extend([] if text in texts else [text])
            subject = urlsplit(self.path).path.split("/")[2]
            subjects[subject] = 1000 + texts.index(text)
            self.answer(200, {"id": subjects[subject]})

        def do_GET(self):
            match urlsplit(self.path).path.split("/")[1:]:
                case ["schemas", "ids", number]:
                    self.answer(200, {"schema": texts[int(number) - 1000]})
                case ["subjects"]:
                    self.answer(200, list(subjects))
                case _:
                    self.answer(404, {"error_code": 404, "message": "not found"})

        def answer(self, status, document):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", subjects
        finally:
            server.shutdown()
