"""The stand-in's HTTP server."""

import select
import threading
import zlib
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.stand_in import wire
from tests.support.stand_in.model import Reply, answer

_NOT_SERVED = (307, 308, 401, 403, 404, 413, 429, 503, 529)


class StandIn:
    """Listens at `url` inside its `with` block.

    A request gets the next `Reply` given to `script`, or else what `decide(request)` returns. It enters
    `requests` on arrival, and its answer enters `served` before any of it is sent, even if it will be cut.
    """

    def __init__(self, decide=lambda request: Reply()):
        self.decide = decide
        self.requests, self.served = [], []
        self._scripted = deque()
        self._lock = threading.Lock()
        self._released = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release()
        self._server.shutdown()
        self._server.server_close()

    def script(self, *replies):
        self._scripted.extend(replies)

    def release(self):
        """Lets the replies that are stalled now go on."""
        released, self._released = self._released, threading.Event()
        released.set()

    def truth(self, tag=None):
        """The calls, input tokens and output tokens served, for one tag or for all."""
        own = [one for one in self.served if tag is None or one.request.tag == tag]
        return len(own), sum(one.input_tokens for one in own), sum(one.output_tokens for one in own)

    def _treat(self, request):
        with self._lock:
            released = self._released
            reply = self._scripted.popleft() if self._scripted else self.decide(request)
            given = None
            if wire.is_paid(request) and reply.status not in _NOT_SERVED:
                self.served.append(given := answer(request, reply, len(self.served) + 1))
            self.requests.append(request)
        if reply.status != 200:
            headers, parts = wire.error(reply.status)
        else:
            headers, parts = wire.encode(given) if given else wire.unpaid()
        return reply, headers | reply.headers, parts if reply.body is None else [reply.body], released


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # the client has gone
            super().handle()

    def do_POST(self):
        request = wire.read_request(self.path, dict(self.headers), self._body())
        reply, headers, parts, released = self.server.stand_in._treat(request)
        if reply.gzip:
            headers, parts = headers | {"content-encoding": "gzip"}, _gzipped(parts)
        chunked = request.streamed and reply.status == 200
        for number, part in enumerate(parts):
            if number == reply.stall_after:
                self._stall(released)
            if number == reply.cut_after:
                raise ConnectionAbortedError
            if number == 0:
                size = {"content-length": str(sum(map(len, parts)))}
                self._begin(reply.status, headers | ({"transfer-encoding": "chunked"} if chunked else size))
            self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part) if chunked else part)
        if chunked:
            self.wfile.write(b"0\r\n\r\n")

    def _body(self):
        if self.headers["transfer-encoding"] != "chunked":
            size = int(self.headers["content-length"] or 0)
            if len(body := self.rfile.read(size)) < size:
                raise ConnectionAbortedError
            return body
        parts = []
        while size := int(self.rfile.readline(), 16):
            parts.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(parts)

    def _begin(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _stall(self, released):
        while not released.wait(0.02):
            if select.select([self.connection], [], [], 0)[0]:  # only a hang-up can be there to read
                raise ConnectionAbortedError

    def log_message(self, *_):
        pass


def _gzipped(parts):
    packer = zlib.compressobj(wbits=31)
    packed = [packer.compress(part) + packer.flush(zlib.Z_SYNC_FLUSH) for part in parts]
    return [*packed[:-1], packed[-1] + packer.flush()]
