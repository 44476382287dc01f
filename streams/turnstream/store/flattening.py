"""Summaries and their revisions as one flat row for each line, for the store and for the archive.

The model says which lines a turn has now, and which figures are only bounds. Here they are placed in time.
A figure is always a lower bound. It is also exact, unless its bit is set in `gaps`.
"""

from collections import defaultdict
from datetime import datetime
from itertools import accumulate, pairwise
from types import SimpleNamespace
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from turnstream.kafka.arrow_rows import structs
from turnstream.model.figures import current_lines, why_unknown
from turnstream.model.limits import MAX_COUNT
from turnstream.model.lines import COST, Line
from turnstream.model.summary_lines import with_lines
from turnstream.model.times import EARLIEST, QUARTER_MILLIS

# Each figure's column, and the names of its exact sum and its lower bound in an answer.
FIGURES = {
    "input": ("input_tokens", "input_tokens_at_least"),
    "output": ("output_tokens", "output_tokens_at_least"),
    "cache_read": ("cache_read_input_tokens", "cache_read_input_tokens_at_least"),
    "cache_write": ("cache_write_input_tokens", "cache_write_input_tokens_at_least"),
    "reasoning": ("reasoning_output_tokens", "reasoning_output_tokens_at_least"),
    "cost": ("cost_nano_usd", "cost_at_least_nano_usd"),
}
GAP = {figure: 1 << bit for bit, figure in enumerate(FIGURES)}
ALL_GAPS = sum(GAP.values())

_NAME_IN_A_LINE = {figure: exact for figure, (exact, _) in FIGURES.items()} | {"cost": COST}
_TOKENS = {figure: name for figure, name in _NAME_IN_A_LINE.items() if figure != "cost"}
_OF_THE_TURN = (
    *("place", "runtime_job_id", "session_id", "parent_job_id", "status", "failure_cause", "labels"),
    *("context_occupancy_percent", "transform_count"),
)
_OF_THE_LINE = (
    *("kind", "provider", "model", "service_tier", "price_context"),
    *("cache_saved_nano_usd", "cache_write_premium_nano_usd"),
)
_SEPARATOR = "\x1f"


def _believed(time: str) -> str:
    """A producer's clock may say 2099, but no call is made after we have heard of it."""
    return f"CASE WHEN {time} > heard + {QUARTER_MILLIS} THEN closed ELSE {time} END"


# `millis` and `latest` are the earliest and the latest that a line's calls can have been made.
# The periods from `doubt_since` to `doubt_until` may hold a call that is in no line.
# In steps, because DuckDB works an alias out again wherever its own SELECT uses it.
LINES = f"""
    WITH with_heard AS (
        SELECT *, coalesce(closed_at, epoch_ms(now())) AS closed, greatest(closed, revised_at) AS heard,
            lines_are_complete AND NOT has_late_call AS is_complete
        FROM unnested
    ), with_end AS (
        SELECT *, coalesce({_believed("ended_at")}, closed_at) AS ended FROM with_heard
    ), with_quarter AS (
        SELECT *, coalesce({_believed("started_at")}, ended) AS started,
            (coalesce({_believed("period_start")}, ended) - {EARLIEST}) // {QUARTER_MILLIS} AS quarter
        FROM with_end
    ), clocked AS (
        SELECT *, quarter * {QUARTER_MILLIS} + {EARLIEST} AS first_moment,
            first_moment + {QUARTER_MILLIS - 1} AS last_moment
        FROM with_quarter
    )
    SELECT ended, quarter::INTEGER AS quarter,
        CASE WHEN has_late_call THEN first_moment
            ELSE least(greatest(if(kind = 'calls', started, ended), first_moment), last_moment) END AS millis,
        CASE WHEN has_late_call THEN last_moment
            ELSE least(greatest(ended, first_moment), last_moment) END AS latest,
        CASE WHEN NOT is_complete THEN started END AS doubt_since,
        CASE WHEN NOT is_complete THEN greatest(ended, {_believed("last_late_at")}) END AS doubt_until,
        least(turn_cost, {MAX_COUNT})::BIGINT AS turn_cost,
        is_complete AND turn_gaps & {GAP["cost"]} = 0 AS turn_cost_is_exact,
        if(is_complete, own_gaps, {ALL_GAPS})::UTINYINT AS gaps,
        CASE WHEN is_complete THEN own_why
            WHEN lines_are_complete THEN 'late_call'
            -- That more calls may come is no fault of an open turn.
            WHEN is_open THEN CASE WHEN kind != 'empty' THEN own_why END
            ELSE coalesce(unknown_reason, 'capacity') END AS why,
        why IS NOT NULL AS is_unknown,
        is_complete AND kind = 'empty' AS is_empty
    FROM clocked
"""


