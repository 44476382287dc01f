"""The limits on requests, and reading a body within them."""

import asyncio
import gzip
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from io import BytesIO

from aiohttp import web
from aiohttp.http import HttpProcessingError

MAX_BODY_BYTES = 20 << 20
MAX_ITEMS = 100_000
MAX_VALUES = 2_000_000
MAX_REQUESTS = 256
MAX_HELD_BYTES = 64 << 20
BODY_SECONDS = 30

_TOO_LARGE = f"body: expected at most {MAX_BODY_BYTES >> 20} MiB, also after decompression"


class Refusal(Exception):
    """The request was not taken. `why` repeats nothing that it held."""

    def __init__(self, status: int, why: str) -> None:
        super().__init__(why)
        self.status = status
        self.why = why


class Room:
    """What the requests in flight may take between them."""

    def __init__(self) -> None:
        self.requests = 0
        self._bytes = 0

    @asynccontextmanager
    async def body_of(self, request: web.Request) -> AsyncIterator[bytes]:
        """The body as it was sent. It counts against the limits until the block ends."""
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise Refusal(413, _TOO_LARGE)
        if self.requests >= MAX_REQUESTS:
            raise Refusal(429, f"{MAX_REQUESTS} requests are in flight; try again")
        self.requests += 1
        received = BytesIO()
        try:
            await self._receive(request, received)
            yield received.getvalue()
        finally:
            self.requests -= 1
            self._bytes -= received.tell()

    async def _receive(self, request: web.Request, received: BytesIO) -> None:
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.content.iter_any():
                    self._bytes += received.write(chunk)
                    if received.tell() > MAX_BODY_BYTES:
                        raise Refusal(413, _TOO_LARGE)
                    if self._bytes > MAX_HELD_BYTES:
                        raise Refusal(429, f"{MAX_HELD_BYTES >> 20} MiB of requests are in flight; try again")
        except TimeoutError:
            raise Refusal(408, f"body: expected it within {BODY_SECONDS} seconds") from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise Refusal(400, "body: expected all of it, as its headers describe it") from None


def is_gzipped(request: web.Request) -> bool:
    encoding = request.headers.get("Content-Encoding", "").strip().lower()
    if encoding not in ("", "identity", "gzip"):
        raise Refusal(415, "Content-Encoding: expected gzip or none")
    return encoding == "gzip"


def gunzip(body: bytes) -> bytes:
    """Stops at the limit, so a bomb costs no more than the largest body."""
    try:
        plain = gzip.GzipFile(fileobj=BytesIO(body)).read(MAX_BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise Refusal(400, "body: expected gzip, as Content-Encoding says") from None
    if len(plain) > MAX_BODY_BYTES:
        raise Refusal(413, _TOO_LARGE)
    return plain
