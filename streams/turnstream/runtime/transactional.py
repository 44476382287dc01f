"""The exactly-once source: outputs, table changes and offsets commit together or not at all."""

import time
from collections import Counter
from typing import Any, Generic

from confluent_kafka import KafkaError, KafkaException

from turnstream import metrics
from turnstream.errors import TurnstreamError
from turnstream.kafka import clients
from turnstream.logs import Seldom
from turnstream.runtime.app import App
from turnstream.runtime.assignment import Assignment
from turnstream.runtime.batch import Batch
from turnstream.runtime.changelog import Changelog
from turnstream.runtime.codec import V
from turnstream.runtime.folder import MemberFolder
from turnstream.runtime.membership import Membership
from turnstream.runtime.source import Source
from turnstream.runtime.store import StoreError
from turnstream.runtime.table import Table
from turnstream.runtime.writer import Writer

_LONGEST_PAUSE_SECONDS = 2.0
_SIZE_SECONDS = 5.0
_FORBIDDEN = {
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
}


class TransactionalSource(Source[Batch], Generic[V]):
    """Its thread and its agent take turns, so nothing here needs a lock.

    Every failure has the same remedy: drop what is uncommitted, and learn from Kafka what was committed.
    """

    def __init__(self, app: App, topic: str, *, table: Table[V]) -> None:
        settings = self._settings = app.settings
        super().__init__(app, settings.app_id, topic)
        self._table = table
        self._folder = MemberFolder(settings.data_dir, self.group)
        self._admin = clients.admin(settings)
        self._changelog = Changelog.check(settings, self._admin, topic)
        self._membership = Membership(settings, self.group, topic, self._folder)
        self._writer: Writer | None = None
        self._assignment: Assignment[V] | None = None
        self._fetch_failure: KafkaException | None = None
        self._has_worked = False
        self._pause_seconds = 0.0
        self._committed_at = time.monotonic()
        self._sized_at = 0.0
        self._seldom = Seldom()
        metrics.COMMIT_AGE.set_function(lambda: time.monotonic() - self._committed_at)
        for cause in ("rebalance", "kafka", "store"):
            metrics.ABORTS.labels(cause)

    @property
    def is_ready(self) -> bool:
        assignment = self._assignment
        return assignment is not None and assignment.is_restored

    def tally(self) -> Counter[str]:
        """The table's committed tallies, over the partitions held. Any thread may ask."""
        assignment = self._assignment
        return assignment.tally() if assignment else Counter()

    async def __anext__(self) -> Any:
        self._table.bound = None
        if not self._fetched:
            self._fetch_in_place()
        batch: Batch = await super().__anext__()
        assert self._assignment is not None
        self._table.bound = self._assignment.states.get(batch.partition)
        return batch

    def _fetch_in_place(self) -> None:
        """In a backlog nothing blocks between commits, so spare the change of thread, and of core."""
        assignment = self._assignment
        if assignment and assignment.can_fetch_at_once:
            try:
                self._fetched.extend(assignment.fetch())
            except KafkaException as failure:
                self._fetch_failure = failure

    def step(self) -> list[Batch]:
        try:
            return self._advance()
        except KafkaException as failure:
            why = clients.describe(failure)
            if not self._has_worked and failure.args[0].code() in _FORBIDDEN:
                raise TurnstreamError(f"Kafka denied access: {why}. Run `turnstream doctor`") from None
            self._recover("kafka", why)
        except (StoreError, OSError) as failure:
            self._recover("store", str(failure))
        return []

    def release(self) -> None:
        """Work since the last commit, a second's at most, is left for the next owner."""
        self._drop_assignment()
        self._drop_writer()
        self._membership.close()

    def _advance(self) -> list[Batch]:
        failure, self._fetch_failure = self._fetch_failure, None
        if failure:
            raise failure
        # First of all, since it ends the transaction that a crash or a failure left open.
        writer = self._writer = self._writer or Writer(self._settings, self._folder.member_id)
        if self._assignment:
            self._commit_if_due(self._assignment, writer)
        grant = self._membership.poll(0 if self._assignment else 0.05)
        if self._assignment and self._assignment.grant is not grant:
            metrics.ABORTS.labels("rebalance").inc(self._assignment.has_work)
            self._drop_assignment()
        if grant is None:
            return []
        self._assignment = self._assignment or Assignment(
            self._settings,
            self._admin,
            self._membership,
            grant,
            self.topic,
            self._changelog,
            self._table.codec,
            self._folder.path,
        )
        return self._assignment.fetch()

    def _commit_if_due(self, assignment: Assignment[V], writer: Writer) -> None:
        for state in assignment.states.values():
            if state.failure:
                raise state.failure
        if assignment.should_commit():
            assignment.commit(writer)
            self._committed_at = time.monotonic()
            self._has_worked, self._pause_seconds = True, 0.0
            if writer.is_suspect:
                self._drop_writer()
        if time.monotonic() - self._sized_at > _SIZE_SECONDS:
            metrics.STORE_BYTES.set(assignment.size_bytes())
            self._sized_at = time.monotonic()

    def _recover(self, cause: str, why: str) -> None:
        self._seldom.warning("going back to the last commit", cause=cause, error=why)
        if self._assignment and self._assignment.has_work:
            metrics.ABORTS.labels(cause).inc()
        self._drop_assignment()
        self._drop_writer()
        time.sleep(self._pause_seconds)
        self._pause_seconds = min(2 * self._pause_seconds + 0.05, _LONGEST_PAUSE_SECONDS)

    def _drop_assignment(self) -> None:
        assignment, self._assignment = self._assignment, None
        if assignment:
            assignment.close()

    def _drop_writer(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.close()
