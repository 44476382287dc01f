"""Following the budget alerts in the background, so that no call waits for the network."""

import ctypes
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress

import msgspec

from turnstream.client.delivery.sender import Sender
from turnstream.client.lock import LOCK
from turnstream.couriers.link import GatewayLink
from turnstream.errors import TurnstreamError
from turnstream.kafka import native
from turnstream.kafka.alerts import OverBudget
from turnstream.model.alert import subjects_of
from turnstream.settings import EmitterSettings

_POLL_SECONDS = 0.2
_ASK_SECONDS = 2.0


class BudgetWatch:
    """In an outage it keeps what it knew, so nothing stops that was not already over."""

    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self._expiries: dict[str, int] = {}
        self._source: OverBudget | _GatewayAlerts | None = None
        self._is_closed = False
        self._start()

    def is_over(self, labels: Mapping[str, str], session_id: str, job_ids: Iterable[str]) -> bool:
        """`job_ids` are the turn's and its ancestors'. It neither waits nor raises."""
        if self._process != os.getpid():
            self._start()
        if not (expiries := self._expiries):
            return False
        now = 1000 * time.time()
        return any(expiries.get(subject, 0) > now for subject in subjects_of(labels, session_id, job_ids))

    def close(self) -> None:
        self._is_closed = True

    def _start(self) -> None:
        with LOCK, suppress(RuntimeError):  # no thread can start
            if self._source is not None:
                if self._process == os.getpid():
                    return
                # Freeing the parent's Kafka client would wait for threads that a forked child does not have.
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._source))
            settings = self._sender.settings
            self._process: int = os.getpid()
            self._source = _GatewayAlerts(settings) if settings.url else OverBudget(settings)
            native.start_thread(self._follow, self._source)

    def _follow(self, source: "OverBudget | _GatewayAlerts") -> None:
        while not self._is_closed:
            try:
                if (expiries := source.poll(_POLL_SECONDS)) is not None:
                    self._expiries = expiries
            except Exception as error:
                why = str(error) if isinstance(error, TurnstreamError) else type(error).__name__
                self._sender.losses.warn(f"cannot follow the budgets, so turns run on: {why}", "budgets")
                native.sleep(_ASK_SECONDS)
        source.close()


class _Over(msgspec.Struct):
    over: dict[str, int]


class _GatewayAlerts:
    """As `OverBudget`, from the gateway."""

    def __init__(self, settings: EmitterSettings) -> None:
        self._link = GatewayLink(settings)
        self._version: str | None = None
        self._ask_at = 0.0
        self.close = self._link.close

    def poll(self, seconds: float) -> dict[str, int] | None:
        if time.monotonic() < self._ask_at:
            native.sleep(seconds)
            return None
        self._ask_at = time.monotonic() + _ASK_SECONDS
        reply = self._link.get("/v1/alerts", {"If-None-Match": self._version} if self._version else {})
        if reply.status == 304:
            return None
        with suppress(msgspec.DecodeError):
            if reply.status == 200:
                expiries = msgspec.json.decode(reply.body, type=_Over).over
                self._version = reply.headers.get("etag")
                return expiries
        raise TurnstreamError(f"asked {self._link.address}, and {reply.problem}")
