"""The loop of every source: commit, poll the group, fetch; after a failure, drop the work and pause."""

import time
from abc import abstractmethod
from collections.abc import Collection, Iterable
from typing import Generic, Protocol, TypeVar

from confluent_kafka import KafkaException

from turnstream import metrics
from turnstream.errors import TurnstreamError
from turnstream.kafka import clients
from turnstream.kafka.fetcher import Fetcher
from turnstream.kafka.topics import Topic
from turnstream.log_format import ThrottledLog
from turnstream.runtime.app import App
from turnstream.runtime.backoff import kafka_error_behind, patiently, pause_after
from turnstream.runtime.fetch_size import FetchSize
from turnstream.runtime.folder import MemberFolder
from turnstream.runtime.membership import Grant, Membership
from turnstream.runtime.source import Item, SourceChannel
from turnstream.runtime.topic_watch import TopicWatch

_POLL_SECONDS = 0.05
_LONGEST_PAUSE_FAILURES = 5
_UNASSIGNED_SECONDS = 15  # longer than a rebalance that waits for a dead member


class Work(Protocol):
    """All that lives for one grant of partitions."""

    grant: Grant
    fetcher: Fetcher


W = TypeVar("W", bound=Work)


class GroupSource(SourceChannel[Item], Generic[Item, W]):
    """Every failure has one remedy: drop what is uncommitted, and learn from Kafka what was committed."""

    def __init__(
        self, app: App, group: str, topic: str, *, also_reads: Collection[str] = (), writes: Collection[str]
    ) -> None:
        super().__init__(app, group, topic)
        self._settings = app.settings
        self._admin = app.admin
        self._watch = TopicWatch(app.settings, app.admin, (topic, *also_reads), writes)
        self._knows_topics = False
        self._work: W | None = None
        self._has_begun = False
        self._failures = 0
        self._throttled = ThrottledLog()
        self._reminders = ThrottledLog(60)
        self._assigned_at = time.monotonic()
        metrics.BLOCKED.labels(group).set_function(lambda: len(self.blocked))

    @property
    def blocked(self) -> frozenset[int]:
        work = self._work
        return work.fetcher.blocked if work else frozenset()

    @abstractmethod
    def _begin(self, grant: Grant, topics: dict[str, Topic], fetch_bytes: int) -> W: ...

    @abstractmethod
    def _commit_if_due(self) -> None:
        """Runs at every step, also while there is no work."""

    @abstractmethod
    def _fetch(self, work: W) -> Iterable[Item]: ...

    @abstractmethod
    def _drop_work(self, cause: str | None = None) -> None:
        """`cause` is "rebalance", "kafka" or "store"; None at an orderly end."""

    def _join(self, folder: MemberFolder) -> None:
        self._membership = patiently(
            lambda: Membership(
                self._settings, self._admin, self.group, self.topic, folder, self._before_revoke
            )
        )
        self._fetch_size = FetchSize(self._settings, folder.path)
        self._assigned_at = time.monotonic()

    def _before_revoke(self) -> None:
        """Runs while the group still waits for this member."""

    def step(self) -> Iterable[Item]:
        self._tell_if_unassigned()
        if self.blocked:
            self._reminders.warning(
                "a batch is too large to unpack, or corrupt, so its partition waits",
                topic=self.topic,
                partitions=sorted(self.blocked),
                remedy="raise the worker's memory and TURNSTREAM_KAFKA_RECEIVE_MESSAGE_MAX_BYTES",
            )
        try:
            return self._advance()
        except KafkaException as failure:
            self._recover("kafka", clients.describe(failure))
        except OSError as failure:
            self._recover("store", str(failure))
        except TurnstreamError as failure:
            # Settings that have built a client once are sound, so a later refusal passes: no file is free.
            if not (self._has_begun and kafka_error_behind(failure) is not None):
                raise
            self._recover("kafka", str(failure))
        return []

    def release(self) -> None:
        self._drop_work()
        if self._membership:
            self._membership.close()
            self._fetch_size.end_trial()

    def _advance(self) -> Iterable[Item]:
        assert self._membership is not None
        if self._work is None:
            # In an outage the steps below keep failing, and we must still hear that our partitions are gone.
            self._membership.poll(0)
        if self._knows_topics:
            self._watch.check()
        self._commit_if_due()
        grant = self._membership.poll(0 if self._work else _POLL_SECONDS)
        if self._work and self._work.grant is not grant:
            self._drop_work("rebalance")
        if not self._knows_topics:
            self._watch.look()
            self._knows_topics = True
        if grant is None:
            return []
        topics = self._watch.topics
        if self._work is None:
            self._work = self._begin(grant, topics, self._fetch_size.bytes_for(topics[self.topic]))
            self._has_begun = True
        self._fetch_size.adjust(self._work.fetcher, topics[self.topic], is_reading=self.is_ready)
        return self._fetch(self._work)

    def _recover(self, cause: str, why: str) -> None:
        self._throttled.warning("going back to the last commit", group=self.group, cause=cause, error=why)
        self._drop_work(cause)
        self._knows_topics = False
        time.sleep(pause_after(min(self._failures, _LONGEST_PAUSE_FAILURES)))
        self._failures += 1

    def _tell_if_unassigned(self) -> None:
        assert self._membership is not None
        grant, now = self._membership.grant, time.monotonic()
        if grant and grant.partitions:
            self._assigned_at = now
        elif (seconds := round(now - self._assigned_at)) >= _UNASSIGNED_SECONDS:
            why = (
                "other workers hold them all"
                if grant
                else "it cannot join its group; run `turnstream doctor`"
            )
            self._reminders.warning(
                "this worker has no partitions", group=self.group, seconds=seconds, why=why
            )
