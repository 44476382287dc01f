"""An assignment's input: whether it is drained, and a fair share for each partition while it is not."""

import time
from collections import Counter, defaultdict

from confluent_kafka import Message

from turnstream.kafka.fetcher import Fetcher

_BATCH_RECORDS = 1000
# A partition's share ends at the first of these.
_SHARE_RECORDS = 100_000
_SHARE_SECONDS = 1.0
# What looks like a backlog may lie behind a producer's open transaction, so both waits for it are bounded.
_REFILL_SECONDS = 0.05  # in all, for one transaction
_ROUND_STALL_SECONDS = 0.25


class FairReader:
    """In a backlog librdkafka reads one partition to its end before the next, and the last may wait hours.

    So a partition that has had its share is paused until the others have had theirs.
    """

    def __init__(self, fetcher: Fetcher) -> None:
        self.is_drained = False
        self.is_refilling = False
        """A backlog's next records are on their way from the broker, and `fetch` will wait for them."""
        self._fetcher = fetcher
        self._refill_seconds_left = _REFILL_SECONDS
        self._taken: Counter[int] = Counter()
        self._spent: dict[int, float] = defaultdict(float)
        self._handed: dict[int, int] = {}
        self._handed_at = self._full_at = 0.0

    def fetch(self, wait_seconds: float) -> dict[int, list[Message]]:
        """Raises `KafkaException`."""
        started = time.monotonic()
        self._charge(started)
        wait_seconds = self._refill_seconds_left if self.is_refilling else wait_seconds
        fetched = self._fetcher.fetch(_BATCH_RECORDS, wait_seconds)
        now = time.monotonic()
        if self.is_refilling:
            self._refill_seconds_left -= now - started
        self._share_out(fetched)
        self._handed_at = time.monotonic()
        if self._fetcher.may_have_more:
            self._full_at = now
            self.is_drained = self.is_refilling = False
            return fetched
        backlog = self._backlog()
        has_backlog = backlog >= _BATCH_RECORDS or bool(self._fetcher.paused)
        if not backlog or now - self._full_at > _ROUND_STALL_SECONDS:
            self._start_round()
        self.is_refilling = has_backlog and self._refill_seconds_left > 0
        self.is_drained = not self.is_refilling
        return fetched

    def finished(self) -> None:
        """The agent is done with what was fetched: the time until the next fetch is no partition's fault."""
        self._charge(time.monotonic())

    def committed(self) -> None:
        self._refill_seconds_left = _REFILL_SECONDS

    def _charge(self, now: float) -> None:
        """Books the agent's time since the last fetch to the partitions that it worked on."""
        records = sum(self._handed.values())
        for partition, count in self._handed.items():
            self._spent[partition] += (now - self._handed_at) * count / records
        self._handed = {}

    def _share_out(self, fetched: dict[int, list[Message]]) -> None:
        for partition, records in fetched.items():
            self._taken[partition] += len(records)
            self._handed[partition] = len(records)
            if self._taken[partition] >= _SHARE_RECORDS or self._spent[partition] >= _SHARE_SECONDS:
                if self._backlog(besides=partition):
                    self._fetcher.pause(partition)
                else:
                    self._start_round()

    def _backlog(self, besides: int | None = None) -> int:
        """In the partitions that are being read."""
        others = self._fetcher.positions.keys() - self._fetcher.paused - {besides}
        return sum(map(self._fetcher.backlog, others))

    def _start_round(self) -> None:
        self._taken.clear()
        self._spent.clear()
        self._fetcher.resume(*self._fetcher.paused)
