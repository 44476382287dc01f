"""Single turns: lists of them, one with its calls and children, and those of a session."""

from collections.abc import Sequence

import msgspec

from turnstream.explain import reasons
from turnstream.model.limits import MAX_COUNT
from turnstream.model.summary import TurnUsage
from turnstream.model.times import to_datetime
from turnstream.reports.query import Query
from turnstream.reports.selection import Selection
from turnstream.reports.sums import Row, Sums, added
from turnstream.store.database import Snapshot
from turnstream.store.flattening import FIGURES, GAP
from turnstream.store.tables import LABELS

ORDERS = {"time": "millis", "cost": "cost", "occupancy": "context_occupancy_percent"}
SESSION_TURNS = 500
LISTED_CHILDREN = 200
MAX_STEPS = 2000

WHY = {
    **reasons.COST_REASONS,
    **reasons.TOTAL_REASONS,
    "cache_unknown": "its calls do not show how many input tokens there were with the cached ones",
    "not_priced": "the worker that closed it did not price calls",
}

_MAX_DEPTH = 8
_MAX_DESCENDANTS = 20_000
_DESCRIBING = (
    *("runtime_job_id", "session_id", "parent_job_id", "status", "failure_cause", "last_model"),
    *("call_count", "context_limit_tokens", "context_occupancy_percent"),
)
_LISTED = ", ".join((*_DESCRIBING, "millis", "gaps", "why", "more_labels", *LABELS, *FIGURES))
_IS_JOB = "key = hash($job::VARCHAR) AND runtime_job_id = $job"
# A child turn has a context of its own, so it speaks for its session only if no other turn does.
_RECENCY = "coalesce(millis, 0) + (parent_job_id IS NULL)::BIGINT * (1::BIGINT << 50)"


def listed(snapshot: Snapshot, query: Query, order: str, limit: int, offset: int = 0) -> list[Row]:
    """The latest, dearest or fullest first."""
    selection = Selection(snapshot, query, "turns")
    ordered = f"ORDER BY {ORDERS[order]} DESC NULLS LAST, turns.rowid DESC LIMIT {limit} OFFSET {offset}"
    return _at(snapshot, selection.run(f"SELECT turns.rowid {selection.source()} {ordered}").fetchall())


def turn(snapshot: Snapshot, job_id: str) -> Row | None:
    found = snapshot.cursor.execute(f"SELECT rowid FROM turns WHERE {_IS_JOB}", {"job": job_id}).fetchall()
    if not found:
        return None
    (stored,) = snapshot.rows(f"FROM turns WHERE rowid = {found[0][0]}")
    own = _described(snapshot, stored)
    summary = msgspec.convert(stored | {"id": f"{job_id}/turn-usage", "labels": own["labels"]}, TurnUsage)
    why = reasons.why_totals(summary)
    if stored["why"] == "cache_unknown":
        why.append(f"Its input is only a lower bound: {WHY['cache_unknown']}.")
    children, descendants, is_whole = _descendants(snapshot, job_id)
    total = added([own, *descendants])
    if not is_whole or snapshot.is_partial:
        total |= {exact: None for exact, _ in FIGURES.values()}
    return own | {
        "summary": summary,
        "why": why + reasons.why_cost(summary),
        "by_model": _by_model(snapshot, stored["place"]),
        "steps": _steps(snapshot, summary),
        "children": children[:LISTED_CHILDREN],
        "child_count": len(children),
        "with_descendants": total,
    }


def session(snapshot: Snapshot, session_id: str) -> Row | None:
    """Its sums, and its latest turns from the oldest on."""
    query = Query(where={"session": (session_id,)})
    turns = listed(snapshot, query, "time", SESSION_TURNS)
    if not turns:
        return None
    is_whole = len(turns) < SESSION_TURNS and not snapshot.is_partial
    total = added(turns) if is_whole else Sums(snapshot, query).rows()[0]
    return {"session_id": session_id, "total": total, "rows": turns[::-1]}


def near_their_window(snapshot: Snapshot, query: Query, percent: float, limit: int, offset: int) -> list[Row]:
    """The latest turn of each session whose window it left at least this full, the fullest first."""
    selection = Selection(snapshot, query, "turns")
    full = f"context_occupancy_percent >= {selection.parameter(percent)}"
    # A later turn outside the filters may have emptied the window, so look at all of them.
    later = Selection(snapshot, Query(since=query.since, until=query.until), "turns").source()
    found = selection.run(f"""
        WITH candidates AS MATERIALIZED (
            SELECT session_key, max({_RECENCY}) AS recency, arg_max(turns.rowid, {_RECENCY}) AS row,
                arg_max(context_occupancy_percent, {_RECENCY}) AS occupancy
            {selection.source()} AND {full} GROUP BY session_key
        )
        SELECT row FROM candidates
        WHERE session_key NOT IN (
            SELECT session_key FROM (
                SELECT session_key, {_RECENCY} AS since {later} AND context_occupancy_percent IS NOT NULL
            ) JOIN candidates USING (session_key) WHERE since > recency
        )
        ORDER BY occupancy DESC, row DESC LIMIT {limit} OFFSET {offset}
    """)
    return _at(snapshot, found.fetchall())