def flat_lines(
    cursor: DuckDBPyConnection,
    summaries: pa.Table,
    revisions: pa.Table | None = None,
    *,
    is_open: bool = False,
) -> pa.Table:
    """The lines that these turns have now. `summaries` has a column `place`, which tells them apart."""
    unnested = _unnested(lined(summaries), revisions, is_open)
    cursor.register("unnested", unnested)
    judged = cursor.sql(LINES).to_arrow_table()
    cursor.unregister("unnested")
    # These go around DuckDB, which would copy them in and out. It keeps the rows in order by default.
    copied = (*_OF_THE_TURN, *_OF_THE_LINE, "line_count", "position", "calls", *FIGURES)
    return pa.table({name: unnested[name] for name in copied} | _columns(judged))


def lined(summaries: pa.Table) -> pa.Table:
    """With lines for those of versions 0.1 and 0.2, which then come last."""
    is_old = pc.equal(pc.list_value_length(summaries["lines"]), 0)
    if not pc.any(is_old).as_py():
        return summaries
    old = summaries.filter(is_old)
    upgraded = [with_lines(one) for one in structs(old)]
    for name in ("lines", "lines_are_complete"):
        values = msgspec.to_builtins([getattr(one, name) for one in upgraded], builtin_types=[datetime])
        field = old.field(name)
        old = old.set_column(old.column_names.index(name), field, pa.array(values, field.type))
    return pa.concat_tables([summaries.filter(pc.invert(is_old)), old])


def _unnested(summaries: pa.Table, revisions: pa.Table | None, is_open: bool) -> pa.Table:
    """Each line of these `lined` summaries, beside the fields of its turn. Times are in milliseconds."""
    lists, marks = _partly_revised(summaries, revisions) if revisions else _unrevised(summaries)
    lines, turn_of_line = pa.Table.from_struct_array(lists.flatten()), pc.list_parent_indices(lists)
    first_of_turn = pc.subtract(lists.offsets, lists.offsets[0]).take(turn_of_line)
    gaps, why = _judged(lines)
    times = ("started_at", "ended_at", "closed_at")
    turns = summaries.select([*_OF_THE_TURN, *times, "lines_are_complete", "unknown_reason"])
    marks |= {"line_count": pc.list_value_length(lists)} | _over_each_turn(lines, gaps, turn_of_line)
    return pa.table(
        {name: _in_millis(column).take(turn_of_line) for name, column in (_columns(turns) | marks).items()}
        | {name: _in_millis(lines[name]) for name in (*_OF_THE_LINE, "period_start")}
        | {figure: lines[name] for figure, name in _TOKENS.items()}
        | {"calls": lines["call_count"], "cost": lines["cost_at_least_nano_usd"].fill_null(0)}
        | {"position": pc.subtract(pa.arange(0, len(lines)), first_of_turn)}
        | {"own_gaps": gaps, "own_why": why, "is_open": pa.repeat(is_open, len(lines))}
    )


def _columns(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))


def _in_millis(column: pa.Array) -> pa.Array:
    is_time = pa.types.is_timestamp(column.type)
    return column.cast(pa.timestamp("ms", "UTC")).cast(pa.int64()) if is_time else column


def _over_each_turn(lines: pa.Table, gaps: pa.Array, turn_of_line: pa.Array) -> dict[str, pa.Array]:
    cost = lines["cost_at_least_nano_usd"].fill_null(0).cast(pa.decimal128(38))  # which cannot overflow
    each = pa.table({"turn": turn_of_line, "cost": cost, "gap": pc.bit_wise_and(gaps, GAP["cost"])})
    summed = each.group_by("turn", use_threads=False).aggregate([("cost", "sum"), ("gap", "max")])
    summed = summed.sort_by("turn")
    return {"turn_cost": summed["cost_sum"], "turn_gaps": summed["gap_max"]}


