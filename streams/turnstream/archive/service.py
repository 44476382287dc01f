"""The archiver as a process that runs for good, with its probes and metrics."""

import asyncio
import threading
import time

from aiohttp import web

from turnstream import metrics
from turnstream.archive.archiver import Archiver
from turnstream.archive.tables import KINDS
from turnstream.http_server import listening, probes, until_signalled
from turnstream.log_format import log

_STUCK_SECONDS = 900  # it may be reading a large archive's keys, or compacting it
_STOP_SECONDS = 10


async def run(archiver: Archiver) -> None:
    """Until SIGTERM or SIGINT. Raises `TurnstreamError` if it cannot listen."""
    settings, stop = archiver.settings, threading.Event()
    signalled = asyncio.create_task(until_signalled())
    metrics.REGISTRY.register(metrics.ARCHIVE_CURRENT_AT)
    for kind in KINDS:
        metrics.ARCHIVE_RECORDS.labels(kind)

    def health() -> str | None:
        return "stuck" if time.monotonic() - archiver.active_at > _STUCK_SECONDS else None

    def readiness() -> str | None:
        return archiver.problem and "starting, or failing; the log says which"

    site = web.Application()
    site.add_routes(probes(health, readiness))
    async with listening(site, settings.web_host, settings.archive_port, "ARCHIVE_PORT"):
        # One that is waiting for a broker or for S3 must not hold up the exit.
        thread = threading.Thread(target=archiver.follow, args=[stop], daemon=True)
        thread.start()
        log.info("archiving", url=settings.archive_url)
        await signalled
        stop.set()
        thread.join(_STOP_SECONDS)
