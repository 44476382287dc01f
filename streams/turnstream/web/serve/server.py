"""Starting and stopping."""

import asyncio
import secrets
import socket
import threading
import time
from contextlib import AsyncExitStack, closing

from aiohttp import web

from turnstream.errors import TurnstreamError
from turnstream.http_server import listening, until_signalled
from turnstream.log_format import log
from turnstream.reports.budgets import read_budgets
from turnstream.settings import Settings
from turnstream.store.database import Store
from turnstream.store.folder import Door, StoreFolder
from turnstream.web.serve.answers import Answers
from turnstream.web.serve.door import HOST, door_site
from turnstream.web.serve.sign_in import SignIn
from turnstream.web.serve.site import site

_STOP_SECONDS = 3


def serve(settings: Settings) -> None:
    """Until SIGTERM or SIGINT. Raises `TurnstreamError`."""
    sign_in = SignIn(settings)
    read_budgets(settings.budgets_file)
    folder = StoreFolder(settings)
    _wait_for(folder, settings)
    with closing(folder), closing(Store(folder.store)) as store:
        asyncio.run(_run(Answers(settings, store), sign_in, folder))


def _wait_for(folder: StoreFolder, settings: Settings) -> None:
    """A `report` has the store only for a while."""
    if not folder.take() and not folder.door():
        log.info("waiting for another process to finish with the store")
    while not folder.take():
        if folder.door():
            raise TurnstreamError(
                f"another `serve` is using {settings.data_dir}; give each its own TURNSTREAM_DATA_DIR"
            )
        time.sleep(0.2)


async def _run(answers: Answers, sign_in: SignIn, folder: StoreFolder) -> None:
    settings, stop = answers.settings, threading.Event()
    signalled = asyncio.create_task(until_signalled())
    async with AsyncExitStack() as running:
        await running.enter_async_context(
            listening(
                site(answers, sign_in),
                settings.web_host,
                settings.serve_port,
                "SERVE_PORT",
                handler_cancellation=True,
            )
        )
        private = socket.create_server((HOST, 0))
        door = Door(private.getsockname()[1], secrets.token_urlsafe())
        runner = web.AppRunner(door_site(answers, door.password), access_log=None, shutdown_timeout=1)
        await runner.setup()
        running.push_async_callback(runner.cleanup)
        await web.SockSite(runner, private).start()
        for follower in (answers.summaries, answers.feed):
            # One that is waiting for a broker must not hold up the exit.
            thread = threading.Thread(target=follower.follow, args=[stop], daemon=True)
            thread.start()
            running.callback(thread.join, _STOP_SECONDS)
        running.callback(stop.set)
        log.info("serving", address=f"http://{settings.web_host}:{settings.serve_port}/")
        while not signalled.done():
            folder.keep(door)
            await asyncio.wait([signalled], timeout=1)