def _judged(lines: pa.Table) -> tuple[pa.Array, pa.Array]:
    """Each line's gaps, and their reason. The model is asked once for each kind of line."""
    parts = [pc.binary_join(lines[name], _SEPARATOR) for name in ("unknown", "traits")]
    joined = pc.binary_join_element_wise(*parts, lines["cost_unknown_reason"].fill_null(""), "\n")
    kinds = joined.combine_chunks().dictionary_encode()
    gaps, whys = [], []
    for text in kinds.dictionary.to_pylist():
        *lists, reason = text.rsplit("\n", 2)
        unknown, traits = (tuple(one.split(_SEPARATOR)) for one in lists)
        gaps.append(sum(GAP[figure] for figure, name in _NAME_IN_A_LINE.items() if name in unknown))
        whys.append(why_unknown([Line(unknown=unknown, traits=traits, cost_unknown_reason=reason or None)]))
    return pa.array(gaps, pa.int64()).take(kinds.indices), pa.array(whys, pa.string()).take(kinds.indices)


def _unrevised(summaries: pa.Table) -> tuple[pa.ListArray, dict[str, pa.Array]]:
    never = pa.nulls(len(summaries), summaries["closed_at"].type)
    marks = {"has_late_call": pa.repeat(False, len(summaries)), "last_late_at": never, "revised_at": never}
    return summaries["lines"].combine_chunks(), marks


def _partly_revised(summaries: pa.Table, revisions: pa.Table) -> tuple[pa.ListArray, dict[str, pa.Array]]:
    """A few late calls must not send a whole batch through Python."""
    is_revised = pc.is_in(summaries["runtime_job_id"], revisions["runtime_job_id"]).combine_chunks()
    old_lists, old_marks = _unrevised(summaries)
    new_lists, new_marks = _revised(summaries.filter(is_revised), revisions)
    count = len(summaries)
    chosen = pc.replace_with_mask(pa.arange(0, count), is_revised, pa.arange(count, count + len(new_lists)))

    def merged(old: pa.Array, new: pa.Array) -> pa.Array:
        return pa.concat_arrays([old, new]).take(chosen)

    return merged(old_lists, new_lists), {
        name: merged(old, new_marks[name]) for name, old in old_marks.items()
    }


def _revised(summaries: pa.Table, revisions: pa.Table) -> tuple[pa.ListArray, dict[str, pa.Array]]:
    """The model chooses among the numbers of the lines, so that no line has to become a Python object."""
    lists = pa.chunked_array([*summaries["lines"].chunks, *revisions["lines"].chunks]).combine_chunks()
    numbers = (range(*ends) for ends in pairwise(lists.offsets.to_pylist()))
    turns: list[Any] = [
        SimpleNamespace(**fields, lines=next(numbers))
        for fields in summaries.select(["id", "runtime_job_id"]).to_pylist()
    ]
    of_job: dict[str, list[Any]] = defaultdict(list)
    described = ["id", "kind", "runtime_job_id", "target", "number", "occurred_at", "revised_at"]
    for revision in structs(revisions.select(described)):
        fields = msgspec.structs.asdict(revision)
        of_job[revision.runtime_job_id].append(SimpleNamespace(**fields, lines=next(numbers)))
    chosen, late_calls = [], []
    for turn in turns:
        by_target = current_lines(turn, of_job[turn.runtime_job_id])
        chosen.append([number for lines in by_target.values() for number in lines])
        late_calls.append([one for one in of_job[turn.runtime_job_id] if one.kind == "late_call"])

    def last(name: str) -> pa.Array:
        times = [max(filter(None, (getattr(one, name) for one in late)), default=None) for late in late_calls]
        return pa.array(times, summaries["closed_at"].type)

    offsets = pa.array(accumulate(map(len, chosen), initial=0), pa.int32())
    lines = lists.values.take(pa.array([number for some in chosen for number in some], pa.int64()))
    marks = {"last_late_at": last("occurred_at"), "revised_at": last("revised_at")}
    has_late_call = pa.array(map(bool, late_calls), pa.bool_())
    return pa.ListArray.from_arrays(offsets, lines, lists.type), marks | {"has_late_call": has_late_call}
