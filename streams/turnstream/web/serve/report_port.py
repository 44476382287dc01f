"""How `turnstream report` is answered while `serve` has the store, which only one process can open.

It listens on loopback, and its password is in a file that only those who could read the store can read.
"""

import asyncio
import secrets
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from turnstream.errors import BadQuery, TurnstreamError
from turnstream.reports.reporting import NeverRead, parse_question, write_answer
from turnstream.settings import Secret
from turnstream.store.database import UsageStore
from turnstream.store.folder import ServeAddress
from turnstream.web.access import Access

_HOST = "127.0.0.1"
_QUIET_SECONDS = 15


@asynccontextmanager
async def taking_reports(store: UsageStore) -> AsyncIterator[ServeAddress]:
    listener = socket.create_server((_HOST, 0))
    address = ServeAddress(listener.getsockname()[1], secrets.token_urlsafe())
    access = Access(_HOST, Secret(address.password), "SERVE_TOKEN")

    async def report(request: web.Request) -> web.Response:
        if access.refusal(request):
            return web.Response(status=401, text="the password is wrong")
        try:
            parse_question(question := await request.json())
            await _catch_up(store)
            return web.Response(body=await asyncio.to_thread(write_answer, store, question))
        except TurnstreamError as error:
            return web.Response(
                status=400 if isinstance(error, BadQuery | NeverRead) else 503, text=str(error)
            )

    application = web.Application()
    application.add_routes([web.post("/report", report)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield address
    finally:
        await runner.cleanup()


async def _catch_up(store: UsageStore) -> None:
    """Waits until the store has all that the topics have now, or has a problem and is getting no closer."""
    asked_at = moved_at = time.time()
    behind = None
    while (fresh := store.freshness()).complete_at is None or fresh.complete_at.timestamp() < asked_at:
        if fresh.records_behind != behind:
            behind, moved_at = fresh.records_behind, time.time()
        if time.time() - moved_at > _QUIET_SECONDS and fresh.problem:
            return
        await asyncio.sleep(0.05)
