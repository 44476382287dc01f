"""What the page and the API ask their questions of."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

import duckdb
from aiohttp import web

from turnstream.errors import TurnstreamError
from turnstream.model.times import to_datetime
from turnstream.reports import budgets, turns
from turnstream.reports.query import checked_name
from turnstream.reports.sums import Row
from turnstream.settings import Settings
from turnstream.store.database import QUERIES_AT_ONCE, Snapshot, Store
from turnstream.store.follower import Follower
from turnstream.web.serve.overload import QuestionThreads

T = TypeVar("T")

OLD_AFTER_SECONDS = 15
QUESTION_SECONDS = 15

_TEMPORAL_SECONDS = 3


class NotFound(TurnstreamError):
    """The store has no such turn or session."""


@dataclass
class Freshness:
    complete_at: datetime | None
    """Every turn that had closed by then is counted. None until the topic has been read to its end once."""
    is_old: bool
    records_behind: int
    unreadable_records: int
    problem: str | None


class Answers:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.settings = settings
        self.store = store
        self.summaries = Follower(settings, store, "summaries", shows_lag=True)
        self.feed = Follower(settings, store, "feed", shows_lag=True)
        self._threads = QuestionThreads(QUERIES_AT_ONCE)
        self._temporal: Any = None

    async def ask(self, question: Callable[[Snapshot], T]) -> T:
        """The question is stopped if its asker hangs up."""
        begun: list[Snapshot] = []

        def answer() -> T:
            with self.store.snapshot(QUESTION_SECONDS) as snapshot:
                begun.append(snapshot)
                return question(snapshot)

        def stop() -> None:
            with suppress(IndexError, duckdb.Error):  # it has not begun, or has just ended
                begun[0].cursor.interrupt()

        return await self._threads.run(answer, stop)

    def freshness(self) -> Freshness:
        follower, source = self.summaries, self.store.contents.sources["summaries"]
        at = source.complete_at and max(source.complete_at, follower.complete_at or 0)
        is_old = not at or follower.problem is not None or time.time() - at / 1000 > OLD_AFTER_SECONDS
        return Freshness(to_datetime(at), is_old, follower.behind, source.unreadable, follower.problem)

    async def turn(self, job_id: str) -> Row:
        found = await self.ask(lambda snapshot: turns.turn(snapshot, checked_name(job_id, "job id")))
        if found is None:
            raise NotFound("there is no such turn; one that is still open shows in `turnstream explain`")
        # The workers' settings may differ from ours, so records in the feed speak for it too.
        is_on = self.settings.projection != "off" or any(
            self.store.contents.sources["feed"].positions.values()
        )
        calls, problem = await self._tool_calls(found["summary"].trace_id)
        return found | {"feed_is_on": is_on, "tool_calls": calls, "tool_calls_problem": problem}

    async def session(self, session_id: str) -> Row:
        found = await self.ask(
            lambda snapshot: turns.session(snapshot, checked_name(session_id, "session id"))
        )
        if found is None:
            raise NotFound("there is no closed turn of such a session")
        return found

    async def budgets(self) -> list[budgets.Standing]:
        """The file is read each time, so that a change needs no restart."""
        wanted = budgets.read_budgets(self.settings.budgets_file)
        return await self.ask(lambda snapshot: budgets.standings(snapshot, wanted, datetime.now(UTC)))

    async def _tool_calls(self, trace_id: str | None) -> tuple[list[Any] | None, str | None]:
        """The trace's calls, or why there is no telling."""
        if not self.settings.mirrors:
            return (
                None,
                "the Temporal mirror is off; set TURNSTREAM_TEMPORAL_HOST, _NAMESPACE and _TASK_QUEUE",
            )
        if trace_id is None:
            return None, "the turn has no trace id, which is what tool calls are kept under"
        from turnstream.relay.connection import Target  # Temporal's client is large
        from turnstream.relay.history import read_trajectory

        try:
            async with asyncio.timeout(_TEMPORAL_SECONDS):
                self._temporal = self._temporal or await Target.of(self.settings).connect()
                return await read_trajectory(self.settings, trace_id, self._temporal), None
        except TimeoutError:
            return None, f"Temporal did not answer in {_TEMPORAL_SECONDS} s"
        except TurnstreamError as problem:
            return None, str(problem)


ANSWERS = web.AppKey("answers", Answers)
