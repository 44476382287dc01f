"""What a provider's reports say of each UTC day, added up over their rows and files."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

from turnstream.errors import TurnstreamError
from turnstream.pricing.offers import DAY
from turnstream.reconcile.cells import DateOrder, Row
from turnstream.reconcile.formats import Format, Kind, identity
from turnstream.reconcile.reading import read_report

Span = tuple[int, int]
_MOST_DAYS = 3660


@dataclass(slots=True)
class Amounts:
    figures: Counter[str] = field(default_factory=Counter)
    usd: Decimal = Decimal(0)
    rounding_usd: Decimal = Decimal(0)

    def add(self, other: "Amounts") -> None:
        self.figures.update(other.figures)
        self.usd += other.usd
        self.rounding_usd += other.rounding_usd


@dataclass
class ProviderDay:
    """What one kind of report says of one provider's day."""

    origin: tuple[Format, bool, Path]
    """The first file's format, whether it is by model, and its path."""
    spans: list[Span] = field(default_factory=list)
    by_model: dict[str | None, Amounts] = field(default_factory=lambda: defaultdict(Amounts))

    @property
    def is_by_model(self) -> bool:
        return self.origin[1]

    @property
    def is_by_call(self) -> bool:
        return self.origin[0].is_by_call

    def gaps(self, day: int) -> list[Span]:
        """The parts of the day that it does not tell of."""
        gaps, reached = [], day
        for start, end in [*sorted(self.spans), (day + DAY, day + DAY)]:
            if start > reached:
                gaps.append((reached, start))
            reached = max(reached, end)
        return gaps


Days = dict[tuple[str, int], dict[Kind, ProviderDay]]
"""By provider and the day's start."""


def read_days(paths: Iterable[Path], date_order: DateOrder | None = None) -> Days:
    """Rows that two files share count once. Raises `TurnstreamError`."""
    days: Days = defaultdict(dict)
    earlier: dict[object, tuple[Amounts, Path]] = {}
    for path in paths:
        format, rows = read_report(path, date_order)
        found, spans = _summed(format, rows)
        if not spans:
            raise TurnstreamError(f"{path}: it has no row")
        # The provider had no more to tell when the file was saved.
        saved_at = round(path.stat().st_mtime * 1000)
        origin = format, any(model for _, model, _ in found), path
        for start, end in _covered(format, spans, path):
            for day in range(start - start % DAY, end, DAY):
                for kind in format.kinds:
                    reported = days[format.provider, day].setdefault(kind, ProviderDay(origin))
                    _check_alike(reported.origin, origin)
                    reported.spans.append((max(start, day), min(end, day + DAY, max(saved_at, start))))
        for (day, model, about), amounts in found.items():
            first, other = earlier.setdefault((format, day, about), (amounts, path))
            if first is amounts:
                for kind in format.kinds:
                    days[format.provider, day][kind].by_model[model].add(amounts)
            elif first != amounts:
                raise TurnstreamError(
                    f"{other} and {path} give other figures for the same rows; leave the older out"
                )
    return dict(days)


def _summed(
    format: Format, rows: Iterable[Row]
) -> tuple[dict[tuple[int, str | None, object], Amounts], set[Span]]:
    """By day, model and what else the rows are about; and the periods of the rows."""
    found: dict[tuple[int, str | None, object], Amounts] = defaultdict(Amounts)
    spans = set()
    for row in rows:
        start, end = format.period(row)
        day = start - start % DAY
        if not start < end <= day + DAY:
            raise TurnstreamError(
                f"{row.place}: expected a period within one day in UTC; export by day or by hour"
            )
        spans.add((start, end))
        if row.is_idle:
            continue
        if row.text(format.marks[1]) is None:
            raise row.error(format.marks[1], "a number")
        entry = format.read(row)
        if (is_used := entry.usd or any(entry.figures.values())) or entry.model:
            key = day, entry.model, row.text("generation_id") or identity(row)
            amounts = Amounts(Counter(entry.figures), entry.usd or Decimal(0), format.rounding_usd)
            if is_used and key not in found:
                found[key] = amounts
            elif not (format.has_distinct_rows and found[key] == amounts):  # pages or exports that overlap
                found[key].add(amounts)
    return found, spans


def _covered(format: Format, spans: set[Span], path: Path) -> Iterable[Span]:
    if format.lists_idle_periods:
        return spans
    start, end = min(spans)[0], max(spans)[1]
    if end - start > _MOST_DAYS * DAY:
        raise TurnstreamError(f"{path}: its rows span over ten years; check their dates")
    return [(start, end)]


def _check_alike(first: tuple[Format, bool, Path], second: tuple[Format, bool, Path]) -> None:
    if first[:2] != second[:2] or first[2].suffix.lower() != second[2].suffix.lower():
        raise TurnstreamError(f"{first[2]} and {second[2]} tell of the same day in two ways; leave one out")
