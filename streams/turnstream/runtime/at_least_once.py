"""The at-least-once source: records finish in any order, and a partition's finished prefix commits."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from confluent_kafka import KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient
from prometheus_client import Counter

from turnstream.kafka import clients, offsets
from turnstream.kafka.fetcher import Fetcher
from turnstream.kafka.topics import Topic
from turnstream.runtime.app import App
from turnstream.runtime.folder import MemberFolder
from turnstream.runtime.group_source import GroupSource
from turnstream.runtime.membership import Grant, Membership
from turnstream.settings import Settings

# A partition is not fetched while this many of its records are uncommitted. The sum of the two bounds
# memory, and what a crash repeats.
WINDOW_RECORDS = 1000
BATCH_RECORDS = 500

_POLL_SECONDS = 0.1
_COMMIT_SECONDS = 0.2
_EXPIRY_CHECK_SECONDS = 2.0


class AgentFailed(Exception):
    """A task of the agent raised. Not its own type, which the source could mistake for a passing fault."""


@dataclass(slots=True, repr=False)
class PendingRecord:
    """Stands for a record until it is committed, and holds none of its content."""

    claim: "Claim"
    partition: int
    offset: int
    timestamp: int | None
    counters: Sequence[Counter] = ()
    reject: bytes | None = None
    is_finished: bool = False

    def finish(self, counters: Sequence[Counter], reject: bytes | None = None) -> None:
        """`reject` is written before the record's offset is committed, and `counters` count after."""
        self.counters, self.reject = counters, reject
        self.is_finished = True  # last: the source's thread may look at any moment


class Records:
    """One partition's next records, each with its `PendingRecord`. No `repr` of it shows a value."""

    def __init__(self, messages: list[Message], pending_records: list[PendingRecord]) -> None:
        self._messages = messages
        self._pending = pending_records

    def __iter__(self) -> Iterator[tuple[bytes | None, PendingRecord]]:
        return zip(map(Message.value, self._messages), self._pending, strict=True)


