"""The routes. A request is answered with success only once Kafka has its records."""

import asyncio
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from aiohttp import web

from turnstream import http_server, metrics
from turnstream.log_format import ThrottledLog, log
from turnstream.model.decoding import Unreadable
from turnstream.settings import Settings
from turnstream.web.access import Access
from turnstream.web.gateway.alerts import AlertRelay
from turnstream.web.gateway.bodies import (
    QUEUE_SECONDS,
    InFlight,
    RequestRefused,
    Share,
    gunzip,
    is_gzipped,
    send,
)
from turnstream.web.gateway.intake import JSON, PROTOBUF, BodyReader, ReadBody, problem_reply
from turnstream.web.gateway.writer import WRITE_SECONDS, KafkaUnavailable, KafkaWriter

_Read = Callable[[bytes, str], ReadBody]

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
_STATUSES = (200, 400, 401, 403, 408, 413, 415, 429, 500, 503)
# What Python's objects add to each record.
_RECORD_BYTES = 150


class Gateway:
    def __init__(self, settings: Settings) -> None:
        self._access = Access(
            settings.web_host, settings.gateway_token, "GATEWAY_TOKEN", settings.allowed_hosts
        )
        self._address = settings.web_host, settings.gateway_port
        self._alerts = AlertRelay(settings)
        self._bodies = BodyReader(settings)
        self._writer = KafkaWriter(settings)
        self._in_flight = InFlight()
        # One at a time, so that one body is unpacked at once, and the loop stays free to refuse others.
        self._unpacking = asyncio.Lock()
        self._reading = ThreadPoolExecutor(1, "intake")
        self._throttled = ThrottledLog()
        metrics.GATEWAY_IN_FLIGHT.set_function(lambda: self._in_flight.requests)
        for route in ("events", "traces", "replies"):  # `increase()` misses the first step of a new series
            metrics.GATEWAY_REJECTED.labels(route)
            for status in _STATUSES:
                metrics.GATEWAY_REQUESTS.labels(route, status)

    async def serve(self) -> None:
        """Runs until SIGTERM or SIGINT, and then answers the requests in flight."""
        site = web.Application()
        site.add_routes([web.post("/v1/events", self._events), web.post("/v1/traces", self._traces)])
        site.add_routes([web.post("/v1/replies", self._replies), web.get("/v1/alerts", self._over_budget)])
        site.add_routes(http_server.probes(lambda: None, lambda: self._writer.problem))
        host, port = self._address
        watching = asyncio.create_task(self._writer.watch())
        # aiohttp would unpack a body as it comes, many at once.
        options = {"auto_decompress": False, "shutdown_timeout": WRITE_SECONDS}
        try:
            async with http_server.listening(site, host, port, "GATEWAY_PORT", **options):
                log.info("listening", host=host, port=port)
                await http_server.until_signalled()
        finally:
            watching.cancel()
            self._alerts.close()
            self._writer.close()
        log.info("stopped")

    async def _events(self, request: web.Request) -> web.Response:
        return await self._answer(request, "events", self._bodies.events, JSON)

    async def _replies(self, request: web.Request) -> web.Response:
        return await self._answer(request, "replies", self._bodies.replies, JSON)

    async def _over_budget(self, request: web.Request) -> web.Response:
        if refusal := self._access.refusal(request):
            status, why = refusal
            return web.json_response({"message": why}, status=status, headers=_HEADERS.get(status))
        return await self._alerts.answer(request)

    async def _traces(self, request: web.Request) -> web.Response:
        media_type = PROTOBUF if request.content_type in (PROTOBUF, "application/protobuf") else JSON
        return await self._answer(request, "traces", self._bodies.traces, media_type)

    async def _answer(self, request: web.Request, route: str, read: _Read, media_type: str) -> web.Response:
        with ExitStack() as held:
            try:
                if refusal := self._access.refusal(request):
                    raise RequestRefused(*refusal)
                if route == "traces" and media_type == JSON != request.content_type:
                    raise RequestRefused(415, f"Content-Type: expected {PROTOBUF} or {JSON}")
                share = held.enter_context(self._in_flight.share())
                status, reply = await self._take(request, route, share, lambda body: read(body, media_type))
                share.hold(len(reply))
            except RequestRefused as refused:
                status, reply = refused.status, problem_reply(refused.why, media_type)
                self._throttled.warning(f"refused a request with {status}", route=route, why=refused.why)
            except Exception as error:  # its message could quote the request
                where = "".join(traceback.format_tb(error.__traceback__))
                log.error("failed on a request", route=route, error=type(error).__name__, where=where)
                status, reply = 500, problem_reply("the gateway failed; see its log", media_type)
            metrics.GATEWAY_REQUESTS.labels(route, status).inc()
            headers = _HEADERS.get(status)
            return await send(
                request, web.Response(status=status, body=reply, content_type=media_type, headers=headers)
            )

    async def _take(
        self, request: web.Request, route: str, share: Share, read: Callable[[bytes], ReadBody]
    ) -> tuple[int, bytes]:
        try:
            found = await self._read(request, share, read)
            await self._writer.write(found.records)
        except Unreadable as problem:
            raise RequestRefused(413 if problem.reason == "too_large" else 400, problem.detail) from None
        except KafkaUnavailable as failure:
            self._throttled.warning("cannot write to Kafka", error=str(failure))
            raise RequestRefused(503, "Kafka did not take the records; send them again") from None
        metrics.GATEWAY_ACCEPTED.labels(route).inc(found.accepted)
        metrics.GATEWAY_REJECTED.labels(route).inc(found.rejected)
        return found.status, found.reply

    async def _read(self, request: web.Request, share: Share, read: Callable[[bytes], ReadBody]) -> ReadBody:
        gzipped = is_gzipped(request)
        body = await share.receive(request)
        try:
            async with asyncio.timeout(QUEUE_SECONDS):
                await self._unpacking.acquire()
        except TimeoutError:
            raise RequestRefused(429, f"others kept the gateway busy for {QUEUE_SECONDS} seconds") from None
        try:
            share.check()
            found = await asyncio.get_running_loop().run_in_executor(
                self._reading, lambda: read(gunzip(body) if gzipped else body)
            )
            # A few compressed bytes can make megabytes of records.
            share.hold(len(found.reply) + sum(len(value) + _RECORD_BYTES for _, _, value in found.records))
            return found
        finally:
            self._unpacking.release()
