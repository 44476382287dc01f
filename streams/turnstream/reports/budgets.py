"""What has been spent against each budget."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

import msgspec

from turnstream.model.times import to_datetime, to_millis
from turnstream.reports.budget_file import Budget as Budget
from turnstream.reports.budget_file import read_budgets as read_budgets
from turnstream.reports.periods import parse_zone, period_around
from turnstream.reports.query import LABEL, Query
from turnstream.reports.selection import TURN, Selection
from turnstream.reports.sums import ReportSums, Row
from turnstream.store.database import Snapshot

State = Literal["over", "unknown", "unmatched", "ok"]
STATES: tuple[State, ...] = ("over", "unknown", "unmatched", "ok")
NEAR_PERCENT = 80
WATCHED_FOR = timedelta(days=1)
"""How long after its last event a turn or a session is still held against its budget."""

_BATCH_ROWS = 5000
_NOTHING: Row = dict.fromkeys(("cost_at_least_nano_usd", "turns", "unknown_turns", "open_turns"), 0)


class Spend(msgspec.Struct, gc=False):
    """One value of a label, one turn or one session against its budget."""

    budget: str
    label: str | None
    value: str | None
    period: str
    since: datetime | None
    until: datetime | None
    amount_nano_usd: int
    state: State
    used_at_least: float
    cost_nano_usd: int | None
    cost_at_least_nano_usd: int
    turns: int
    unknown_turns: int
    open_turns: int
    is_near: bool
    """It has used `NEAR_PERCENT` or more, and is not over."""
    subject: str | None
    """The job id or the session id, if the budget is for each of those."""
    expires_at: datetime
    """When it is no longer held against the budget, unless more is spent."""


@dataclass
class BudgetStatus:
    budget: Budget
    since: datetime | None
    until: datetime | None
    spends: list[Spend]
    """The highest first, and only as many as were asked for."""
    states: Counter[State]
    """Of all its spends."""
    near: int

    @property
    def first_day(self) -> str | None:
        return f"{self.since.astimezone(parse_zone(self.budget.zone)):%Y-%m-%d}" if self.since else None


@dataclass
class AtRisk:
    spends: Iterator[Spend]
    """Read them while the snapshot is open."""
    is_current: bool
    """If not, some may be missing."""
    incomplete: set[tuple[str, int]]
    """The title and amount of each budget that may lack some too, since records of its period are lost."""


def statuses(
    snapshot: Snapshot, budgets: Sequence[Budget], now: datetime, limit: int | None = None, offset: int = 0
) -> list[BudgetStatus]:
    """Under a scope, only the budgets that are its own."""
    return [one.status(limit, offset) for one in _checks(snapshot, budgets, now)]


def at_risk(snapshot: Snapshot, budgets: Sequence[Budget], now: datetime) -> AtRisk:
    """Every spend that is near or over its budget."""
    checks, lost_until = _checks(snapshot, budgets, now), snapshot.freshness.lost_until
    incomplete = {
        (one.budget.title, one.budget.amount_nano_usd)
        for one in checks
        if lost_until and (one.since or now - WATCHED_FOR) <= lost_until
    }
    spends = (spend for check in checks for spend in check.at_risk())
    return AtRisk(spends, not snapshot.freshness.is_old, incomplete)


def _checks(snapshot: Snapshot, budgets: Sequence[Budget], now: datetime) -> list["_Check"]:
    checks = []
    for budget in budgets:
        alike = (one for one in budgets if (one.label, one.period) == (budget.label, budget.period))
        exempt = [] if budget.value else [one.value for one in alike if one.value]
        if scope := snapshot.scope:
            is_own = budget.label == scope.label and budget.value in (None, scope.value)
            if not is_own or scope.value in exempt or scope.hides_costs:
                continue
        checks.append(_Check(snapshot, budget, exempt, now))
    return checks


class _Check:
    """One budget. The store does the sums and the counts, so that only the rows asked for take memory."""

    since: datetime | None
    until: datetime | None

    def __init__(self, snapshot: Snapshot, budget: Budget, exempt: list[str], now: datetime) -> None:
        self._snapshot, self.budget, self._exempt, self._now = snapshot, budget, exempt, now
        self._near = -(-budget.amount_nano_usd * NEAR_PERCENT // 100)
        self._keys = (LABEL + budget.label,) if budget.label else ()
        self._where = {key: (budget.value,) for key in self._keys if budget.value}
        self.since, self.until = (
            period_around(now, budget.period, parse_zone(budget.zone))
            if budget.is_by_calendar
            else (None, None)
        )

    def status(self, limit: int | None, offset: int) -> BudgetStatus:
        selection, rows = self._rows()
        counts = selection.run(
            f"SELECT state, count(*), count_if(is_near) FROM ({rows}) GROUP BY 1 ORDER BY 1"
        ).fetchall()
        states = Counter({state: count for state, count, _ in counts})
        if counts:
            paging = f"{'' if limit is None else f'LIMIT {limit}'} OFFSET {offset}"
            ordered = f"{rows} ORDER BY cost_at_least_nano_usd DESC, value, subject {paging}"
            spends = list(self._spends(selection, ordered))
        else:
            spends = self._without_spend()
            states, spends = Counter(spend.state for spend in spends), spends[offset:]
        near = sum(int(near) for *_, near in counts)
        return BudgetStatus(self.budget, self.since, self.until, spends, states, near)

    def at_risk(self) -> Iterator[Spend]:
        selection, rows = self._rows(f"turn_cost >= {self._near}" if self.budget.period == "turn" else "true")
        return self._spends(selection, f"{rows} AND cost_at_least_nano_usd >= {self._near}")

    def _rows(self, only: str = "true") -> tuple[Selection, str]:
        """A statement with a row for each spend. It ends in a condition."""
        period, amount = self.budget.period, self.budget.amount_nano_usd
        active = f"(is_open OR ended >= {to_millis(self._now - WATCHED_FOR)})"
        subject, watched = {
            "turn": ((TURN,), active),
            "session": (("session",), f"session_key IN (SELECT session_key FROM lines WHERE {active})"),
        }.get(period, ((), "true"))
        query = Query((*self._keys, *subject), self._where, self.since, self.until)
        extras = {"last_millis": f"max(if(is_open, {to_millis(self._now)}, ended))"} if subject else None
        sums = ReportSums(self._snapshot, query, ["cost"], only=f"{only} AND {watched}", extras=extras)
        is_covered = f"NOT list_contains({sums.selection.parameter(self._exempt)}::VARCHAR[], key_0)"
        return (
            sums.selection,
            f"""
            SELECT * REPLACE ({", ".join(f"{name}::BIGINT AS {name}" for name in _NOTHING)}),
                {"key_0" if self._keys else "NULL"} AS value,
                {f"key_{len(self._keys)}" if subject else "NULL"} AS subject,
                CASE WHEN cost_at_least_nano_usd > {amount} THEN 'over'
                    WHEN is_in_doubt OR unknown_turns > 0 THEN 'unknown' ELSE 'ok' END AS state,
                cost_at_least_nano_usd BETWEEN {self._near} AND {amount} AS is_near
            FROM ({sums.statement()}) WHERE {is_covered if self._keys else "true"}
        """,
        )

    def _spends(self, selection: Selection, statement: str) -> Iterator[Spend]:
        for batch in selection.table(statement).to_batches(_BATCH_ROWS):
            rows = batch.to_pylist()
            if self.budget.period == "turn":
                jobs = self._job_ids([row["subject"] for row in rows])
                rows = [row | {"subject": jobs[row["subject"]]} for row in rows]
            yield from map(self._spend, rows)

    def _job_ids(self, keys: list[int]) -> dict[int, str]:
        run = self._snapshot.cursor.execute
        rows = run("SELECT row FROM turns WHERE key IN (SELECT unnest(?::UBIGINT[]))", [keys]).fetchall()
        chosen = "SELECT key, runtime_job_id FROM turns WHERE row IN (SELECT unnest(?::BIGINT[]))"
        return dict(run(chosen, [[row for (row,) in rows]]).fetchall())

    def _without_spend(self) -> list[Spend]:
        """A budget that covers nothing now may be mistyped."""
        budget, snapshot = self.budget, self._snapshot
        (nothing,) = ReportSums(
            snapshot, Query((), self._where, self.since or self._now, self.until), ["cost"]
        ).rows()
        ever = Selection(snapshot, Query(where=self._where))
        has_label = " AND ".join(["true", *(f"{ever.group(key)} IS NOT NULL" for key in self._keys)])
        state: State = "unknown" if snapshot.freshness.is_old or nothing["cost_nano_usd"] is None else "ok"
        if not ever.run(f"SELECT 1 {ever.source()} AND {has_label} LIMIT 1").fetchall():
            state = "unmatched" if state == "ok" and budget.label else state
        if state == "ok" and not (budget.value and budget.is_by_calendar):
            return []
        row = {"value": budget.value, "subject": None, "state": state, "is_near": False}
        return [self._spend(_NOTHING | row | {"cost_nano_usd": 0 if state == "ok" else None})]

    def _spend(self, row: Row) -> Spend:
        budget = self.budget
        return Spend(
            budget=budget.title,
            label=budget.label,
            period=budget.period,
            since=self.since,
            until=self.until,
            amount_nano_usd=budget.amount_nano_usd,
            used_at_least=row["cost_at_least_nano_usd"] / budget.amount_nano_usd,
            expires_at=self.until or (to_datetime(row.get("last_millis")) or self._now) + WATCHED_FOR,
            **{
                name: row[name]
                for name in (*_NOTHING, "value", "subject", "state", "is_near", "cost_nano_usd")
            },
        )
