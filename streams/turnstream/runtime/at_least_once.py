"""The at-least-once source: records finish in any order, and a partition's finished prefix commits."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message
from confluent_kafka.admin import AdminClient
from prometheus_client import Counter

from turnstream.kafka import clients, offsets, topics
from turnstream.kafka.fetcher import Fetcher
from turnstream.logs import Seldom
from turnstream.runtime.app import App
from turnstream.runtime.backoff import pause_after
from turnstream.runtime.folder import MemberFolder
from turnstream.runtime.membership import Grant, Membership
from turnstream.runtime.source import Source
from turnstream.settings import Settings

# A partition is not fetched while this many of its records are uncommitted. The sum of the two bounds
# memory, and what a crash repeats.
WINDOW_RECORDS = 1000
BATCH_RECORDS = 500

_POLL_SECONDS = 0.1
_COMMIT_SECONDS = 0.2
_EXPIRY_CHECK_SECONDS = 2.0


@dataclass(slots=True, repr=False)
class Receipt:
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
    """One partition's next records, each with its receipt. No `repr` of it shows a value."""

    def __init__(self, messages: list[Message], receipts: list[Receipt]) -> None:
        self._messages = messages
        self._receipts = receipts

    def __iter__(self) -> Iterator[tuple[bytes | None, Receipt]]:
        return zip(map(Message.value, self._messages), self._receipts, strict=True)