def _at(snapshot: Snapshot, found: Sequence[tuple[int]]) -> list[Row]:
    """Sorting only row ids, and then reading these few rows, spares reading every column of every turn."""
    if not found:
        return []
    wanted = f"SELECT unnest({[row for (row,) in found]})"  # as a join, which skips the rows between them
    rows = {
        one["row"]: one
        for one in snapshot.rows(f"SELECT rowid AS row, {_LISTED} FROM turns WHERE rowid IN ({wanted})")
    }
    return [_described(snapshot, rows[row]) for (row,) in found]


def _described(snapshot: Snapshot, stored: Row) -> Row:
    columns = zip(snapshot.contents.label_names, LABELS, strict=False)
    labels = {name: stored[column] for name, column in columns if stored[column] is not None}
    return {
        **{name: stored[name] for name in _DESCRIBING},
        "labels": stored["more_labels"] or labels,
        "time": to_datetime(stored["millis"]),
        "unknown_because": stored["why"],
        "turns": 1,
        "unknown_turns": int(stored["is_unknown"]),
        "empty_turns": int(stored["is_empty"]),
        **_figures(stored),
    }


def _figures(stored: Row) -> Row:
    exact = {name: None if stored["gaps"] & GAP[one] else stored[one] for one, (name, _) in FIGURES.items()}
    return exact | {name: stored[one] for one, (_, name) in FIGURES.items()}


def _by_model(snapshot: Snapshot, place: int) -> list[Row]:
    sums = ", ".join(f"least(sum({one}), {MAX_COUNT})::BIGINT AS {one}" for one in FIGURES)
    shares = snapshot.rows(f"""
        SELECT model, provider, gaps, {sums} FROM shares WHERE place = {place} AND NOT is_empty
        GROUP BY ALL ORDER BY cost DESC, input DESC, model
    """)
    return [{"model": one["model"], "provider": one["provider"], **_figures(one)} for one in shares]


def _descendants(snapshot: Snapshot, job_id: str) -> tuple[list[Row], list[Row], bool]:
    """Its children; they and theirs, and so on; and whether those are all."""
    generations: list[list[Row]] = []
    seen, parents = {job_id}, {job_id}
    while parents and len(generations) < _MAX_DEPTH and len(seen) <= _MAX_DESCENDANTS:
        found = snapshot.cursor.execute(
            "SELECT rowid FROM turns WHERE parent_key IN (SELECT hash(unnest(?::VARCHAR[]))) "
            f"ORDER BY millis, rowid LIMIT {_MAX_DESCENDANTS + 1}",
            [list(parents)],
        )
        rows = [one for one in _at(snapshot, found.fetchall()) if one["parent_job_id"] in parents]
        generations.append([one for one in rows if one["runtime_job_id"] not in seen])
        parents = {one["runtime_job_id"] for one in generations[-1]}
        seen.update(parents)
    return generations[0], [one for generation in generations for one in generation], not parents


def _steps(snapshot: Snapshot, summary: TurnUsage) -> list[Row]:
    """Its calls and transforms from the feed, in order of time."""
    found = snapshot.rows(
        f"""SELECT occurred_at, observation, transform FROM steps
        WHERE key = hash($job::VARCHAR) AND runtime_job_id = $job
            -- A job id that is used again after its turn was forgotten opens another turn.
            AND coalesce(occurred_at BETWEEN $first::TIMESTAMPTZ AND $last::TIMESTAMPTZ, true)
        ORDER BY occurred_at, place LIMIT {MAX_STEPS}""",
        {"job": summary.runtime_job_id, "first": summary.started_at, "last": summary.ended_at},
    )
    return [
        {"occurred_at": one["occurred_at"], **_step(one["observation"], one["transform"])} for one in found
    ]


def _step(call: Row | None, transform: Row) -> Row:
    if call is None:
        return {"kind": "transform", **transform}
    return {
        "kind": "call",
        **call,
        "context_tokens": None if call["multi_pass"] else _with_cache(call["usage"]),
    }


def _with_cache(usage: Row | None) -> int | None:
    if usage is None or usage["input_includes_cache"] is None:
        return None
    parts = [usage["input_tokens"]]
    if not usage["input_includes_cache"]:
        parts += [usage["cache_read_input_tokens"], usage["cache_write_input_tokens"]]
    return None if None in parts else sum(parts)
