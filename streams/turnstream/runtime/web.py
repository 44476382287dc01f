"""`/metrics`, `/healthz` and `/readyz`, and nothing else: Faust's own server would show the tables."""

import os
from collections.abc import Sequence
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, ProcessCollector, generate_latest

from turnstream import metrics
from turnstream.errors import TurnstreamError
from turnstream.runtime.source import Source
from turnstream.settings import Settings


async def serve(settings: Settings, sources: Sequence[Source[Any]]) -> web.AppRunner:
    """Starts listening. The caller ends it with `cleanup()`."""

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(metrics.REGISTRY), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    async def health(_: web.Request) -> web.Response:
        return _verdict("stuck", [source.group for source in sources if source.is_stuck])

    async def readiness(_: web.Request) -> web.Response:
        return _verdict("joining or restoring", [source.group for source in sources if not source.is_ready])

    ProcessCollector(registry=metrics.REGISTRY)
    site = web.Application()
    site.add_routes([web.get("/metrics", scrape), web.get("/healthz", health), web.get("/readyz", readiness)])
    runner = web.AppRunner(site, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, settings.web_host, settings.web_port).start()
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise TurnstreamError(
            f"cannot listen on {settings.web_host}:{settings.web_port}: {why}. "
            "Check TURNSTREAM_WEB_HOST and TURNSTREAM_WEB_PORT"
        ) from None
    return runner


def _verdict(problem: str, groups: list[str]) -> web.Response:
    return (
        web.Response(status=503, text=f"{problem}: {', '.join(groups)}\n")
        if groups
        else web.Response(text="ok\n")
    )
