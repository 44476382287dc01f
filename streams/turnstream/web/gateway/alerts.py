"""Passes on who is over a budget to agents that have no broker: digests, with no names or amounts."""

import asyncio
import threading
from contextlib import closing, suppress
from hashlib import sha256

import msgspec
from aiohttp import web

from turnstream.errors import TurnstreamError
from turnstream.kafka.alerts import NoAlertsTopic, OverBudget
from turnstream.log_format import ThrottledLog
from turnstream.settings import Settings

_POLL_SECONDS = 0.5
_RETRY_SECONDS = 2
_FIRST_READ_SECONDS = 2


class AlertRelay:
    """It reads the topic only once an agent has asked, so a gateway without budgets needs no right to it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._latest: tuple[str, bytes] | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    async def answer(self, request: web.Request) -> web.Response:
        """To `GET /v1/alerts`, once its token has been checked."""
        if self._thread.ident is None:
            self._thread.start()
            with suppress(TimeoutError):
                async with asyncio.timeout(_FIRST_READ_SECONDS):
                    while self._latest is None:  # noqa: ASYNC110
                        await asyncio.sleep(0.02)
        if self._latest is None:  # an empty list would let those go on who are over
            return web.json_response({"message": "the alerts have not been read yet"}, status=503)
        version, body = self._latest
        headers = {"ETag": version, "Cache-Control": "no-cache"}
        if version in request.headers.get("If-None-Match", ""):
            return web.Response(status=304, headers=headers)
        return web.Response(body=body, content_type="application/json", headers=headers)

    def close(self) -> None:
        self._stop.set()

    def _follow(self) -> None:
        throttled = ThrottledLog(60)
        with closing(OverBudget(self._settings)) as source:
            while not self._stop.is_set():
                try:
                    if (expiries := source.poll(_POLL_SECONDS)) is not None:
                        self._publish(expiries)
                except TurnstreamError as problem:
                    if isinstance(problem, NoAlertsTopic):
                        self._publish({})
                    throttled.warning("cannot read the budget alerts", error=str(problem))
                    self._stop.wait(_RETRY_SECONDS)

    def _publish(self, expiries: dict[str, int]) -> None:
        body = msgspec.json.encode({"over": expiries}, order="sorted")  # so that replicas agree
        self._latest = f'"{sha256(body).hexdigest()[:24]}"', body
