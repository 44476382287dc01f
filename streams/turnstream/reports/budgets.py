"""Budgets: what may be spent in a day, a week or a month. They only report."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec

from turnstream.errors import BadQuery
from turnstream.model.limits import Id
from turnstream.model.money import NANO_PER_USD
from turnstream.reports.query import LABEL, Query, parse_zone, period_around
from turnstream.reports.sums import Row, Sums, added
from turnstream.settings import PREFIX
from turnstream.store.database import Snapshot
from turnstream.toml_file import TomlFile

State = Literal["over", "unknown", "ok"]
STATES: tuple[State, ...] = ("over", "unknown", "ok")

_MAX_AMOUNT = 10**9


class Budget(msgspec.Struct, forbid_unknown_fields=True):
    """Without a `value`, each value of the label has this budget, unless it has one of its own."""

    label: Id
    period: Literal["day", "week", "month"]
    amount: Decimal
    value: Id | None = None
    name: Id | None = None
    zone: str = "UTC"

    @property
    def title(self) -> str:
        whose = f"{self.label} {self.value}" if self.value else f"each {self.label}"
        return self.name or f"{whose} per {self.period}"

    @property
    def amount_nano_usd(self) -> int:
        return int(self.amount * NANO_PER_USD)


class _File(msgspec.Struct, forbid_unknown_fields=True):
    budget: list[Budget] = []


class Spend(msgspec.Struct, gc=False):
    """One value of a label against its budget, in the current period."""

    budget: str
    label: str
    value: str
    period: str
    since: datetime
    until: datetime
    amount_nano_usd: int
    state: State
    used_at_least: float
    cost_nano_usd: int | None
    cost_at_least_nano_usd: int
    turns: int
    unknown_turns: int


@dataclass
class Standing:
    """A budget with the spend of each value that it covers, the highest first."""

    budget: Budget
    since: datetime
    until: datetime
    spends: list[Spend]

    @property
    def first_day(self) -> str:
        return f"{self.since.astimezone(parse_zone(self.budget.zone)):%Y-%m-%d}"

    @property
    def states(self) -> Counter[State]:
        return Counter(spend.state for spend in self.spends)


def read_budgets(path: Path | None) -> list[Budget]:
    """Raises `TurnstreamError` with the line and the field."""
    if path is None:
        return []
    file = TomlFile.read(path, f"{PREFIX}BUDGETS_FILE")
    budgets, names = file.convert(_File).budget, set()
    for number, budget in enumerate(budgets):
        if not (budget.amount.is_finite() and 0 < budget.amount <= _MAX_AMOUNT and budget.amount_nano_usd):
            raise file.error(
                ("budget", number, "amount"), f"expected US dollars above 0, up to {_MAX_AMOUNT:,}"
            )
        try:
            parse_zone(budget.zone)
        except BadQuery:
            raise file.error(("budget", number, "zone"), "expected a name such as Europe/Paris") from None
        if budget.title in names:
            raise file.error(("budget", number), "expected a `name` that no other budget has")
        names.add(budget.title)
    return budgets


def standings(snapshot: Snapshot, budgets: Sequence[Budget], now: datetime) -> list[Standing]:
    @cache
    def by_value(label: str, since: datetime, until: datetime) -> dict[str, Row]:
        key = LABEL + label
        batches = Sums(snapshot, Query((key,), since=since, until=until), ["cost"]).batches()
        return {row[key]: row for rows in batches for row in rows if row[key] is not None}

    nothing = added([]) | ({"cost_nano_usd": None} if snapshot.is_partial else {})
    result = []
    for budget in budgets:
        standing = Standing(budget, *period_around(now, budget.period, parse_zone(budget.zone)), [])
        rows = by_value(budget.label, standing.since, standing.until)
        if budget.value:
            rows = {budget.value: rows.get(budget.value, nothing)}
        else:
            own = {one.value for one in budgets if (one.label, one.period) == (budget.label, budget.period)}
            rows = {value: row for value, row in rows.items() if value not in own}
        standing.spends = [_spend(standing, value, row) for value, row in rows.items()]
        standing.spends.sort(key=lambda spend: -spend.cost_at_least_nano_usd)
        result.append(standing)
    return result


def _spend(standing: Standing, value: str, row: Row) -> Spend:
    budget, cost, at_least = standing.budget, row["cost_nano_usd"], row["cost_at_least_nano_usd"]
    amount = budget.amount_nano_usd
    state: State = (
        "over" if at_least > amount else "unknown" if cost is None or row["unknown_turns"] else "ok"
    )
    return Spend(
        budget=budget.title,
        label=budget.label,
        value=value,
        period=budget.period,
        since=standing.since,
        until=standing.until,
        amount_nano_usd=amount,
        state=state,
        used_at_least=at_least / amount,
        cost_nano_usd=cost,
        cost_at_least_nano_usd=at_least,
        turns=row["turns"],
        unknown_turns=row["unknown_turns"],
    )
