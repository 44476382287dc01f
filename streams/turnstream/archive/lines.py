"""The rows of `lines`. None ever changes: a revision adds the negative of a row, and then the new row."""

from collections.abc import Iterator
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from turnstream.model.times import QUARTER_MILLIS, quarter_of
from turnstream.store.flattening import FIGURES, GAP, flat_lines

AMOUNTS = {"calls": "call_count"} | {figure: exact for figure, (exact, _) in FIGURES.items()}
AMOUNTS["cost"] = "cost_at_least_nano_usd"
"""The columns to sum, which have the names of a line's fields."""
UNKNOWNS = {figure: f"unknown_{exact}" for figure, (exact, _) in FIGURES.items()}
UNACCOUNTED = "unaccounted"
"""The kind of a row that only says that a turn may have made a call then."""

_SUMMED = (*AMOUNTS.values(), *UNKNOWNS.values())
_NAMES = pa.map_(pa.string(), pa.string())
_COPIED = {
    "runtime_job_id": pa.string(),
    "session_id": pa.string(),
    "status": pa.string(),
    "labels": _NAMES,
    "provider": pa.string(),
    "model": pa.string(),
    "service_tier": pa.string(),
    "price_context": _NAMES,
    "kind": pa.string(),
}
LINES = pa.schema(
    {
        "period_start": pa.timestamp("us", "UTC"),
        **_COPIED,
        **dict.fromkeys((*_SUMMED, "sign", "job_key", "summary_batch", "version"), pa.int64()),
    }
)

_HOUR_MILLIS = 3_600_000
_MAX_STEPS = 1000  # a wrong clock can make a turn last for centuries
_BATCH_ROWS = 50_000
_REVISED_AT_ONCE = 10_000

_UNSIGNED = f"* REPLACE ({', '.join(f'{name} * sign AS {name}' for name in _SUMMED)})"
_DIFFERENCE = f"""
    WITH wanted_less_written AS (
        FROM wanted UNION ALL
        SELECT * REPLACE (-sign AS sign) FROM (SELECT {_UNSIGNED} FROM written)
    ), netted AS (
        SELECT * EXCLUDE (sign, version), sum(sign)::BIGINT AS net
        FROM wanted_less_written GROUP BY ALL HAVING net <> 0
    )
    SELECT {_UNSIGNED}, $version::BIGINT AS version
    FROM (SELECT *, sign(net)::BIGINT AS sign, unnest(range(abs(net))) FROM netted)
"""


def to_add(
    database: DuckDBPyConnection, summaries: pa.Table, revisions: pa.Table, written: pa.Table, version: int
) -> pa.RecordBatchReader:
    """What brings the rows `written` for these turns level with their summaries and revisions."""
    if not revisions:
        return _reader(_current(database, summaries, None, version))
    parts = (
        summaries[first : first + _REVISED_AT_ONCE] for first in range(0, len(summaries), _REVISED_AT_ONCE)
    )
    return _reader(_difference(database, part, revisions, written, version) for part in parts)


def _difference(
    database: DuckDBPyConnection, summaries: pa.Table, revisions: pa.Table, written: pa.Table, version: int
) -> pa.Table:
    revisions, written = (
        rows.filter(pc.is_in(rows["job_key"], summaries["job_key"])) for rows in (revisions, written)
    )
    wanted = _reader(_current(database, summaries, revisions, version))
    with database.cursor() as cursor:
        cursor.register("wanted", wanted).register("written", written)
        difference = cursor.sql(_DIFFERENCE, params={"version": version}).to_arrow_table()
    return difference.select(LINES.names).cast(LINES)


def _current(
    database: DuckDBPyConnection, summaries: pa.Table, revisions: pa.Table | None, version: int
) -> Iterator[pa.Table]:
    flat = flat_lines(
        database, summaries.append_column("place", pa.arange(0, len(summaries))), revisions or None
    )
    return (_rows(one, summaries, version) for one in chain([flat], _unaccounted(flat)))


def _reader(tables: Iterator[pa.Table]) -> pa.RecordBatchReader:
    return pa.RecordBatchReader.from_batches(LINES, chain.from_iterable(map(pa.Table.to_batches, tables)))


def _rows(flat: pa.Table, summaries: pa.Table, version: int) -> pa.Table:
    moments = flat["millis"].cast(pa.timestamp("ms", "UTC"))
    columns = {
        "period_start": pc.floor_temporal(moments, QUARTER_MILLIS, "millisecond"),
        **{name: flat[name] for name in _COPIED},
        **{name: flat[figure] for figure, name in AMOUNTS.items()},
        **{name: pc.sign(pc.bit_wise_and(flat["gaps"], GAP[figure])) for figure, name in UNKNOWNS.items()},
        "sign": pa.repeat(1, len(flat)),
        "job_key": summaries["job_key"].take(flat["place"]),
        "summary_batch": summaries["batch"].take(flat["place"]),
        "version": pa.repeat(version, len(flat)),
    }
    return pa.table(columns).cast(LINES)


def _unaccounted(flat: pa.Table) -> Iterator[pa.Table]:
    """Where a call may be missing, a row in each hour of the turn makes a plain sum of that time inexact."""
    steps = _steps(flat)
    while some := list(islice(steps, _BATCH_ROWS)):
        indexes, millis = zip(*some, strict=True)
        rows = flat.take(list(indexes))
        changed = {"millis": pa.array(millis), "kind": pa.repeat(UNACCOUNTED, len(rows))}
        changed |= dict.fromkeys(AMOUNTS, pa.repeat(0, len(rows)))
        yield pa.table({name: changed.get(name, rows[name]) for name in rows.column_names})


def _steps(flat: pa.Table) -> Iterator[tuple[int, int]]:
    """Each with the index of the line to copy: one for each model of the turn."""
    names = "place", "provider", "model", "millis", "doubt_since", "doubt_until"
    indexes = pc.indices_nonzero(flat["doubt_since"].is_valid())
    columns = (flat[name].take(indexes).to_pylist() for name in names)
    done = set()
    for index, place, provider, model, *times in zip(indexes.to_pylist(), *columns, strict=True):
        own, first, last = map(quarter_of, times)
        if not own == first == last and (place, provider, model) not in done:
            done.add((place, provider, model))
            step = max(_HOUR_MILLIS, (last - first) // _MAX_STEPS)
            yield from ((index, millis) for millis in (*range(first, last, step), last) if millis != own)
