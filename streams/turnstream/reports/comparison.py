"""A period against the one before, and what made the difference."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta, tzinfo

from turnstream.errors import BadQuery
from turnstream.model.times import QUARTER_MILLIS, quarter_of, to_millis
from turnstream.reports.overview import main_key
from turnstream.reports.periods import GRAINS, period_around
from turnstream.reports.query import Query
from turnstream.reports.selection import Selection
from turnstream.reports.sums import ReportSums, Row, added
from turnstream.store.database import Snapshot
from turnstream.store.flattening import FIGURES

MOVERS = 8

_DEFAULT_DAYS = timedelta(days=7)
_QUARTER = timedelta(milliseconds=QUARTER_MILLIS)
_EXACT, _AT_LEAST = FIGURES["cost"]


@dataclass
class Change:
    now: Row
    before: Row
    change_nano_usd: int | None
    """Null unless both costs are exact."""
    known_change_nano_usd: int
    """Of the lower bounds. It is no bound itself."""
    value: str | None = None
    is_the_rest: bool = False


@dataclass
class Comparison:
    since: datetime
    until: datetime | None
    before_since: datetime
    before_until: datetime
    total: Change
    movers: dict[str, list[Change]]
    """For each key, the values whose cost changed most, and then all others together."""


def comparison(snapshot: Snapshot, query: Query, now: datetime | None = None) -> Comparison:
    """Without a start, the period is a week long. Without keys, they are the main one and `model`."""
    keys = query.by or tuple(dict.fromkeys([main_key(snapshot), "model"]))
    if any(key in GRAINS for key in (*keys, *query.where)):
        raise BadQuery(
            "expected no hour, day, week or month in a comparison; give its period with since and until"
        )
    try:
        since, until, before_since, before_until = _periods(query, now or datetime.now(UTC))
    except (OverflowError, ValueError):
        raise BadQuery("since: there is no period before this one") from None
    both = (
        replace(query, by=(), since=since, until=until),
        replace(query, by=(), since=before_since, until=before_until),
    )
    total = _change(*(ReportSums(snapshot, period, ["cost"]).total() for period in both))
    movers = {key: _movers(snapshot, key, *both) for key in keys}
    return Comparison(since, until, before_since, before_until, total, movers)


def _periods(query: Query, now: datetime) -> tuple[datetime, datetime | None, datetime, datetime]:
    """A period that is still running is held against the same part of the one before."""
    since, until, zone = query.since, query.until, query.zone
    if since is None:
        until = until or period_around(now, "day", zone)[1]
        since = (until.astimezone(zone) - _DEFAULT_DAYS).astimezone(UTC)
    before_since = _as_long_before(since, until or max(quarter_of(now), since + _QUARTER), zone)
    before_until = since
    if until and since <= now < until:
        before_until = min(since, before_since + (quarter_of(now) + _QUARTER - since))
    return since, until, before_since, before_until


def _as_long_before(since: datetime, until: datetime, zone: tzinfo) -> datetime:
    """By the calendar and the clock on the wall, so that months meet months, and days meet days."""
    start, end = since.astimezone(zone), until.astimezone(zone)
    if start.day == end.day == 1 and start.time() == end.time() == time():
        year, month = divmod(2 * (12 * start.year + start.month) - (12 * end.year + end.month) - 1, 12)
        return start.replace(year=year, month=month + 1).astimezone(UTC)
    before = (start - (end - start)).astimezone(UTC)
    return before if before < since else since - (until - since)  # within an hour that came twice


def _movers(snapshot: Snapshot, key: str, now: Query, before: Query) -> list[Change]:
    assert now.since and before.until
    selection = Selection(snapshot, replace(now, since=before.since))
    is_now = f"millis >= {to_millis(now.since)}"
    found = selection.run(f"""
        SELECT {selection.group(key)} {selection.source()}
            AND ({is_now} OR latest < {to_millis(before.until)})
        GROUP BY 1 ORDER BY abs(sum(if({is_now}, cost, -cost))) DESC, 1 LIMIT {MOVERS}
    """)
    kept = [value for (value,) in found.fetchall()]
    sides = []
    for period in (now, before):
        sums = ReportSums(snapshot, replace(period, by=(key,)), ["cost"])
        rows = {row[key]: _cost(row) for row in sums.with_the_rest_together(key, kept)}
        sides.append((rows, _cost(added([], are_all=sums.selection.has_all))))
    return [
        replace(
            _change(*(rows.get(index, none) for rows, none in sides)), value=value, is_the_rest=index is None
        )
        for index, value in [*enumerate(kept), (None, None)]
        if any(index in rows for rows, _ in sides)
    ]


def _cost(row: Row) -> Row:
    return {name: row[name] for name in ("calls", _EXACT, _AT_LEAST)}


def _change(now: Row, before: Row) -> Change:
    known = now[_AT_LEAST] - before[_AT_LEAST]
    return Change(now, before, None if None in (now[_EXACT], before[_EXACT]) else known, known)
