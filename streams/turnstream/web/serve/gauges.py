"""The gauges of budgets. A scrape gets the last figures, and never waits long for new ones."""

import asyncio
import time
from collections import Counter
from typing import NamedTuple

from aiohttp import web

from turnstream import metrics
from turnstream.errors import TurnstreamError
from turnstream.reports import budgets
from turnstream.web.serve.answers import QUESTION_SECONDS, Answers

_FRESH_SECONDS = 5
_WAIT_SECONDS = 1


class _Figures(NamedTuple):
    budget: budgets.Budget
    highest_share: float
    states: Counter[budgets.State]


class Gauges:
    def __init__(self, answers: Answers) -> None:
        self._answers = answers
        self._figures: list[_Figures] = []
        self._checking: asyncio.Task[None] | None = None
        self._due = 0.0
        metrics.REGISTRY.register(metrics.STORE_COMPLETE)
        metrics.REGISTRY.register(metrics.BUDGETS_CHECKED)

    async def update(self, *, with_names: bool) -> None:
        """A name such as "Acme's contract" is only for a scrape that could read the page too."""
        if self._checking is None or (self._checking.done() and time.monotonic() > self._due):
            self._due = time.monotonic() + _FRESH_SECONDS  # anyone may ask, so asking must be cheap
            self._checking = asyncio.create_task(asyncio.to_thread(self._check))
        await asyncio.wait([self._checking], timeout=_WAIT_SECONDS)
        complete_at = self._answers.store.freshness().complete_at
        metrics.STORE_COMPLETE.set(complete_at.timestamp() if complete_at else 0)
        metrics.BUDGET_USED.clear()
        metrics.BUDGET_VALUES.clear()
        for number, (budget, highest_share, states) in enumerate(self._figures, 1):
            is_named = with_names and (budget.name or not budget.value)
            name = budget.title if is_named else f"budget {number}"
            metrics.BUDGET_USED.labels(name).set(highest_share)
            for state in budgets.STATES:
                metrics.BUDGET_VALUES.labels(name, state).set(states[state])

    def _check(self) -> None:
        """Budgets that cannot be worked out keep their last figures, and a gauge says so."""
        try:
            with self._answers.store.snapshot(QUESTION_SECONDS) as snapshot:
                statuses = self._answers.budgets(snapshot, limit=1)
        except TurnstreamError:
            metrics.BUDGETS_CHECKED.set(0)
            return
        metrics.BUDGETS_CHECKED.set(1)
        self._figures = [
            _Figures(one.budget, one.spends[0].used_at_least if one.spends else 0, one.states)
            for one in statuses
        ]


GAUGES = web.AppKey("gauges", Gauges)