class Claim:
    """The work on one grant of partitions. Once it has ended, what was uncommitted is read again."""

    def __init__(
        self,
        settings: Settings,
        group: str,
        topic: topics.Topic,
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
        self._windows: dict[int, deque[Receipt]] = {partition: deque() for partition in starts}
        self._read = dict(starts)
        self._sure_until = 0.0
        session_ms = float(settings.kafka.get("session.timeout.ms", clients.SESSION_TIMEOUT_MS))
        self._lease_seconds = session_ms / 1000 / 2
        self._fetcher = Fetcher(settings, group, topic.name)
        self._fetcher.add(starts)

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
                self._fetcher.pause(partition)
            elif len(window) <= WINDOW_RECORDS // 2 and partition in self._fetcher.paused:
                self._fetcher.resume(partition)
        batches = []
        for partition, messages in self._fetcher.fetch(BATCH_RECORDS, _POLL_SECONDS).items():
            receipts = [
                Receipt(self, partition, one.offset() or 0, clients.timestamp_of(one)) for one in messages
            ]
            self._windows[partition].extend(receipts)
            batches.append(Records(messages, receipts))
        # Only now: a fetch that raises may have moved past records that it did not return.
        self._read |= self._fetcher.positions
        return batches

    def commit(self, membership: Membership, write_rejects: Callable[[list[bytes]], None]) -> None:
        """Commits the finished prefixes; with unfinished records, even unchanged ones, to stay sure."""
        finished: list[Receipt] = []
        positions = dict(self._read)
        for partition, window in self._windows.items():
            prefix = list(takewhile(lambda receipt: receipt.is_finished, window))
            finished += prefix
            if len(prefix) < len(window):
                positions[partition] = window[len(prefix)].offset
        is_sure = self._sure_until - time.monotonic() > self._lease_seconds * 0.8
        if positions == self._committed and (is_sure or not any(self._windows.values())):
            return
        write_rejects([receipt.reject for receipt in finished if receipt.reject])
        for receipt in finished:
            receipt.reject = None  # not again, if the commit fails
        asked_at = time.monotonic()
        membership.commit(positions)
        self._sure_until = asked_at + self._lease_seconds
        self._committed = positions
        for receipt in finished:
            self._windows[receipt.partition].popleft()
            for counter in receipt.counters:
                counter.inc()

    def is_overtaken(self, admin: AdminClient) -> bool:
        """Whether retention has passed a paused partition. Fetching finds that out for the others."""
        starts = offsets.starts(admin, self.topic.name, self._fetcher.paused)
        return any(start > self._read[partition] for partition, start in starts.items())

    def end(self) -> None:
        self.ended = True
        self._loop.call_soon_threadsafe(self._cancel_tasks)
        self._windows.clear()
        self._fetcher.close()

    def _cancel_tasks(self) -> None:
        while self._tasks:
            self._tasks.pop().cancel()

    def _note_failure(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            self.failure = task.exception()


class AtLeastOnceSource(Source[Records]):
    """Keeps its seat in the group however far behind the work is. Its agent must finish every receipt."""

    def __init__(self, app: App, group: str, topic: str, *, on_expired: Callable[[int], None]) -> None:
        """`on_expired` is told how many offsets left the topic before they were committed."""
        super().__init__(app, group, topic)
        self._settings = app.settings
        self._on_expired = on_expired
        self._event_loop = asyncio.get_running_loop()
        self._folder = MemberFolder(app.settings.data_dir, group)
        self._admin = clients.admin(app.settings)
        self._membership = Membership(app.settings, group, topic, self._folder, self._give_up_claim)
        self._rejects = _Rejects(app.settings)
        self._claim: Claim | None = None
        self._must_rewind = False
        self._commit_at = self._check_at = 0.0
        self._failures = 0
        self._seldom = Seldom()

    @property
    def is_ready(self) -> bool:
        return self._claim is not None

    def rewind(self) -> None:
        """Before an agent takes over from one that failed: what is unfinished is read again."""
        self._fetched.clear()
        self._must_rewind = True
        self._stepped_at = time.monotonic()  # failing is not being stuck, which would restart the worker

    def step(self) -> list[Records]:
        try:
            batches = self._advance()
        except KafkaException as failure:
            self._seldom.warning("reading again from the last commit", error=clients.describe(failure))
            self._give_up_claim()
            self._failures += 1
            time.sleep(pause_after(min(self._failures, 5)))
            return []
        self._failures = 0
        return batches

    def release(self) -> None:
        self._give_up_claim()
        self._membership.close()

    def _advance(self) -> list[Records]:
        if self._must_rewind:
            self._must_rewind = False
            self._give_up_claim()
        grant = self._membership.poll(0 if self._claim else _POLL_SECONDS)
        if self._claim and self._claim.grant is not grant:
            self._give_up_claim()
        if grant is None:
            return []
        claim = self._claim = self._claim or self._new_claim(grant)
        if claim.failure:
            raise claim.failure
        self._keep_up(claim)
        return claim.fetch() if self._claim else []

    def _keep_up(self, claim: Claim) -> None:
        now = time.monotonic()
        try:
            if now >= self._commit_at:
                self._commit_at = now + _COMMIT_SECONDS
                claim.commit(self._membership, self._rejects.write)
            if now >= self._check_at:
                self._check_at = now + _EXPIRY_CHECK_SECONDS
                if claim.is_overtaken(self._admin):
                    self._give_up_claim()
        except KafkaException as failure:  # finished work stays finished, for the next try
            self._seldom.warning("cannot commit for now", group=self.group, error=clients.describe(failure))

    def _new_claim(self, grant: Grant) -> Claim:
        topic = topics.find(self._admin, self.topic)
        if topic is None:
            raise KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART, f"no topic {self.topic}"))
        committed = self._membership.committed(grant.partitions)
        starts = self._membership.resume_at(self._admin, grant, committed)
        if starts != committed:  # at once, so that what expires is counted, and only once
            self._membership.commit(starts)
            self._on_expired(sum(max(starts[number] - offset, 0) for number, offset in committed.items()))
        return Claim(self._settings, self.group, topic, grant, starts, self._event_loop)

    def _give_up_claim(self) -> None:
        claim, self._claim = self._claim, None
        if claim is None:
            return
        claim.ended = True  # no attempt starts during the last commit
        try:
            with suppress(KafkaException):
                if claim.grant is self._membership.grant:
                    claim.commit(self._membership, self._rejects.write)
        finally:
            claim.end()


class _Rejects:
    def __init__(self, settings: Settings) -> None:
        self._topic = settings.rejects_topic
        # Without idempotence no error is fatal to the producer, and rejects may repeat in any case.
        properties = {"enable.idempotence": False, "message.timeout.ms": int(clients.REQUEST_SECONDS * 1000)}
        self._producer = clients.producer(settings, {**properties, "queue.buffering.max.messages": 0})

    def write(self, values: list[bytes]) -> None:
        clients.deliver(self._producer, self._topic, ((None, value) for value in values))
