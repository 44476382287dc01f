"""The budgets file: what may be spent in a day, a week, a month, a turn or a session."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec

from turnstream.errors import BadQuery, TurnstreamError
from turnstream.model.limits import Id
from turnstream.model.money import NANO_PER_USD
from turnstream.reports.periods import parse_zone
from turnstream.settings import PREFIX
from turnstream.toml_file import TomlFile

Period = Literal["day", "week", "month", "turn", "session"]

_MAX_AMOUNT = 10**9
_AMOUNT = (
    f"expected US dollars above 0 and up to {_MAX_AMOUNT:,}, with no sign or commas, as in amount = 1000"
)
_PERIOD = f'expected one of {", ".join(get_args(Period))}, in quotes, as in period = "month"'
_ADVERBS = {"daily": "day", "weekly": "week", "monthly": "month"}
_DOLLARS = re.compile(r"\$?(\d{1,3}(,\d{3})+|\d+)(\.\d+)?", re.ASCII)
_PLACE = re.compile(r"expected TOML: .*\(at line (\d+),")


class Budget(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """Without a `value`, each value of the label has this budget, unless it has one of its own."""

    label: Id | None = None
    period: Period
    amount: Decimal
    value: Id | None = None
    name: Id | None = None
    zone: str = "UTC"

    @property
    def title(self) -> str:
        if self.name or not self.label:
            return self.name or f"each {self.period}"
        whose = f"{self.label} {self.value}" if self.value else f"each {self.label}"
        return f"{whose} per {self.period}"

    @property
    def amount_nano_usd(self) -> int:
        return int(self.amount * NANO_PER_USD)

    @property
    def is_by_calendar(self) -> bool:
        return self.period not in ("turn", "session")


class _File(msgspec.Struct, forbid_unknown_fields=True):
    budget: list[Budget] = []


def read_budgets(path: Path | None) -> list[Budget]:
    """Raises `TurnstreamError` with the line and the field."""
    if path is None:
        return []
    file = _read(path)
    tables = file.document.get("budget")
    for number, table in enumerate(tables if isinstance(tables, list) else ()):
        if isinstance(table, dict):
            _tidy(file, number, table)
    budgets, names = file.convert(_File).budget, set()
    for number, budget in enumerate(budgets):
        if not (budget.amount.is_finite() and 0 < budget.amount <= _MAX_AMOUNT and budget.amount_nano_usd):
            raise file.error(("budget", number, "amount"), _AMOUNT)
        if budget.label is None and (budget.is_by_calendar or budget.value):
            raise file.error(
                ("budget", number, "label"), 'missing; say whose it is, as in label = "customer"'
            )
        try:
            parse_zone(budget.zone)
        except BadQuery:
            raise file.error(("budget", number, "zone"), "expected a name such as Europe/Paris") from None
        if budget.title in names:
            raise file.error(("budget", number), "expected a `name` that no other budget has")
        names.add(budget.title)
    return budgets


def _read(path: Path) -> TomlFile:
    """A line that is no TOML is explained by its field, since the parser's words help nobody."""
    try:
        return TomlFile.read(path, f"{PREFIX}BUDGETS_FILE")
    except TurnstreamError as error:
        if not (place := _PLACE.search(str(error))):
            raise
        line = path.read_text("utf-8-sig").split("\n")[int(place[1]) - 1]
        field, _, given = (part.strip() for part in line.partition("="))
        if field not in Budget.__struct_fields__ or given.startswith(('"', "'")) or "overwrite" in str(error):
            raise
        advice = {"amount": _AMOUNT, "period": _PERIOD}.get(field, "expected text in quotes")
        raise TurnstreamError(f"{path}, line {place[1]}: budget.{field}: {advice}") from None


def _tidy(file: TomlFile, number: int, table: dict[str, Any]) -> None:
    """Takes what can mean only one thing."""
    if type(table.get("value")) is int:
        table["value"] = str(table["value"])
    if isinstance(period := table.get("period"), str):
        table["period"] = period = _ADVERBS.get(period.strip().lower(), period.strip().lower())
        if period not in get_args(Period):
            raise file.error(("budget", number, "period"), _PERIOD)
    if isinstance(amount := table.get("amount"), str):
        if not _DOLLARS.fullmatch(amount.strip()):
            raise file.error(("budget", number, "amount"), _AMOUNT)
        table["amount"] = Decimal(amount.strip().lstrip("$").replace(",", ""))
