"""The archive's lines, summed by month and keys."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from datetime import tzinfo
from itertools import chain
from typing import NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from turnstream.archive.delta import ArchiveTable
from turnstream.archive.lines import AMOUNTS, LINES, UNACCOUNTED, UNKNOWNS
from turnstream.archive.writer import scratch_database
from turnstream.books.months import end_of, start_of
from turnstream.errors import BadQuery, TurnstreamError
from turnstream.model.limits import MAX_COUNT
from turnstream.reports.query import LABEL
from turnstream.store.flattening import FIGURES

KEY_COLUMNS = {"model": "model", "provider": "provider", "session": "session_id", "status": "status"}
FIELDS = ("turns", "calls", *(bound for _, bound in FIGURES.values()))
MAX_ROWS = 250_000

_DECISIVE = [UNKNOWNS[figure] for figure in ("input", "output", "cost")]
_SUMMED = tuple(AMOUNTS.values())

Group = tuple[str, tuple[str | None, ...]]
"""A month, and a value for each key."""


class Totals(NamedTuple):
    amounts: tuple[int, ...]
    """One for each of `FIELDS`."""
    is_exact: bool
    """The input, the output and the cost are no mere bounds."""


NOTHING = Totals((0,) * len(FIELDS), True)


def within(first: str, last: str, zone: tzinfo) -> str:
    """SQL for the lines of these months and those between them."""
    since, until = start_of(first, zone).isoformat(), end_of(last, zone).isoformat()
    return f"period_start >= '{since}' AND period_start < '{until}'"


def of_months(
    lines: ArchiveTable, months: Sequence[str], by: Sequence[str], zone: tzinfo
) -> dict[Group, Totals]:
    either = " OR ".join(f"({within(month, month, zone)})" for month in months)
    columns = {KEY_COLUMNS.get(key, "labels") for key in by} | {"period_start", "kind", "job_key", "sign"}
    return of_rows(lines.batches([*columns, *_SUMMED, *_DECISIVE], either), months, by, zone)


def of_rows(
    batches: Iterable[pa.Table], months: Sequence[str], by: Sequence[str], zone: tzinfo
) -> dict[Group, Totals]:
    """Rows of other months are left out."""
    keys = [f"key_{number}" for number in range(len(by))]
    month = " ".join(f"WHEN {within(one, one, zone)} THEN {number}" for number, one in enumerate(months))
    groups = ", ".join(["month", *keys])
    totals = ", ".join(f"sum({name}) AS {name}" for name in (*_SUMMED, "unknowns"))
    rows = f"SELECT *, (CASE {month} END)::SMALLINT AS month FROM lines WHERE month IS NOT NULL"
    if "provider" in by:  # repricing can give a line another one, and its turn then leaves the old row
        turn = "CASE WHEN sum(sign) > 0 THEN job_key END AS job_key"
        rows = f"SELECT {groups}, {turn}, {totals} FROM ({rows}) AS one GROUP BY {groups}, one.job_key"
    sql = (
        f"SELECT {groups}, count(DISTINCT job_key), {totals} FROM ({rows}) GROUP BY ALL LIMIT {MAX_ROWS + 1}"
    )
    tables = (_keyed(batch, dict(zip(keys, by, strict=True))) for batch in batches)
    schema = _keyed(LINES.empty_table(), dict(zip(keys, by, strict=True))).schema
    with closing(scratch_database()) as database:
        reader = pa.RecordBatchReader.from_batches(
            schema, chain.from_iterable(map(pa.Table.to_batches, tables))
        )
        try:
            found = database.register("lines", reader).execute(sql).fetchall()
        except duckdb.Error as error:
            raise TurnstreamError(f"cannot sum the archive: {str(error).splitlines()[0]}") from None
    if len(found) > MAX_ROWS:
        raise BadQuery(f"the statement has over {MAX_ROWS:,} rows; ask for fewer keys")
    return {
        (months[number], tuple(rest[: len(by)])): _totals(rest[len(by) :], unknowns)
        for number, *rest, unknowns in found
    }


def _keyed(lines: pa.Table, keys: dict[str, str]) -> pa.Table:
    """Arrow looks a label up with a fraction of DuckDB's work, and so no label's name is in the SQL."""
    columns = {
        name: lines[KEY_COLUMNS[key]]
        if key in KEY_COLUMNS
        else pc.map_lookup(lines["labels"], key.removeprefix(LABEL), "last")
        for name, key in keys.items()
    }
    first, second, third = (lines[name] for name in _DECISIVE)
    columns["unknowns"] = pc.add(pc.add(first, second), third)
    columns["job_key"] = pc.if_else(pc.equal(lines["kind"], UNACCOUNTED), None, lines["job_key"])
    return pa.table(columns | {name: lines[name] for name in ("period_start", "sign", *_SUMMED)})


def _totals(amounts: Sequence[int], unknowns: int) -> Totals:
    return Totals(tuple(min(one, MAX_COUNT) for one in amounts), not unknowns and max(amounts) <= MAX_COUNT)
