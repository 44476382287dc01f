"""The Faust app, with our sources in place of its transport."""

import asyncio
import logging
import signal
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, TypeVar

import faust
import mode
from confluent_kafka.admin import AdminClient
from faust.app import base
from faust.transport.conductor import Conductor
from faust.types import AgentT

from turnstream.kafka import clients
from turnstream.log_format import log
from turnstream.runtime import web
from turnstream.runtime.source import SourceChannel
from turnstream.settings import Settings

S = TypeVar("S", bound=SourceChannel[Any])

_CLOSE_SECONDS = 20


@dataclass
class _NoTransport:
    """Faust builds a consumer whether or not it reads a topic. Its streams only ever hold this one."""

    app: faust.App

    def create_consumer(self, **_: object) -> SimpleNamespace:
        return SimpleNamespace(unacked=set(), _unacked_messages=set())

    def create_conductor(self, **options: Any) -> Conductor:
        return Conductor(self.app, **options)


class App(faust.App):
    """Build it inside the running event loop, declare its agents, then `await app.serve()`."""

    logger = logging.getLogger("faust.app")

    class BootStrategy(base.BootStrategy):
        def server(self) -> Iterable[mode.ServiceT]:
            return [self.app.agents]

    def __init__(self, settings: Settings) -> None:
        super().__init__("turnstream", env={}, web_enabled=False)  # `env`: Faust's variables do not apply
        self.transport = self.producer_transport = _NoTransport(self)  # type: ignore[assignment]
        self.settings = settings
        self._sources: list[SourceChannel[Any]] = []
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @cached_property
    def admin(self) -> AdminClient:
        """Shared by the sources. Raises `TurnstreamError` if Kafka cannot be reached."""
        return clients.admin(self.settings)

    def attach(self, source: S) -> S:
        """Has the source watched by the health checks, and closed after the agents stop."""
        self._sources.append(source)
        return source

    def owned(self) -> list[tuple[str, str, int]]:
        """The group, topic and number of each partition held now. Any thread may ask."""
        return [(one.group, one.topic, partition) for one in self._sources for partition in one.partitions]

    async def serve(self) -> None:
        """Runs until SIGTERM or SIGINT. Raises what an agent under `CrashingSupervisor` died of."""
        for signum in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signum, self._end)
        async with web.serving_probes(self.settings, self._sources):
            try:
                await self.start()
                await self._ended
            finally:
                await self.stop()
                closing = asyncio.gather(*(source.close() for source in self._sources))
                await asyncio.wait([closing], timeout=_CLOSE_SECONDS)
        log.info("stopped")

    def _end(self, failure: BaseException | None = None) -> None:
        if self._ended.done():
            return
        if failure is None:
            self._ended.set_result(None)
        else:
            self._ended.set_exception(failure)

    async def _on_agent_error(self, agent: AgentT[Any], exc: BaseException) -> None:
        if agent.supervisor_strategy is mode.CrashingSupervisor:
            self._end(exc)
            await asyncio.Event().wait()  # until the stop cancels this: `serve` reports the failure, once

    # Faust's own steps here prepare its transport, its tables' recovery and its data folder.
    async def on_first_start(self) -> None: ...

    async def on_start(self) -> None: ...

    async def on_started(self) -> None: ...

    async def on_stop(self) -> None: ...
