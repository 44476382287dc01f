"""A Faust channel that pulls its items from Kafka, on one thread of its own."""

import asyncio
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import faust

from turnstream.runtime.membership import Membership

if TYPE_CHECKING:
    from turnstream.runtime.app import App

Item = TypeVar("Item")

# Far beyond the timeouts that bound every Kafka call, so an outage never looks like a stuck loop.
STUCK_SECONDS = 120


class SourceChannel(faust.Channel[Item], Generic[Item]):
    """Asking for an item says that the agent has finished with all earlier ones."""

    _membership: Membership | None = None

    def __init__(self, app: "App", group: str, topic: str) -> None:
        super().__init__(app, is_iterator=True)
        self.group = group
        self.topic = topic
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=group)
        self._fetched: deque[Item] = deque()
        self._stepped_at = time.monotonic()

    @abstractmethod
    def step(self) -> Iterable[Item]:
        """Runs on the source's thread: commits, polls, fetches. Returns within its Kafka timeouts."""

    @abstractmethod
    def release(self) -> None:
        """Runs on the source's thread, once, after the agents have stopped."""

    @property
    def partitions(self) -> tuple[int, ...]:
        """The partitions held now. Any thread may ask."""
        grant = self._membership.grant if self._membership else None
        return grant.partitions if grant else ()

    @property
    @abstractmethod
    def is_ready(self) -> bool:
        """Whether it has joined its group and can work on all that it holds. Any thread may ask."""

    @property
    @abstractmethod
    def blocked(self) -> frozenset[int]:
        """The partitions that a batch too large to unpack holds up. Any thread may ask."""

    @property
    def is_stuck(self) -> bool:
        return time.monotonic() - self._stepped_at > STUCK_SECONDS

    async def __anext__(self) -> Any:
        while not self._fetched:
            self._fetched.extend(await asyncio.wrap_future(self._thread.submit(self.step)))
            self._stepped_at = time.monotonic()
        return self._fetched.popleft()

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self.release))
        self._thread.shutdown()

    def clone(self, **_: Any) -> Self:
        return self  # Faust would give each stream a copy with a queue of its own

    def __aiter__(self) -> Self:
        return self
