"""The first page's figures."""

from dataclasses import dataclass, replace
from datetime import timedelta

from turnstream.errors import BadQuery
from turnstream.reports.query import GRAINS, LABEL, Query
from turnstream.reports.selection import SHARE_KEYS, Selection
from turnstream.reports.sums import COUNTS, Row, Sums, added
from turnstream.store.database import Snapshot
from turnstream.store.flattening import GAP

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
    grain, kept = _grain(snapshot, whole), Sums(snapshot, replace(query, by=(key,))).leaders(SERIES)
    rows = Sums(snapshot, replace(query, by=(key, grain)), _CHARTED).with_the_rest_together(key, kept)
    # Adding the rows up spares a scan, but under a model or a provider they may share turns.
    (total,) = Sums(snapshot, whole, _CHARTED).rows() if key in SHARE_KEYS or not rows else [added(rows)]
    series = []
    for index, value in [*enumerate(kept), (None, None)]:
        if own := [row for row in rows if row[key] == index]:
            by_time = {row[grain]: row for row in own if row[grain]}
            series.append(Series(value, index is None, added(own), by_time))
            if index is None and key in SHARE_KEYS:  # a turn that used two of them would count twice
                for row in (series[-1].total, *own):
                    row.update(dict.fromkeys(COUNTS))
    return Overview(key, total, grain, series, _cache_hit_rate(snapshot, whole), *_problems(snapshot, whole))


def _grain(snapshot: Snapshot, query: Query) -> str:
    """The finest that gives no more bars than can be told apart."""
    selection = Selection(snapshot, Query(since=query.since, until=query.until))
    ((first, last),) = selection.run(f"SELECT min(millis), max(millis) {selection.source()}").fetchall()
    days = timedelta(milliseconds=(last or 0) - (first or 0)).days
    return "hour" if days < 3 else "day" if days < 125 else "month"


def _cache_hit_rate(snapshot: Snapshot, query: Query) -> float | None:
    selection = Selection(snapshot, query)
    ((read, tokens),) = selection.run(
        f"SELECT sum(cache_read), sum(input) {selection.source()} "
        f"AND gaps & {GAP['input'] | GAP['cache_read']} = 0"
    ).fetchall()
    return read / tokens if tokens else None


def _problems(snapshot: Snapshot, query: Query) -> tuple[dict[str, int], dict[str | None, int]]:
    selection = Selection(snapshot, query)
    ranked = "GROUP BY 1 ORDER BY 2 DESC, 1"
    unknown = selection.run(
        f"SELECT why, count(*) {selection.source()} AND {selection.once(among_unknown=True)} {ranked}"
    )
    reasons = dict(unknown.fetchall())
    failed = selection.run(
        f"SELECT failure_cause, count(*) {selection.source()} "
        f"AND status = 'failed' AND {selection.once()} {ranked}"
    )
    return reasons, dict(failed.fetchall())
