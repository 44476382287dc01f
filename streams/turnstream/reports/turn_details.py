"""One turn, with its lines, its revisions, its calls and its children."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec

from turnstream.accounting.calls import line_of_call
from turnstream.explain import reasons
from turnstream.model.events import Observation
from turnstream.model.figures import figures_of
from turnstream.model.lines import COST, Line
from turnstream.model.revision import TurnRevision
from turnstream.model.summary import TurnUsage
from turnstream.pricing.loading import load_prices
from turnstream.reports import turns
from turnstream.reports.query import Query
from turnstream.reports.selection import Selection
from turnstream.reports.sums import ReportSums, Row, added
from turnstream.store.database import Snapshot
from turnstream.store.flattening import FIGURES

LISTED_CHILDREN = 200
MAX_STEPS = 2000

_MAX_DEPTH = 8
_MAX_DESCENDANTS = 20_000
_OF_A_LINE = (
    *("kind", "period_start", "provider", "model", "service_tier", "price_context", "traits", "billed_units"),
    *("unknown", "cost_unknown_reason", "cost_missing", "cost_source", "priced_as"),
)
_prices = cache(load_prices)


def turn(snapshot: Snapshot, job_id: str) -> Row | None:
    ((key,),) = snapshot.cursor.execute("SELECT hash(?::VARCHAR)", [job_id]).fetchall()
    found = snapshot.rows(f"FROM turns WHERE {turns.rows_of(snapshot, 'turns', [key])}")
    if not found or found[0]["runtime_job_id"] != job_id:
        return None
    (own,), summary = turns.described(snapshot, [key]), msgspec.convert(found[0], TurnUsage)
    stored = snapshot.rows(f"FROM revisions WHERE {turns.rows_of(snapshot, 'revisions', [key])} ORDER BY row")
    revisions = list({one["id"]: msgspec.convert(one, TurnRevision) for one in stored[::-1]}.values())[::-1]
    figures, is_open = figures_of(summary, revisions), found[0]["is_open"]
    by_model = ReportSums(
        snapshot,
        Query(("model", "provider"), {"job": (job_id,)}),
        only=turns.rows_of(snapshot, "lines", [key]),
    )
    children, descendants, is_whole = _descendants(snapshot, key)
    # A child ends after its parent has begun, so no summary that was lost before then is one of them.
    has_all = Selection(snapshot, Query(since=summary.started_at)).has_all
    return own | {
        "is_open": is_open,
        "summary": summary,
        "why": reasons.why_turn(summary, revisions, is_open=is_open, about_cost=not snapshot.hides_costs),
        "lines": [_fields(line) | figures_of_lines([line]) for line in figures.lines],
        "revisions": revisions,
        "by_model": [] if own["empty_turns"] else by_model.most_expensive(len(figures.lines)),
        "steps": _steps(snapshot, key, summary),
        "children": turns.described(snapshot, children[:LISTED_CHILDREN]),
        "child_count": len(children),
        "with_descendants": added([own, *descendants], are_all=is_whole and has_all),
    }


def turns_in_trace(snapshot: Snapshot, trace_id: str) -> int:
    ((count,),) = snapshot.cursor.execute(
        "SELECT count(*) FROM turns WHERE trace_id = ?", [trace_id]
    ).fetchall()
    return int(count)


def figures_of_lines(lines: Sequence[Line[Any]]) -> Row:
    """Of their own calls, under the names that a row of sums has."""
    row: Row = {"calls": sum(line.call_count for line in lines)}
    for figure, (exact, at_least) in FIGURES.items():
        field, name = (at_least, COST) if figure == "cost" else (exact, exact)
        row[at_least] = sum(getattr(line, field) or 0 for line in lines)
        is_known = all(name not in line.unknown and getattr(line, field) is not None for line in lines)
        row[exact] = row[at_least] if is_known else None
    return row


def _fields(line: Line[Any]) -> Row:
    return {name: getattr(line, name) for name in _OF_A_LINE}


def _descendants(snapshot: Snapshot, key: int) -> tuple[list[int], list[Row], bool]:
    """Its children from the first on; the sums of those and of all below them; and whether those are all."""
    generations: list[list[int]] = []
    seen, parents = {key}, [key]
    while parents and len(generations) < _MAX_DEPTH and len(seen) <= _MAX_DESCENDANTS:
        found = snapshot.cursor.execute(
            "SELECT key FROM lines WHERE parent_key IN (SELECT unnest(?::UBIGINT[])) "
            f"GROUP BY key ORDER BY max(ended), min(row) LIMIT {_MAX_DESCENDANTS + 1}",
            [parents],
        )
        generations.append(parents := [one for (one,) in found.fetchall() if one not in seen])
        seen.update(parents)
    below = list(seen - {key})
    sums = turns.sums_of_turns(snapshot, turns.rows_of(snapshot, "lines", below), Query()) if below else {}
    return generations[0], list(sums.values()), not parents


def _steps(snapshot: Snapshot, key: int, summary: TurnUsage) -> list[Row]:
    """Its calls and transforms from the feed, in order of time."""
    found = snapshot.rows(
        f"""SELECT occurred_at, observation, transform FROM steps
        WHERE key = {key} AND runtime_job_id = $job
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
    # Its counts are read as the worker read them. Its cost is the one that the worker gave it.
    figures = figures_of_lines([line_of_call(msgspec.convert(call, Observation), None, _prices())])
    costs = {"cost_nano_usd": call["cost_nano_usd"], "cost_at_least_nano_usd": call["cost_at_least_nano_usd"]}
    context_tokens = None if call["multi_pass"] else figures["input_tokens"]
    return {"kind": "call", **call, **figures, **costs, "context_tokens": context_tokens}
