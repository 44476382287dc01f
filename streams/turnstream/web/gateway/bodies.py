"""The limits on requests, and reading a body within them."""

import asyncio
import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

from aiohttp import web
from aiohttp.http import HttpProcessingError

MAX_BODY_BYTES = 20 << 20
MAX_ITEMS = 100_000
MAX_REJECTED = 1000
MAX_REPLIES = 1000
MAX_VALUES = 2_000_000
MAX_REQUESTS = 256
MAX_HELD_BYTES = 64 << 20
BODY_SECONDS = 30
QUEUE_SECONDS = 3

_TOO_LARGE = f"body: expected at most {MAX_BODY_BYTES >> 20} MiB, also after decompression"


class RequestRefused(Exception):
    """The request was not taken. `why` repeats nothing that it held."""

    def __init__(self, status: int, why: str) -> None:
        super().__init__(why)
        self.status = status
        self.why = why


class InFlight:
    """What the requests in flight hold between them: bodies, records, and answers that are not read yet."""

    def __init__(self) -> None:
        self.requests = 0
        self.bytes = 0

    @contextmanager
    def share(self) -> Iterator["Share"]:
        if self.requests >= MAX_REQUESTS:
            raise RequestRefused(429, f"{MAX_REQUESTS} requests are in flight; try again")
        self.requests += 1
        share = Share(self)
        try:
            yield share
        finally:
            self.requests -= 1
            share.hold(0)


class Share:
    """One request's part of what is in flight."""

    def __init__(self, total: InFlight) -> None:
        self._total = total
        self._bytes = 0

    def hold(self, size: int) -> None:
        """In place of what it held before."""
        self._total.bytes += size - self._bytes
        self._bytes = size

    def check(self) -> None:
        if self._total.bytes > MAX_HELD_BYTES:
            raise RequestRefused(429, f"{MAX_HELD_BYTES >> 20} MiB of requests are in flight; try again")

    async def receive(self, request: web.Request) -> bytes:
        """The body as it was sent."""
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise RequestRefused(413, _TOO_LARGE)
        received = BytesIO()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.content.iter_any():
                    received.write(chunk)
                    self.hold(received.tell())
                    if received.tell() > MAX_BODY_BYTES:
                        raise RequestRefused(413, _TOO_LARGE)
                    self.check()
        except TimeoutError:
            raise RequestRefused(408, f"body: expected it within {BODY_SECONDS} seconds") from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise RequestRefused(400, "body: expected all of it, as its headers describe it") from None
        return received.getvalue()


async def send(request: web.Request, response: web.Response) -> web.Response:
    """Hangs up on a client that does not read its answer, which would otherwise stay in memory."""
    try:
        async with asyncio.timeout(BODY_SECONDS):
            await response.prepare(request)
            await response.write_eof()
    except (TimeoutError, ConnectionError):
        if request.transport:
            request.transport.abort()
    return response


def is_gzipped(request: web.Request) -> bool:
    encoding = request.headers.get("Content-Encoding", "").strip().lower()
    if encoding not in ("", "identity", "gzip"):
        raise RequestRefused(415, "Content-Encoding: expected gzip or none")
    return encoding == "gzip"


def gunzip(body: bytes) -> bytes:
    """Stops at the limit, so a bomb costs no more than the largest body."""
    try:
        plain = gzip.GzipFile(fileobj=BytesIO(body)).read(MAX_BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise RequestRefused(400, "body: expected gzip, as Content-Encoding says") from None
    if len(plain) > MAX_BODY_BYTES:
        raise RequestRefused(413, _TOO_LARGE)
    return plain
