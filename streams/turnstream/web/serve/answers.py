"""What the page and the API ask their questions of. Each is asked for a viewer, and sees only their turns."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, TypeVar

import duckdb
from aiohttp import web

from turnstream.errors import TurnstreamError
from turnstream.reports import budgets, sessions, turn_details
from turnstream.reports.query import checked_name
from turnstream.reports.sums import Row
from turnstream.settings import Settings
from turnstream.store.contents import Freshness
from turnstream.store.database import QUERIES_AT_ONCE, Snapshot, UsageStore
from turnstream.store.scope import Scope
from turnstream.web.serve.overload import QuestionThreads
from turnstream.web.serve.tokens import Viewer

T = TypeVar("T")

QUESTION_SECONDS = 15

_TEMPORAL_SECONDS = 3


class NotFound(TurnstreamError):
    """The store has no such turn or session."""


class Forbidden(TurnstreamError):
    """The viewer's token does not allow it."""


class Answers:
    def __init__(self, settings: Settings, store: UsageStore) -> None:
        self.settings = settings
        self.store = store
        self.has_archive = settings.archive_url is not None and not store.is_final
        self._threads = QuestionThreads(QUERIES_AT_ONCE)
        self.archive_thread = QuestionThreads(1)  # each question there takes a DuckDB of its own
        self._temporal: Any = None

    async def ask(self, viewer: Viewer, question: Callable[[Snapshot], T]) -> T:
        """The question is stopped if its asker hangs up."""
        scope = None if viewer.label is None else Scope(viewer.label, viewer.value, viewer.hides_costs)
        begun: list[Snapshot] = []

        def answer() -> T:
            with self.store.snapshot(QUESTION_SECONDS, scope=scope) as snapshot:
                begun.append(snapshot)
                return question(snapshot)

        def stop() -> None:
            with suppress(IndexError, duckdb.Error):  # it has not begun, or has just ended
                begun[0].cursor.interrupt()

        return await self._threads.run(answer, stop)

    def freshness(self, viewer: Viewer) -> Freshness:
        """A customer learns how old the data is, but nothing of the cluster or of others' records."""
        fresh = self.store.freshness()
        return (
            replace(fresh, records_behind=0, unreadable_records=0, problem=None)
            if viewer.is_customer
            else fresh
        )

    async def turn(self, viewer: Viewer, job_id: str) -> Row:
        job_id = checked_name(job_id, "job id")
        found = await self.ask(viewer, lambda snapshot: turn_details.turn(snapshot, job_id))
        if found is None:
            raise NotFound("there is no such turn; a new one shows a few seconds after its first call")
        # The workers' settings may differ from ours, so records in the feed speak for it too.
        is_on = self.settings.projection != "off" or any(
            self.store.contents.sources["feed"].positions.values()
        )
        trace_id = found["summary"].trace_id
        calls, problem = await self._tool_calls(viewer, trace_id)
        sharing = (
            await self.ask(viewer, lambda one: turn_details.turns_in_trace(one, trace_id)) if calls else None
        )
        return found | {
            "feed_is_on": is_on,
            "tool_calls": calls,
            "tool_calls_problem": problem,
            "turns_in_trace": sharing,
        }

    async def session(self, viewer: Viewer, session_id: str) -> Row:
        session_id = checked_name(session_id, "session id")
        found = await self.ask(viewer, lambda snapshot: sessions.session(snapshot, session_id))
        if found is None:
            raise NotFound("there is no turn of such a session")
        return found

    def budgets(
        self, snapshot: Snapshot, limit: int | None = None, offset: int = 0
    ) -> list[budgets.BudgetStatus]:
        """The file is read each time, so that a change needs no restart."""
        wanted = budgets.read_budgets(self.settings.budgets_file)
        return budgets.statuses(snapshot, wanted, datetime.now(UTC), limit, offset)

    async def _tool_calls(self, viewer: Viewer, trace_id: str | None) -> tuple[list[Any] | None, str | None]:
        """The trace's calls, or why there is no telling."""
        if (
            viewer.is_customer
        ):  # a trace may hold other customers' turns, and a tool call names only its trace
            return None, "a customer's token does not show tool calls"
        if not self.settings.mirrors or self.store.is_final:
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


def check_sees_costs(viewer: Viewer) -> None:
    if viewer.hides_costs:
        raise Forbidden("this token shows no costs")


ANSWERS = web.AppKey("answers", Answers)
