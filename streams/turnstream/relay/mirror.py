"""The relay's sink: sends queued calls within the rate bound, each trace's in order, until they are taken."""

import asyncio

from turnstream.log_format import ThrottledLog
from turnstream.metrics import MIRROR_DROPS, MIRROR_PENDING, MIRROR_RETRIES
from turnstream.relay import rate
from turnstream.relay.connection import Unreachable
from turnstream.relay.deliveries import Delivery
from turnstream.relay.lanes import Lanes
from turnstream.relay.signaller import NotSent, Signaller
from turnstream.runtime.at_least_once import Claim
from turnstream.runtime.backoff import pause_after
from turnstream.settings import Settings

IN_FLIGHT = 64

_UNSURE_SECONDS = 0.02
_NEEDS_AN_OPERATOR = ("unauthenticated", "permission_denied", "not_found", "failed_precondition")


class Mirror:
    """Making one checks the settings and opens no connection. Nothing in it blocks the event loop."""

    def __init__(self, settings: Settings) -> None:
        self._signaller = Signaller(settings)
        self._bound = rate.bound(settings, self._share)
        self._claim: Claim | None = None
        self._lanes = Lanes[Delivery]()
        self._throttled = ThrottledLog()
        MIRROR_PENDING.set_function(lambda: self._lanes.size if self._claim and not self._claim.ended else 0)
        # An alert on an increase misses the first one, unless the series was there at 0.
        for reason in ("invalid", "too_large", "refused", "expired"):
            MIRROR_DROPS.labels(reason)

    def submit(self, delivery: Delivery) -> None:
        """Queues the call and returns. The source bounds how many are unfinished."""
        claim = delivery.pending.claim
        if claim.ended:
            return
        if claim is not self._claim:
            self._claim, self._lanes = claim, Lanes()
            claim.run(self._dispatch(self._lanes))
        self._lanes.add(delivery.call.trace_id, delivery)

    def _share(self) -> float:
        return self._claim.share() if self._claim else 0

    async def _dispatch(self, lanes: Lanes[Delivery]) -> None:
        in_flight: set[asyncio.Task[None]] = set()
        async with asyncio.TaskGroup() as attempts:
            while True:
                while len(in_flight) >= IN_FLIGHT:
                    _, in_flight = await asyncio.wait(in_flight, return_when=asyncio.FIRST_COMPLETED)
                wanted = min(await lanes.ready(), IN_FLIGHT - len(in_flight))
                for _ in range(await self._permits(wanted)):
                    in_flight.add(attempts.create_task(self._attempt(lanes, lanes.take())))

    async def _permits(self, wanted: int) -> int:
        """How many attempts may start now. Outlasts an outage of Redis, and a first connection's."""
        failures = 0
        while True:
            try:
                # First, or attempts would gather behind the connection and leave in one burst.
                await self._signaller.connect()
                if not self._share():
                    await asyncio.sleep(_UNSURE_SECONDS)
                    return 0
                granted = await self._bound.take(wanted)
                return granted if self._share() else 0
            except Unreachable as error:
                self._note_retry(error.reason, error)
            except rate.NoPermit as error:
                self._note_retry("redis", error)
            failures += 1
            await asyncio.sleep(pause_after(failures))

    async def _attempt(self, lanes: Lanes[Delivery], delivery: Delivery) -> None:
        try:
            await self._signaller.send(delivery.call, delivery.call_id)
        except NotSent as failure:
            if not failure.for_good:
                self._note_retry(failure.reason, failure)
                delivery.failures += 1
                # It keeps its place in flight meanwhile, so an outage slows the attempts as a whole.
                await asyncio.sleep(pause_after(delivery.failures))
                lanes.offer(delivery.call.trace_id)
                return
            self._throttled.warning("Temporal refused a tool call", cause=str(failure))
            delivery.refused(failure.reason)
        else:
            delivery.sent()
        lanes.finish(delivery.call.trace_id)

    def _note_retry(self, reason: str, cause: Exception) -> None:
        MIRROR_RETRIES.labels(reason).inc()
        if reason in _NEEDS_AN_OPERATOR:
            message = "Temporal turns the relay away; check the namespace and the credentials"
        else:
            message = "cannot mirror tool calls for now; Kafka holds them"
        self._throttled.warning(f"{message} ({reason})", cause=str(cause))
