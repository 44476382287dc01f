"""Sessions: one with its turns, and those that are running out of context."""

from turnstream.reports import turns
from turnstream.reports.query import Query
from turnstream.reports.selection import Selection
from turnstream.reports.sums import ReportSums, Row
from turnstream.store.database import Snapshot

SESSION_TURNS = 500

_OVERFLOWED = "failure_cause = 'context_window_exceeded'"
# An overflow is fuller than any share. After a transform with no count, nobody knows how full it is.
_FULLNESS = f"coalesce(context_occupancy_percent, CASE WHEN {_OVERFLOWED} THEN 'inf'::DOUBLE END)"
_TELLS = f"(context_occupancy_percent IS NOT NULL OR {_OVERFLOWED} OR transform_count > 0)"
# A child turn has a context of its own, so it speaks for its session only if no other turn does.
_RECENCY = "coalesce(ended, 0) + (parent_key IS NULL)::BIGINT * (1::BIGINT << 50)"


def session(snapshot: Snapshot, session_id: str) -> Row | None:
    """Its sums, its latest turns from the oldest on, and the last turn that says how full its window is."""
    query = Query(where={"session": (session_id,)})
    rows = turns.listed(snapshot, query, "time", SESSION_TURNS)
    if not rows:
        return None
    selection = Selection(snapshot, query)
    last = selection.run(
        f"SELECT key {selection.source()} AND {_TELLS} ORDER BY {_RECENCY} DESC, row DESC LIMIT 1"
    )
    last_known = turns.described(snapshot, [key for (key,) in last.fetchall()])
    return {
        "session_id": session_id,
        "total": ReportSums(snapshot, query).total(),
        "last_known": last_known[0] if last_known else None,
        "rows": rows[::-1],
    }


def near_their_window(snapshot: Snapshot, query: Query, percent: float, limit: int, offset: int) -> list[Row]:
    """For each session that was last known to be at least this full, the turn that says so. Fullest first."""
    selection = Selection(snapshot, query)
    # A later turn outside the filters may have emptied the window, so look at all of them.
    later = Selection(snapshot, Query(since=query.since, until=query.until)).source()
    found = selection.run(f"""
        WITH candidates AS MATERIALIZED (
            SELECT session_key, max({_RECENCY}) AS recency, arg_max(key, {_RECENCY}) AS key,
                arg_max({_FULLNESS}, {_RECENCY}) AS fullness
            {selection.source()} AND {_FULLNESS} >= {selection.parameter(percent)} GROUP BY session_key
        )
        SELECT key FROM candidates
        WHERE session_key NOT IN (
            SELECT session_key FROM (SELECT session_key, {_RECENCY} AS since {later} AND {_TELLS})
            JOIN candidates USING (session_key) WHERE since > recency
        )
        ORDER BY fullness DESC, recency DESC, key LIMIT {limit} OFFSET {offset}
    """)
    return turns.described(snapshot, [key for (key,) in found.fetchall()])


def what_is_lacking(snapshot: Snapshot, query: Query) -> str | None:
    """Why no session could be listed at any percent: there are no `turns`, or none names its `windows`."""
    if not turns.exists(snapshot, query):
        return "turns"
    return None if turns.exists(snapshot, query, "context_occupancy_percent IS NOT NULL") else "windows"
