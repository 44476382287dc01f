"""The exactly-once source: outputs, table changes and offsets commit together or not at all."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import Any, Generic

from confluent_kafka import KafkaError, KafkaException

from turnstream import metrics
from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, topics
from turnstream.log_format import log
from turnstream.runtime.app import App
from turnstream.runtime.assignment import Assignment
from turnstream.runtime.backoff import patiently
from turnstream.runtime.batch import Batch
from turnstream.runtime.changelog import Changelog
from turnstream.runtime.codec import V
from turnstream.runtime.folder import MemberFolder
from turnstream.runtime.gauge_part import GaugePart
from turnstream.runtime.group_source import GroupSource
from turnstream.runtime.membership import Grant
from turnstream.runtime.sizing import TransactionSize
from turnstream.runtime.stage import Stage
from turnstream.runtime.table import TransactionalTable
from turnstream.runtime.writer import transaction_timeout_seconds
from turnstream.runtime.writer_pool import WriterPool

_SIZE_SECONDS = 5.0
_LOOK_FOR_INPUT_SECONDS = 2.0
_NAP_SECONDS = 0.2  # short, since the worker's stop waits for it
_FORBIDDEN = {
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
}


class TransactionalSource(GroupSource[Batch, Assignment[V]], Generic[V]):
    """Runs one stage. Its thread and its agent take turns, so nothing here needs a lock."""

    def __init__(self, app: App, stage: Stage, *, table: TransactionalTable[V]) -> None:
        super().__init__(
            app,
            stage.group,
            stage.input_topic,
            also_reads=[stage.changelog_topic],
            writes=stage.output_topics,
        )
        self._stage = stage
        self._table = table
        self._size = TransactionSize(transaction_timeout_seconds(app.settings))
        self._store_bytes = GaugePart(metrics.STORE_BYTES)
        self._folder: MemberFolder | None = None
        self._writers: WriterPool | None = None
        self._fetch_failure: Exception | None = None
        self._has_committed = False
        self._committed_at = time.monotonic()
        self._sized_at = self._look_at = 0.0
        for cause in ("rebalance", "kafka", "store"):
            metrics.ABORTS.labels(cause)
        if not stage.is_optional:
            self._open()

    @property
    def is_ready(self) -> bool:
        if self._stage.is_optional and self._failures and not self._has_committed:
            return True  # it may lack a permission, which must not take the other agents out of service
        assignment = self._work
        return self._membership is None or (assignment is not None and assignment.is_restored)

    def tally(self) -> Counter[str]:
        """The table's committed tallies, over the partitions held. Any thread may ask."""
        assignment = self._work
        return assignment.tally() if assignment else Counter()

    def commit_age_seconds(self) -> float:
        return time.monotonic() - self._committed_at

    async def __anext__(self) -> Any:
        self._table.bound = None
        if not self._fetched:
            self._fetch_in_place()
        batch: Batch = await super().__anext__()
        assert self._work is not None
        self._table.bound = self._work.states.get(batch.partition)
        return batch

    def _fetch_in_place(self) -> None:
        """In a backlog nothing blocks between commits, so spare the change of thread, and of core."""
        assignment = self._work
        if assignment and assignment.can_fetch_at_once:
            try:
                self._fetched.extend(assignment.fetch())
            except (KafkaException, TurnstreamError) as failure:
                self._fetch_failure = failure

    def step(self) -> Iterable[Batch]:
        if self._membership is None:
            self._open_if_input_exists()
            return []
        return super().step()

    def _open(self) -> None:
        self._folder = self._folder or MemberFolder(self._settings.data_dir, self.group)
        patiently(self._check_changelog)
        self._join(self._folder)

    def _check_changelog(self) -> None:
        stage = self._stage
        self._changelog = Changelog.check(self._settings, self._admin, self.topic, stage.changelog_topic)

    def _open_if_input_exists(self) -> None:
        if time.monotonic() < self._look_at:
            time.sleep(_NAP_SECONDS)
            return
        self._look_at = time.monotonic() + _LOOK_FOR_INPUT_SECONDS
        try:
            answer = topics.ask_for(self._admin, [self.topic], _LOOK_FOR_INPUT_SECONDS)[self.topic]
            if topics.from_answer(answer) is None:
                return
        except KafkaException:
            return  # a worker that may not see the topic is not meant to read it
        try:
            topics.ensure(self._admin, self._settings, [self.topic, self._stage.changelog_topic])
            self._open()
        except (TurnstreamError, KafkaException) as failure:
            self._reminders.warning("cannot start a stage", group=self.group, error=str(failure))
        else:
            log.info("starting a stage, now that its input exists", group=self.group, topic=self.topic)

    def _advance(self) -> Iterable[Batch]:
        failure, self._fetch_failure = self._fetch_failure, None
        try:
            if failure:
                raise failure
            return super()._advance()
        except KafkaException as failure:
            if failure.args[0].code() in _FORBIDDEN and not (self._has_committed or self._stage.is_optional):
                self._has_begun = False  # so that this ends the worker
                why = clients.describe(failure)
                raise TurnstreamError(f"Kafka denied access: {why}. Run `turnstream doctor`") from None
            raise

    def _begin(self, grant: Grant, topics: dict[str, topics.Topic], fetch_bytes: int) -> Assignment[V]:
        assert self._membership is not None
        assert self._folder is not None
        owners = self._changelog.partitions
        if topics[self.topic].partitions < owners or topics[self._changelog.name].partitions != owners:
            self._check_changelog()  # says what is wrong with a topic that was changed meanwhile
        return Assignment(
            self._settings,
            self._admin,
            self._membership,
            grant,
            stage=self._stage,
            topics=topics,
            changelog=self._changelog,
            codec=self._table.codec,
            folder=self._folder.path,
            size=self._size,
            fetch_bytes=fetch_bytes,
        )

    def _fetch(self, work: Assignment[V]) -> list[Batch]:
        return work.fetch()

    def _commit_if_due(self) -> None:
        assert self._folder is not None
        # Also with no work, since it ends the transaction that a crash or a failure left open.
        self._writers = self._writers or WriterPool(
            self._settings, self._stage.transactional_id(self._folder.member_id), self._folder.path
        )
        if (assignment := self._work) is None:
            return
        for state in assignment.states.values():
            if state.failure:
                raise state.failure
        if assignment.should_commit():
            assignment.commit(self._writers)
            self._committed_at = time.monotonic()
            self._has_committed, self._failures = True, 0
            if self._writers.is_suspect:
                self._drop_writers()
        if time.monotonic() - self._sized_at > _SIZE_SECONDS:
            self._store_bytes.set(assignment.size_bytes())
            self._sized_at = time.monotonic()

    def _drop_work(self, cause: str | None = None) -> None:
        """Work since the last commit, a second's at most, is done again by the next owner."""
        assignment, self._work = self._work, None
        if assignment:
            if cause and assignment.has_work:
                metrics.ABORTS.labels(cause).inc()
            assignment.close()
        if cause != "rebalance":
            self._drop_writers()

    def _drop_writers(self) -> None:
        writers, self._writers = self._writers, None
        if writers:
            writers.close()
