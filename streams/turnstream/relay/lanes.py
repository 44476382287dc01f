"""Which call goes next: the oldest whose trace has none under way and did not go last."""

import asyncio
import heapq
from collections import deque
from itertools import count
from typing import Generic, TypeVar

T = TypeVar("T")


class Lanes(Generic[T]):
    """A queue for each trace. Oldest first keeps short the uncommitted tail that a crash sends again."""

    def __init__(self) -> None:
        self.size = 0
        self._lanes: dict[str, deque[tuple[int, T]]] = {}
        self._ready: list[tuple[int, str]] = []
        self._arrivals = count()
        self._last_taken: str | None = None
        self._some_ready = asyncio.Event()

    def add(self, trace_id: str, item: T) -> None:
        lane = self._lanes.setdefault(trace_id, deque())
        lane.append((next(self._arrivals), item))
        self.size += 1
        if len(lane) == 1:
            self.offer(trace_id)

    async def ready(self) -> int:
        """Waits until `take` has something to return, and says how many."""
        await self._some_ready.wait()
        return len(self._ready)

    def take(self) -> T:
        """The item stays at the head of its lane, and holds it, until `offer` or `finish`."""
        place, trace_id = heapq.heappop(self._ready)
        # At the rate bound, a busy trace is ready again by each next slot, and would take them all.
        if trace_id == self._last_taken and self._ready:
            _, trace_id = heapq.heapreplace(self._ready, (place, trace_id))
        self._last_taken = trace_id
        if not self._ready:
            self._some_ready.clear()
        return self._lanes[trace_id][0][1]

    def offer(self, trace_id: str) -> None:
        """Lets the head of this lane be taken."""
        heapq.heappush(self._ready, (self._lanes[trace_id][0][0], trace_id))
        self._some_ready.set()

    def finish(self, trace_id: str) -> None:
        lane = self._lanes[trace_id]
        lane.popleft()
        self.size -= 1
        if lane:
            self.offer(trace_id)
        else:
            del self._lanes[trace_id]
