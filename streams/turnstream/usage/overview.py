"""The first page's figures."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from turnstream.model.times import to_datetime
from turnstream.usage.query import GRAINS, LABEL, BadQuery, Query
from turnstream.usage.selection import SHARE_KEYS, Selection
from turnstream.usage.store import Snapshot
from turnstream.usage.sums import Row, Sums, added
from turnstream.usage.tables import GAP

SERIES = 7

_CHARTED = ("input", "output", "cost")


@dataclass
class Series:
    """One value of the key over time, or all the smaller ones together."""

    value: str | None
    is_the_rest: bool
    total: Row
    by_time: dict[str, Row]


@dataclass
class Overview:
    key: str
    total: Row
    grain: str
    series: list[Series]
    cache_hit_rate: float | None
    """Of the input tokens of the turns that give both counts."""
    unknown: dict[str, int]
    """Turns by the reason why."""
    failures: dict[str | None, int]
    """Failed turns by their cause."""


def main_key(snapshot: Snapshot) -> str:
    """What to group by when nobody says."""
    return f"{LABEL}customer" if "customer" in snapshot.contents.label_names else "model"


def overview(snapshot: Snapshot, query: Query) -> Overview:
    key, *others = query.by or [main_key(snapshot)]
    if others or key in GRAINS:
        raise BadQuery("by: expected one label, or model, provider, session or status")
    whole = replace(query, by=())
    (total,) = Sums(snapshot, whole).rows()
    hit_rate, first, last = _cache_and_times(snapshot, whole)
    grain = _grain(query.since or first, min(filter(None, (query.until, last)), default=None))
    ranked = Sums(snapshot, replace(query, by=(key,)), ("cost", "input"))
    kept = [
        row[key] for row in ranked.largest("cost" if total["cost_at_least_nano_usd"] else "input", SERIES)
    ]
    rows = Sums(snapshot, replace(query, by=(key, grain)), _CHARTED).with_the_rest_together(key, kept)
    series = []
    for index, value in [*enumerate(kept), (None, None)]:
        if own := [row for row in rows if row[key] == index]:
            by_time = {row[grain]: row for row in own if row[grain]}
            series.append(Series(value, index is None, added(own), by_time))
            if index is None and key in SHARE_KEYS:  # a turn that used two of them would count twice
                series[-1].total["turns"] = None
    return Overview(key, total, grain, series, hit_rate, *_problems(snapshot, whole))


def _grain(first: datetime | None, last: datetime | None) -> str:
    length = (last or datetime.now(UTC)) - first if first else timedelta()
    return "hour" if length <= timedelta(days=3) else "day" if length <= timedelta(days=125) else "month"


def _cache_and_times(
    snapshot: Snapshot, query: Query
) -> tuple[float | None, datetime | None, datetime | None]:
    is_split = any(key in query.where for key in SHARE_KEYS)
    selection = Selection(snapshot, query, "shares" if is_split else "turns")
    both = f"FILTER (gaps & {GAP['input'] | GAP['cache_read']} = 0)"
    ((read, tokens, first, last),) = selection.run(
        f"SELECT sum(cache_read) {both}, sum(input) {both}, min(millis), max(millis) {selection.source()}"
    ).fetchall()
    return read / tokens if tokens else None, to_datetime(first), to_datetime(last)


def _problems(snapshot: Snapshot, query: Query) -> tuple[dict[str, int], dict[str | None, int]]:
    selection = Selection(snapshot, query, "turns")
    ranked = "GROUP BY 1 ORDER BY 2 DESC, 1"
    unknown = selection.run(f"SELECT why, count(*) {selection.source()} AND why IS NOT NULL {ranked}")
    reasons = dict(unknown.fetchall())
    failed = selection.run(
        f"SELECT failure_cause, count(*) {selection.source()} AND status = 'failed' {ranked}"
    )
    return reasons, dict(failed.fetchall())
