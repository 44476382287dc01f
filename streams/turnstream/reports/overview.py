"""The first page's figures."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from turnstream.errors import BadQuery
from turnstream.explain.reasons import COST_REASONS
from turnstream.model.times import to_millis
from turnstream.reports.query import GRAINS, LABEL, Query
from turnstream.reports.selection import SHARE_KEYS, Selection
from turnstream.reports.sums import TURN_COUNTS, ReportSums, Row, added
from turnstream.store.database import Snapshot
from turnstream.store.flattening import GAP

SERIES = 7

_GIVES_BOTH = f"gaps & {GAP['input'] | GAP['cache_read']} = 0"
HIT_RATE = f"sum(if({_GIVES_BOTH}, cache_read, 0)) / nullif(sum(if({_GIVES_BOTH}, input, 0)), 0)"
"""The share of input that was read from the cache, over the lines that give both counts."""

_CHARTED = ("input", "output", "cost")
_MODELS_NAMED = 3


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
    unknown: dict[str, int]
    """Turns by the reason why."""
    unknown_models: dict[str, list[str]]
    """For each reason, the models that it touches most."""
    failures: dict[str | None, int]
    """Failed turns by their cause."""


def main_key(snapshot: Snapshot) -> str:
    """What to group by when nobody says."""
    is_only_one = snapshot.scope is not None and snapshot.scope.label == "customer"
    return f"{LABEL}customer" if not is_only_one and "customer" in snapshot.label_names else "model"


def single_key(snapshot: Snapshot, query: Query, default: str | None = None) -> str:
    key, *others = query.by or [default or main_key(snapshot)]
    if others or key in GRAINS:
        raise BadQuery("by: expected one label, or model, provider, session or status")
    return key


def overview(snapshot: Snapshot, query: Query) -> Overview:
    key, whole = single_key(snapshot, query), replace(query, by=())
    total = ReportSums(snapshot, whole, _CHARTED, extras={"hit_rate": HIT_RATE}).total()
    hit_rate, grain = total.pop("hit_rate"), _grain(snapshot, whole)
    by_key = ReportSums(snapshot, replace(query, by=(key,)), _CHARTED)
    kept = by_key.leaders(SERIES)
    rows = ReportSums(snapshot, replace(query, by=(key, grain)), _CHARTED).with_the_rest_together(key, kept)
    turn_counts = _turns_of_each(snapshot, replace(query, by=(key,)), kept)
    series = []
    for index, value in [*enumerate(kept), (None, None)]:
        if own := [row for row in rows if row[key] == index]:
            by_time = {row[grain]: row for row in own if row[grain]}
            summed = added(own, are_all=by_key.selection.has_all) | turn_counts.get(index, {})
            series.append(Series(value, index is None, summed, by_time))
            if index is None and key in SHARE_KEYS:  # a turn that used two of them would count twice
                for row in (series[-1].total, *own):
                    row.update(dict.fromkeys(TURN_COUNTS))
    return Overview(
        key, total, grain, series, hit_rate, *_unknown(snapshot, whole), _failures(snapshot, whole)
    )


def _turns_of_each(snapshot: Snapshot, query: Query, kept: list[str | None]) -> dict[int | None, Row]:
    """A turn that crosses midnight is in two bars, so the bars' counts cannot be added up."""
    (key,) = query.by
    rows = ReportSums(snapshot, query, ()).with_the_rest_together(key, kept)
    return {row[key]: {name: row[name] for name in TURN_COUNTS} for row in rows}


def _grain(snapshot: Snapshot, query: Query) -> str:
    """The finest that gives no more bars than can be told apart."""
    first, last = (moment and to_millis(moment) for moment in (query.since, query.until))
    if first is None:
        selection = Selection(snapshot, Query(until=query.until))
        ((first, last),) = selection.run(f"SELECT min(millis), max(millis) {selection.source()}").fetchall()
    days = timedelta(milliseconds=(last or to_millis(datetime.now(UTC))) - (first or 0)).days
    return "hour" if days < 3 else "day" if days < 125 else "month"


def _unknown(snapshot: Snapshot, query: Query) -> tuple[dict[str, int], dict[str, list[str]]]:
    selection = Selection(snapshot, query)
    found = selection.run(f"""
        SELECT why, sum(turns)::BIGINT,
            (list(model ORDER BY lines DESC, model) FILTER (model IS NOT NULL))[:{_MODELS_NAMED}]
        FROM (
            SELECT why, model, count(*) AS lines, count_if({selection.once(among_unknown=True)}) AS turns
            {selection.source()} AND is_unknown GROUP BY why, model
        )
        GROUP BY why HAVING sum(turns) > 0 ORDER BY 2 DESC, 1
    """).fetchall()
    found = [row for row in found if not (snapshot.hides_costs and row[0] in COST_REASONS)]
    return {why: turns for why, turns, _ in found}, {why: models or [] for why, _, models in found}


def _failures(snapshot: Snapshot, query: Query) -> dict[str | None, int]:
    selection = Selection(snapshot, query)
    failed = f"{selection.source()} AND status = 'failed' AND {selection.once()}"
    return dict(
        selection.run(f"SELECT failure_cause, count(*) {failed} GROUP BY 1 ORDER BY 2 DESC, 1").fetchall()
    )
