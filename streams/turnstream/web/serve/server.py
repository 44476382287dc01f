"""Starting and stopping."""

import asyncio
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, closing
from pathlib import Path

from turnstream.alerts.alerter import alerting
from turnstream.errors import TurnstreamError
from turnstream.http_server import listening, until_signalled
from turnstream.log_format import log
from turnstream.model.summary import Summary
from turnstream.reports.budgets import read_budgets
from turnstream.reports.reporting import fill, open_store
from turnstream.settings import Settings
from turnstream.store.database import UsageStore
from turnstream.store.folder import StoreFolder
from turnstream.store.follower import following
from turnstream.web.serve.answers import Answers
from turnstream.web.serve.report_port import taking_reports
from turnstream.web.serve.sign_in import SignIn
from turnstream.web.serve.site import site

_STOP_SECONDS = 3


def serve(settings: Settings) -> None:
    """Until SIGTERM or SIGINT. Raises `TurnstreamError`."""
    sign_in = SignIn(settings)
    read_budgets(settings.budgets_file)
    folder = StoreFolder(settings)
    _wait_for(folder, settings)
    with closing(folder), closing(open_store(settings, folder)) as store:
        asyncio.run(_serve_topics(settings, store, sign_in, folder))


def serve_summaries(
    settings: Settings,
    read: Callable[[], Iterable[Sequence[Summary[int]]]],
    is_whole: Callable[[], bool],
    announce: Callable[[str], None],
) -> None:
    """The same over summaries at hand, with no broker and no alerts. Nothing is kept."""
    sign_in = SignIn(settings)
    read_budgets(settings.budgets_file)

    async def run(store: UsageStore) -> None:
        async with _listening(settings, store, sign_in):
            announce(_address(settings))
            await until_signalled()

    with tempfile.TemporaryDirectory() as folder, closing(UsageStore(Path(folder, "store"))) as store:
        fill(store, read(), is_whole)
        asyncio.run(run(store))


def _wait_for(folder: StoreFolder, settings: Settings) -> None:
    """A `report` has the store only for a while."""
    if not folder.take() and not folder.address():
        log.info("waiting for another process to finish with the store")
    while not folder.take():
        if folder.address():
            raise TurnstreamError(
                f"another `serve` is using {settings.data_dir}; give each its own TURNSTREAM_DATA_DIR"
            )
        time.sleep(0.2)


async def _serve_topics(settings: Settings, store: UsageStore, sign_in: SignIn, folder: StoreFolder) -> None:
    alerts, stop = alerting(settings, store), threading.Event()
    signalled = asyncio.create_task(until_signalled())
    async with AsyncExitStack() as running:
        await running.enter_async_context(_listening(settings, store, sign_in))
        report_address = await running.enter_async_context(taking_reports(store))
        running.enter_context(following(settings, store))
        for part in alerts:
            # One that is waiting for a broker or a webhook must not hold up the exit.
            (thread := threading.Thread(target=part, args=[stop], daemon=True)).start()
            running.callback(thread.join, _STOP_SECONDS)
        running.callback(stop.set)
        log.info("serving", address=_address(settings))
        while not signalled.done():
            folder.keep(report_address)
            await asyncio.wait([signalled], timeout=1)


def _listening(settings: Settings, store: UsageStore, sign_in: SignIn) -> AbstractAsyncContextManager[None]:
    application = site(Answers(settings, store), sign_in)
    return listening(
        application, settings.web_host, settings.serve_port, "SERVE_PORT", handler_cancellation=True
    )


def _address(settings: Settings) -> str:
    host = f"[{settings.web_host}]" if ":" in settings.web_host else settings.web_host
    return f"http://{host}:{settings.serve_port}/"
