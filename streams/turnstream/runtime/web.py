"""`/metrics`, `/healthz` and `/readyz`, and nothing else: Faust's own server would show the tables."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from aiohttp import web

from turnstream.http_server import listening, probes
from turnstream.runtime.source import SourceChannel
from turnstream.settings import Settings


def serving_probes(
    settings: Settings, sources: Sequence[SourceChannel[Any]]
) -> AbstractAsyncContextManager[None]:
    def health() -> str | None:
        return _problem("stuck", [source.group for source in sources if source.is_stuck])

    def readiness() -> str | None:
        starting = [source.group for source in sources if not source.is_ready]
        blocked = [f"{one.topic} partition {number}" for one in sources for number in sorted(one.blocked)]
        return _problem("joining or restoring", starting) or _problem("cannot unpack a batch", blocked)

    site = web.Application()
    site.add_routes(probes(health, readiness))
    return listening(site, settings.web_host, settings.web_port, "WEB_PORT")


def _problem(what: str, parts: list[str]) -> str | None:
    return f"{what}: {', '.join(parts)}" if parts else None
