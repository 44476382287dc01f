"""The queue of records on their way, with its counts. A subclass carries them."""

import _thread
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Literal

from turnstream.couriers.backlog import OVERHEAD_BYTES, Backlog, Block, DeliveryListener, Lane, Record, size
from turnstream.kafka import native

LossReason = Literal["timeout", "refused", "closed"]
OnLoss = Callable[[LossReason, str, int, int], None]
"""Given the reason, the cause in words, how many records were lost, and how many of them ended a turn."""

BUSY_SECONDS = 0.005
IDLE_SECONDS = 0.05

_log = logging.getLogger("turnstream")


class Courier(ABC):
    """Keeps each record until it is acknowledged or refused. After a stall, some may arrive twice.

    Its thread takes no lock of the caller's, and runs nothing of theirs but `on_loss`, `warn` and listeners.
    """

    recipient: str
    """Who acknowledges the records, as a warning names them."""

    def __init__(
        self,
        address: str,
        *,
        timeout_seconds: float | None = None,
        on_loss: OnLoss = lambda *_: None,
        warn: Callable[[str], None] = _log.warning,
    ) -> None:
        """Starts the thread, so a subclass calls this last."""
        self.accepted = self.accepted_turns = self._accepted_bytes = 0  # written by those who `put`
        self.delivered = self._settled = self._settled_turns = self._settled_bytes = 0
        self.settled_through = 0
        """No record is left of the first this many."""
        self.waiting_since: float | None = None
        """Since when records have waited without an answer."""
        self.is_refused_entry = False
        self._address = address
        self._timeout_seconds = timeout_seconds
        self._on_loss = on_loss
        self._warn = warn
        self._lanes: dict[str, Lane] = {}
        self._lock = _thread.RLock()  # over the lanes, and never held while waiting for the network
        self._putting = _thread.RLock()
        self._wakeup, self._stopped = native.Wakeup(), native.Wakeup()
        self._closed_because: str | None = None
        self._connection_trouble: str | None = None
        self._heard_at = self._used_at = -math.inf
        native.start_thread(self._run)

    @abstractmethod
    def _step(self, lanes: Sequence[Lane], now: float) -> None:
        """Carries some of what waits, or else calls `_rest`."""

    @abstractmethod
    def _recover(self, error: Exception) -> None:
        """After a step that raised."""

    @abstractmethod
    def _disconnect(self) -> None: ...

    @property
    def queued(self) -> int:
        return self.accepted - self._settled

    @property
    def queued_turns(self) -> int:
        return self.accepted_turns - self._settled_turns

    @property
    def queued_bytes(self) -> int:
        return self._accepted_bytes - self._settled_bytes

    @property
    def trouble(self) -> str:
        """The likely reason why records wait."""
        of_topics = (lane.trouble for lane in tuple(self._lanes.values()) if lane.trouble)
        return self._connection_trouble or next(of_topics, f"no answer from {self._address}")

    def holds(self, records: float, size: float) -> bool:
        """Whether at least that many records are queued, or that many bytes."""
        return self.accepted - self._settled >= records or self._accepted_bytes - self._settled_bytes >= size

    def put(
        self, topic: str, key: bytes | None, value: bytes, listener: DeliveryListener | None, ends_turn: bool
    ) -> None:
        """For one thread at a time. It does not wake the courier, which comes by within milliseconds."""
        lane = self._lanes.get(topic) or self._lanes.setdefault(topic, Lane(topic, Backlog(self._free)))
        timestamp, weight = time.time_ns() // 1_000_000, len(value) + OVERHEAD_BYTES
        # No call from here to the append, so no signal handler can run in between.
        self.accepted += 1
        self.accepted_turns += ends_turn
        self._accepted_bytes += weight
        lane.backlog.incoming.append((self.accepted, key, value, timestamp, ends_turn, listener))

    def deliver(self, records: Sequence[tuple[str, bytes | None, bytes]]) -> "Future[str | None]":
        """Takes topics, keys and values. The result is None once all have arrived, or else says why not."""
        answers = _Answers(len(records))
        with self._putting:
            if self._closed_because or not records:
                answers.future.set_result(self._closed_because)
            else:
                for topic, key, value in records:
                    self.put(topic, key, value, answers, False)
        self.wake()
        return answers.future

    def wake(self) -> None:
        self._wakeup.set()

    def close(self, seconds: float = 0, why: str = "it was shutting down") -> None:
        """Waits that long for what is queued, and gives up the rest."""
        self.wake()
        native.wait_until(lambda: not self.queued, seconds)
        with self._putting, self._lock:
            if self._closed_because:
                return
            self._closed_because = why
            for lane in tuple(self._lanes.values()):
                self._give_up(lane, "closed", f"{why} ({self.trouble})")
            self.settled_through = self.accepted
        self.wake()
        self._stopped.wait(0.5)

    def _run(self) -> None:
        while not self._closed_because:
            now = time.monotonic()
            if self.queued:
                self._used_at, self.waiting_since = now, self.waiting_since or now
            try:
                self._step(tuple(self._lanes.values()), now)
            except Exception as error:
                self._recover(error)
                self._wakeup.wait(IDLE_SECONDS)
            self._tidy()
        self._disconnect()
        self._stopped.set()

    def _rest(self, now: float) -> None:
        self._tidy()
        self._wakeup.wait(BUSY_SECONDS if now - self._used_at < 1 else IDLE_SECONDS)

    def _acknowledge(self, record: Record) -> None:
        self.delivered += 1
        self._heard_at = self.waiting_since = time.monotonic()
        self._connection_trouble, self.is_refused_entry = None, False
        self._settle(record, None)

    def _tidy(self) -> None:
        """Drops what is too old, compresses what still waits, and says how far everything has got."""
        expired = self._expired_before()
        with self._lock:
            through = self.accepted
            for lane in tuple(self._lanes.values()):
                while (oldest := lane.oldest()) and oldest[1] < expired:
                    record = lane.take_sent(oldest[0]) if lane.sent else lane.backlog.take()
                    self._lose(record, "timeout", f"not delivered in time: {self.trouble}")
                if oldest:
                    through = min(through, oldest[0] - 1)
                    lane.backlog.compress()
            self.settled_through = through
            if not self.queued:
                self.waiting_since = None

    def _expired_before(self) -> float:
        return 1000 * (time.time() - self._timeout_seconds) if self._timeout_seconds else -math.inf

    def _give_up(self, lane: Lane, reason: LossReason, why: str) -> None:
        with self._lock:
            for one in (*map(lane.take_sent, list(lane.sent)), *lane.backlog.clear()):
                if isinstance(one, Block):
                    self._on_loss(reason, why, one.records, one.turns)
                    self._settled_bytes += len(one.data)
                    self._settled_turns += one.turns
                    self._settled += one.records
                    for listener in one.listeners.values():
                        listener.answer(why)
                else:
                    self._lose(one, reason, why)

    def _free(self, freed_bytes: int) -> None:
        self._settled_bytes += freed_bytes

    def _lose(self, record: Record, reason: LossReason, why: str) -> None:
        self._on_loss(reason, why, 1, record[4])
        self._settle(record, why)

    def _settle(self, record: Record, failure: str | None) -> None:
        self._settled_bytes += size(record)
        self._settled_turns += record[4]
        self._settled += 1
        if listener := record[5]:
            listener.answer(failure)


class _Answers:
    def __init__(self, records: int) -> None:
        self._missing = records
        self.future = Future[str | None]()
        self.future.set_running_or_notify_cancel()  # the records cannot be called back

    def answer(self, failure: str | None) -> None:
        self._missing -= 1
        if (failure or not self._missing) and not self.future.done():
            self.future.set_result(failure)
