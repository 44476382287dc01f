"""Reading a topic that others write to: in bounded memory, and still quickly from a distant broker."""

import sys
import time
from contextlib import suppress

from confluent_kafka import Message

from turnstream.kafka.fetch_process import FetchProcess
from turnstream.kafka.fetcher import RETURNED_BYTES, Fetcher
from turnstream.log_format import log
from turnstream.settings import KafkaSettings

_LARGE_FETCH_BYTES = 4 << 20
_BACKLOG_RECORDS = 10_000
_WINDOW_SECONDS = 0.5
_CAUGHT_UP_SECONDS = 10
_RETRY_SECONDS = 60


class BacklogFetcher(Fetcher):
    """Fetches are small, so a backlog drains at one of them for each round trip.

    While that is what holds the reader back, a `FetchProcess` reads in large ones.
    """

    def __init__(self, settings: KafkaSettings, group: str, topic: str, fetch_bytes: int) -> None:
        super().__init__(settings, group, topic, may_block=True, fetch_bytes=fetch_bytes)
        self._process: FetchProcess | None = None
        self._ends: dict[int, int] = {}
        self._large_bytes = _LARGE_FETCH_BYTES
        self._fetches = self._short_fetches = self._records = 0
        self._behind_at = time.monotonic()
        can_cap = sys.platform == "linux" and "fetch.max.bytes" not in settings.kafka
        self._judge_at = self._behind_at if can_cap else float("inf")

    def fetch(self, limit: int, wait_seconds: float) -> dict[int, list[Message]]:
        if (now := time.monotonic()) >= self._judge_at:
            self._judge(now)
        if self._process:
            return self._fetch_from(self._process, limit, wait_seconds)
        fetched = super().fetch(limit, wait_seconds)
        self._fetches += 1
        self._short_fetches += not self.may_have_more
        self._records += sum(map(len, fetched.values()))
        return fetched

    def backlog(self, partition: int) -> int:
        if self._process is None:
            return super().backlog(partition)
        return max(0, self._ends.get(partition, 0) - self.positions[partition])

    def close(self) -> None:
        self._end_process()
        super().close()

    def _judge(self, now: float) -> None:
        self._judge_at = now + _WINDOW_SECONDS
        if sum(map(self.backlog, self.positions)) >= _BACKLOG_RECORDS:
            self._behind_at = now
            # With no records at all, it waits for a broker or for a transaction, and not for the link.
            if self._records and 2 * self._short_fetches > self._fetches:
                self._start_process()
        elif now - self._behind_at > _CAUGHT_UP_SECONDS:
            self._end_process()
        self._fetches = self._short_fetches = self._records = 0

    def _start_process(self) -> None:
        self._ends = {one: position + self.backlog(one) for one, position in self.positions.items()}
        with suppress(OSError):  # no process can start
            self._process = FetchProcess(self._settings, self._group, self.topic, self._large_bytes)
            self._assign(self._reading())
            self._watched.close()
            log.info("reading a backlog in large fetches", topic=self.topic)

    def _end_process(self) -> None:
        """Our own client is built again at its next use, from `positions`."""
        process, self._process = self._process, None
        if process:
            process.close()

    def _fetch_from(self, process: FetchProcess, limit: int, wait_seconds: float) -> dict[int, list[Message]]:
        fetched: dict[int, list[Message]] = {}
        count = size = 0
        try:
            while count < limit and size < RETURNED_BYTES:
                if (found := process.next_run(0 if count else wait_seconds)) is None:
                    break
                run, records = found
                self.positions[run.partition], self._ends[run.partition] = run.position, run.end
                if records:
                    fetched.setdefault(run.partition, []).extend(records)
                    count, size = count + len(records), size + sum(map(len, records))
        except (OSError, EOFError):
            log.info("going back to small fetches for a while", topic=self.topic)
            self._end_process()
            self._large_bytes = max(self._large_bytes // 2, _LARGE_FETCH_BYTES // 8)
            self._judge_at = time.monotonic() + _RETRY_SECONDS
        self.may_have_more = count >= limit or size >= RETURNED_BYTES
        return fetched

    def _assign(self, starts: dict[int, int]) -> None:
        if self._process is None:
            super()._assign(starts)
        else:
            with suppress(OSError):  # the next fetch finds that it has ended
                self._process.assign(starts)

    def _unassign(self, partition: int) -> None:
        if self._process is None:
            super()._unassign(partition)
        else:
            with suppress(OSError):
                self._process.unassign(partition)
