"""The bound on attempts a second, over all workers.

Both kinds book evenly spaced slots and then wait for them. No second holds more than the rate times
1 + `_EARLY` + `_LATE` + `_TOGETHER`, rounded up.
"""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import cast

from turnstream.errors import TurnstreamError
from turnstream.metrics import MIRROR_WAIT
from turnstream.settings import Settings

# In seconds.
_EARLY = 0.02  # a slot may be used this far ahead, so that a late wake-up costs no throughput
_LATE = 0.05  # and is forfeit after this long, or stalled workers would all send at once
_TOGETHER = 0.02  # one booking covers this much of the rate
_REDIS_TIMEOUT = 1.0


class NoPermit(Exception):
    """Redis did not answer, so nothing may be sent."""


class RateBound(ABC):
    """For one task at a time."""

    _held_up = 0.0  # how long the news of the last booking may have been delayed

    async def take(self, wanted: int) -> int:
        """Waits for a slot, and returns how many attempts may start at once: 0 to `wanted`."""
        count, seconds = await self._book(wanted)
        due = time.monotonic() + max(seconds, 0) - self._held_up
        if seconds > 0:
            await asyncio.sleep(seconds)
            MIRROR_WAIT.inc(seconds)
        return 0 if time.monotonic() - due > _LATE else count

    @abstractmethod
    async def _book(self, wanted: int) -> tuple[int, float]:
        """How many attempts were booked, and the seconds until their slot."""


class SharedRateBound(RateBound):
    """All workers book from one schedule in Redis, on its clock, and are served in the order they ask."""

    def __init__(self, url: str, key: str, rate: float) -> None:
        # Only a worker with Redis pays for these.
        from throttled.asyncio import RedisStore, per_sec
        from throttled.asyncio.rate_limiter.gcra import GCRARateLimiter

        self._key = key
        self._rate = rate
        self._usual_round_trip = math.inf
        timeouts = {"SOCKET_TIMEOUT": _REDIS_TIMEOUT, "SOCKET_CONNECT_TIMEOUT": _REDIS_TIMEOUT}
        # With an endless burst, GCRA refuses nothing, and its `reset_after` is the end of the schedule.
        quota = per_sec(cast(int, rate), burst=2**40)
        try:
            self._schedule = GCRARateLimiter(quota, RedisStore(server=url, options=timeouts))
        except Exception:  # its text may quote the password
            raise TurnstreamError(
                "TURNSTREAM_REDIS_URL: expected a URL such as redis://host:6379/0 or rediss://host:6379/0"
            ) from None

    async def _book(self, wanted: int) -> tuple[int, float]:
        from throttled.exceptions import StoreUnavailableError

        count = _at_once(wanted, self._rate)
        asked_at = time.monotonic()
        try:
            booked = await self._schedule.limit(self._key, count)
        except StoreUnavailableError as error:
            raise NoPermit(str(error.__cause__ or error)) from None
        # A steady delay shifts every slot alike, so only what exceeds it makes a slot late.
        round_trip = time.monotonic() - asked_at
        self._usual_round_trip = min(round_trip, self._usual_round_trip + _EARLY)
        self._held_up = round_trip - self._usual_round_trip
        if booked.limited:
            return 0, _REDIS_TIMEOUT
        return count, booked.state.reset_after - count / self._rate - _EARLY


class OwnShare(RateBound):
    """Each worker keeps to the part of the rate that matches its part of the partitions."""

    def __init__(self, rate: float, share: Callable[[], float]) -> None:
        self._rate = rate
        self._share = share
        self._booked_until = 0.0
        self._recent: deque[float] = deque()

    async def take(self, wanted: int) -> int:
        share = self._share()
        count = await super().take(wanted)
        if self._share() != share:
            return 0
        self._recent.extend([time.monotonic()] * count)
        return count

    async def _book(self, wanted: int) -> tuple[int, float]:
        rate = self._rate * self._share()
        if not rate:
            return 0, _LATE
        now = time.monotonic()
        while self._recent and self._recent[0] <= now - 1:
            self._recent.popleft()
        count = _at_once(wanted, rate)
        start = max(now, self._booked_until)
        # Workers are not in step, so each rounds its own second down, or their roundings would add up.
        excess = len(self._recent) + count - max(1, math.floor(rate * 1.1))
        slot = max(start - _EARLY, self._recent[excess - 1] + 1 if excess > 0 else 0)
        self._booked_until = max(start, slot) + count / rate
        return count, slot - now


def bound(settings: Settings, share: Callable[[], float]) -> RateBound:
    """`share` gives the fraction of the partitions that this worker is sure to own."""
    if settings.redis_url is None:
        return OwnShare(settings.relay_rate, share)
    return SharedRateBound(settings.redis_url.get_secret_value(), settings.relay_group, settings.relay_rate)


def _at_once(wanted: int, rate: float) -> int:
    return min(wanted, max(1, int(rate * _TOGETHER)))
