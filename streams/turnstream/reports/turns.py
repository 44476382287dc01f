"""Lists of turns. A row has what describes the turn, and the sums of its lines."""

from collections.abc import Sequence
from dataclasses import replace

from turnstream.model.times import to_datetime
from turnstream.reports.query import Query
from turnstream.reports.selection import SHARE_KEYS, TURN, Selection
from turnstream.reports.sums import ReportSums, Row
from turnstream.store.database import Snapshot

ORDERS = {"time": "ended", "cost": "turn_cost", "occupancy": "context_occupancy_percent"}

_DESCRIBING = (
    *("runtime_job_id", "session_id", "parent_job_id", "failure_cause", "last_model", "call_count"),
    *("context_limit_tokens", "context_occupancy_percent", "transform_count", "labels"),
)
_FROM_LINES = {"time": "max(ended)", "status": "any_value(status)", "unknown_because": "min(why)"}


def listed(snapshot: Snapshot, query: Query, order: str, limit: int, offset: int = 0) -> list[Row]:
    """The latest, most expensive or fullest first.

    Under a filter on model or provider, each row also has its `share`, and that is the cost to sort by.
    """
    query = replace(query, by=())
    selection, has_shares = Selection(snapshot, query), bool(query.where.keys() & SHARE_KEYS)
    turns, page = f"{selection.source()} AND {selection.once()}", f"LIMIT {limit} OFFSET {offset}"
    if order == "cost" and has_shares:
        # Enough turns have one line that costs this much, so no cheaper turn's lines need adding up.
        least = f"SELECT min(cost) FROM (SELECT cost {turns} ORDER BY cost DESC LIMIT {limit + offset})"
        lines = f"{selection.source()} AND turn_cost >= ({least})"
        found = f"SELECT key {lines} GROUP BY key ORDER BY sum(cost) DESC, key"
    else:
        found = f"SELECT key {turns} ORDER BY {ORDERS[order]} DESC NULLS LAST, row DESC"
    keys = [key for (key,) in selection.run(f"{found} {page}").fetchall()]
    return described(snapshot, keys, query if has_shares else None)


def described(snapshot: Snapshot, keys: Sequence[int], shared_by: Query | None = None) -> list[Row]:
    """The turns with these hashes of their job ids, in that order."""
    if not keys:
        return []
    stored = snapshot.rows(
        f"SELECT key, {', '.join(_DESCRIBING)} FROM turns WHERE {rows_of(snapshot, 'turns', keys)}"
    )
    descriptions = {one.pop("key"): one for one in stored}
    lines = rows_of(snapshot, "lines", keys)
    sums = sums_of_turns(snapshot, lines, Query(), _FROM_LINES)
    rows = [descriptions[key] | sums[key] | {"time": to_datetime(sums[key]["time"])} for key in keys]
    if shared_by:
        shares = sums_of_turns(snapshot, lines, shared_by)
        rows = [row | {"share": shares[key]} for key, row in zip(keys, rows, strict=True)]
    return rows


def sums_of_turns(snapshot: Snapshot, only: str, query: Query, extras: Row | None = None) -> dict[int, Row]:
    sums = ReportSums(snapshot, replace(query, by=(TURN,)), only=only, extras=extras)
    return {row.pop(TURN): row for rows in sums.batches() for row in rows}


def rows_of(snapshot: Snapshot, view: str, keys: Sequence[int], column: str = "key") -> str:
    """A condition for these turns' rows. Finding their numbers first spares reading all of every column."""
    found = snapshot.cursor.execute(
        f"SELECT row FROM {view} WHERE {column} IN (SELECT unnest(?::UBIGINT[]))", [list(keys)]
    )
    return f"row IN (SELECT unnest({[row for (row,) in found.fetchall()]}::BIGINT[]))"


def exists(snapshot: Snapshot, query: Query, only: str = "true") -> bool:
    selection = Selection(snapshot, query, only)
    return bool(selection.run(f"SELECT 1 {selection.source()} LIMIT 1").fetchall())
