"""What every HTTP server here does alike: listen, and answer for its health and metrics."""

import asyncio
import logging
import os
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import CONTENT_TYPE_LATEST, ProcessCollector, generate_latest

from turnstream import metrics
from turnstream.errors import TurnstreamError

Check = Callable[[], str | None]
"""Says what is wrong, if anything is."""


@asynccontextmanager
async def listening(
    site: web.Application, host: str, port: int, port_setting: str, **options: Any
) -> AsyncIterator[None]:
    """Serves during the block. `port_setting` names the port's variable; `options` go to `AppRunner`."""
    # aiohttp quotes a request that is not HTTP in its log, and anyone can send one.
    logger = logging.getLogger("aiohttp.server")
    logger.addFilter(_is_not_about_bad_http)
    runner = web.AppRunner(site, **{"access_log": None, "shutdown_timeout": 1, **options})
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise TurnstreamError(
            f"cannot listen on {host}:{port}: {why}. Check TURNSTREAM_WEB_HOST and TURNSTREAM_{port_setting}"
        ) from None
    try:
        yield
    finally:
        await runner.cleanup()


def _is_not_about_bad_http(record: logging.LogRecord) -> bool:
    return not (
        record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError)
    )


def probes(health: Check, readiness: Check) -> list[web.RouteDef]:
    """`/metrics`, `/healthz` and `/readyz`. Call it once in a process."""

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(metrics.REGISTRY), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    def verdict(path: str, check: Check) -> web.RouteDef:
        async def answer(_: web.Request) -> web.Response:
            problem = check()
            return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")

        return web.get(path, answer)

    ProcessCollector(registry=metrics.REGISTRY)
    return [web.get("/metrics", scrape), verdict("/healthz", health), verdict("/readyz", readiness)]


async def until_signalled() -> None:
    """Returns at SIGTERM or SIGINT."""
    signalled = asyncio.Event()
    for signum in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signum, signalled.set)
    await signalled.wait()
