"""What keeps `serve` answering in bounded memory, however many ask and however slowly they read."""

import asyncio
import io
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import IO, TypeVar

from aiohttp import web

from turnstream import metrics
from turnstream.errors import TurnstreamError

T = TypeVar("T")

_SMALL_BYTES = 256 << 10
_MAX_WAITING = 64
_WAIT_SECONDS = 3
_STOP_AGAIN_SECONDS = 0.05
_MAX_LARGE_ANSWERS = 8
_CHUNK_BYTES = 64 << 10
_STALL_SECONDS = 10


class Busy(TurnstreamError):
    """Asking again in a moment may succeed."""

    def __init__(self, doing: str) -> None:
        super().__init__(f"the server is busy {doing}; try again in a moment")
        metrics.SERVE_REFUSED.inc()


class QuestionThreads:
    """A few questions run at once, some more wait briefly, and the rest are refused."""

    def __init__(self, count: int) -> None:
        self._threads = ThreadPoolExecutor(count, "question")
        self._free = asyncio.Semaphore(count)
        self._waiting = 0

    async def run(self, work: Callable[[], T], stop: Callable[[], None] = lambda: None) -> T:
        """Raises `Busy`. If the caller is cancelled, `stop` is called until the work has ended."""
        await self._wait_for_a_thread()
        running = asyncio.get_running_loop().run_in_executor(self._threads, work)
        running.add_done_callback(self._free_its_thread)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            _stop_until_done(running, stop)
            raise

    async def _wait_for_a_thread(self) -> None:
        self._waiting += 1
        try:
            async with asyncio.timeout(_WAIT_SECONDS if self._waiting <= _MAX_WAITING else 0):
                await self._free.acquire()
        except TimeoutError:
            raise Busy("with other questions") from None
        finally:
            self._waiting -= 1

    def _free_its_thread(self, ended: asyncio.Future[T]) -> None:
        self._free.release()
        ended.exception()  # or asyncio logs the failure of a question that nobody waits for


def _stop_until_done(running: asyncio.Future[T], stop: Callable[[], None]) -> None:
    """DuckDB forgets an interruption that comes between two statements."""
    if not running.done():
        stop()
        running.get_loop().call_later(_STOP_AGAIN_SECONDS, _stop_until_done, running, stop)


class FileAnswer(web.StreamResponse):
    """An answer whose body waits in a file from `spool`."""

    def __init__(self, file: IO[bytes], headers: Mapping[str, str], status: int = 200) -> None:
        super().__init__(status=status, headers=headers)
        self.file = file
        self.content_length = file.seek(0, io.SEEK_END)
        file.seek(0)


def spool() -> IO[bytes]:
    """Only a small answer stays in memory."""
    return tempfile.SpooledTemporaryFile(_SMALL_BYTES)


class AnswerSender:
    """Sends only a few large answers at once, and hangs up on a client that stops reading."""

    def __init__(self) -> None:
        self._large_answers = 0

    async def send(self, request: web.Request, answer: web.StreamResponse) -> web.StreamResponse:
        """Raises `Busy`."""
        if isinstance(answer, web.Response) and isinstance(answer.body, bytes) and _is_large(answer):
            (file := spool()).write(answer.body)
            answer.body = None
            answer = FileAnswer(file, answer.headers, answer.status)
        if not isinstance(answer, FileAnswer):
            return answer
        with answer.file:
            if not _is_large(answer):
                return web.Response(body=answer.file.read(), status=answer.status, headers=answer.headers)
            if self._large_answers >= _MAX_LARGE_ANSWERS:
                raise Busy("sending other large answers")
            self._large_answers += 1
            try:
                await _stream(request, answer)
            finally:
                self._large_answers -= 1
            return answer


def _is_large(answer: web.StreamResponse) -> bool:
    return (answer.content_length or 0) > _SMALL_BYTES


async def _stream(request: web.Request, answer: FileAnswer) -> None:
    try:
        await answer.prepare(request)
        while request.method != "HEAD" and (chunk := answer.file.read(_CHUNK_BYTES)):
            async with asyncio.timeout(_STALL_SECONDS):
                await answer.write(chunk)
    except (TimeoutError, ConnectionError):
        if request.transport:
            request.transport.abort()


SENDER = web.AppKey("sender", AnswerSender)