class Claim:
    """The work on one grant of partitions. Once it has ended, what was uncommitted is read again."""

    def __init__(
        self,
        settings: Settings,
        membership: Membership,
        fetcher: Fetcher,
        topic: Topic,
        grant: Grant,
        starts: dict[int, int],
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self.topic = topic
        self.grant = grant
        self.ended = False
        self.failure: BaseException | None = None
        self._loop = loop
        self._tasks: list[asyncio.Task[None]] = []
        self._committed = dict(starts)
        self._windows: dict[int, deque[PendingRecord]] = {partition: deque() for partition in starts}
        self._read = dict(starts)
        self._sure_until = 0.0
        session_ms = float(settings.kafka.get("session.timeout.ms", clients.SESSION_TIMEOUT_MS))
        self._lease_seconds = session_ms / 1000 / 2
        self._membership = membership
        self.fetcher = fetcher
        self.fetcher.add(starts)

    def share(self) -> float:
        """The fraction of the topic's partitions that this worker is sure to own now. Any thread may ask.

        The group takes a commit only from a member, and then keeps that member for a session timeout.
        """
        if self.ended or time.monotonic() > self._sure_until:
            return 0
        return len(self.grant.partitions) / self.topic.partitions

    def run(self, work: Coroutine[Any, Any, None]) -> None:
        """On the event loop: runs `work` until the claim ends. If it raises, so does the agent."""
        task = asyncio.create_task(work)
        task.add_done_callback(self._note_failure)
        self._tasks.append(task)

    def fetch(self) -> list[Records]:
        for partition, window in self._windows.items():
            if len(window) >= WINDOW_RECORDS:
                self.fetcher.pause(partition)
            elif len(window) <= WINDOW_RECORDS // 2 and partition in self.fetcher.paused:
                self.fetcher.resume(partition)
        batches = []
        for partition, messages in self.fetcher.fetch(BATCH_RECORDS, _POLL_SECONDS).items():
            pending_records = [
                PendingRecord(self, partition, one.offset() or 0, clients.timestamp_of(one))
                for one in messages
            ]
            self._windows[partition].extend(pending_records)
            batches.append(Records(messages, pending_records))
        # Only now: a fetch that raises may have moved past records that it did not return.
        self._read |= self.fetcher.positions
        return batches

    def commit(self, write_rejects: Callable[[list[bytes]], None]) -> None:
        """Commits the finished prefixes; with unfinished records, even unchanged ones, to stay sure."""
        finished: list[PendingRecord] = []
        positions = dict(self._read)
        for partition, window in self._windows.items():
            prefix = list(takewhile(lambda pending: pending.is_finished, window))
            finished += prefix
            if len(prefix) < len(window):
                positions[partition] = window[len(prefix)].offset
        is_sure = self._sure_until - time.monotonic() > self._lease_seconds * 0.8
        if positions == self._committed and (is_sure or not any(self._windows.values())):
            return
        write_rejects([pending.reject for pending in finished if pending.reject])
        for pending in finished:
            pending.reject = None  # not again, if the commit fails
        asked_at = time.monotonic()
        self._membership.commit(self.topic, positions)
        self._sure_until = asked_at + self._lease_seconds
        self._committed = positions
        for pending in finished:
            self._windows[pending.partition].popleft()
            for counter in pending.counters:
                counter.inc()

    def is_overtaken(self, admin: AdminClient) -> bool:
        """Whether retention has passed a paused partition. Fetching finds that out for the others."""
        starts = offsets.starts(admin, self.topic.name, self.fetcher.paused)
        return any(start > self._read[partition] for partition, start in starts.items())

    def end(self) -> None:
        self.ended = True
        self._loop.call_soon_threadsafe(self._cancel_tasks)
        self._windows.clear()
        self.fetcher.close()

    def _cancel_tasks(self) -> None:
        while self._tasks:
            self._tasks.pop().cancel()

    def _note_failure(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            self.failure = task.exception()


class AtLeastOnceSource(GroupSource[Records, Claim]):
    """Keeps its seat in the group however far behind the work is. Its agent must finish every record."""

    def __init__(self, app: App, group: str, topic: str, *, on_expired: Callable[[int], None]) -> None:
        """`on_expired` is told how many offsets left the topic before they were committed."""
        super().__init__(app, group, topic, writes=[app.settings.rejects_topic])
        self._on_expired = on_expired
        self._event_loop = asyncio.get_running_loop()
        self._rejects = _Rejects(app.settings)
        self._must_rewind = False
        self._commit_at = self._check_at = 0.0
        self._join(MemberFolder(app.settings.data_dir, group))

    @property
    def is_ready(self) -> bool:
        return self._work is not None

    def rewind(self) -> None:
        """Before an agent takes over from one that failed: what is unfinished is read again."""
        self._fetched.clear()
        self._must_rewind = True
        self._stepped_at = time.monotonic()  # failing is not being stuck, which would restart the worker

    def _begin(self, grant: Grant, topics: dict[str, Topic], fetch_bytes: int) -> Claim:
        assert self._membership is not None
        topic = topics[self.topic]
        committed, starts = self._membership.resume(topic, grant)
        if starts != committed:  # at once, so that what expires is counted, and only once
            self._membership.commit(topic, starts)
            self._on_expired(sum(max(starts[number] - offset, 0) for number, offset in committed.items()))
        fetcher = Fetcher(self._settings, self.group, self.topic, may_block=True, fetch_bytes=fetch_bytes)
        return Claim(self._settings, self._membership, fetcher, topic, grant, starts, self._event_loop)

    def _fetch(self, work: Claim) -> list[Records]:
        batches = work.fetch()
        self._failures = 0
        return batches

    def _commit_if_due(self) -> None:
        if self._must_rewind:
            self._must_rewind = False
            self._drop_work()
        if (claim := self._work) is None:
            return
        if claim.failure:
            raise AgentFailed from claim.failure
        now = time.monotonic()
        try:
            if now >= self._commit_at:
                self._commit_at = now + _COMMIT_SECONDS
                claim.commit(self._rejects.write)
            if now >= self._check_at:
                self._check_at = now + _EXPIRY_CHECK_SECONDS
                if claim.is_overtaken(self._admin):
                    self._drop_work()
        except KafkaException as failure:  # finished work stays finished, for the next try
            self._throttled.warning(
                "cannot commit for now", group=self.group, error=clients.describe(failure)
            )

    def _before_revoke(self) -> None:
        self._drop_work("rebalance")

    def _drop_work(self, cause: str | None = None) -> None:
        claim, self._work = self._work, None
        if claim is None:
            return
        claim.ended = True  # no attempt starts during the last commit
        try:
            with suppress(KafkaException):
                if self._membership and claim.grant is self._membership.grant:
                    claim.commit(self._rejects.write)
        finally:
            claim.end()


class _Rejects:
    """Its producer is replaced after any failure, so it cannot stall for good."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._producer: Producer | None = None

    def write(self, values: list[bytes]) -> None:
        if not values:
            return
        producer, self._producer = self._producer or self._connect(), None
        clients.deliver(producer, self._settings.rejects_topic, ((None, value) for value in values))
        self._producer = producer

    def _connect(self) -> Producer:
        # Without idempotence no error is fatal to the producer, and rejects may repeat in any case.
        properties = {"enable.idempotence": False, "queue.buffering.max.messages": 0}
        timeout = {"message.timeout.ms": int(clients.REQUEST_SECONDS * 1000)}
        return clients.producer(self._settings, properties, fixed=timeout)
