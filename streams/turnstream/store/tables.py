"""The store's tables, and how records become their rows. They are in the database `stored`, which only the
views of `store.scope` read.

`turns` has each summary as it was written, and `revisions` each revision. `lines` has the lines that each
turn has now, with all that a question needs to know of their turn, so that no sum needs a join. `open_turns`
and `open_lines` are the same for running turns, which change too often to lie among the others.
`steps` has the feed's calls and transforms.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import zip_longest

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from turnstream.kafka.avro_tables import arrow_schema
from turnstream.model.times import LATEST
from turnstream.store import flattening
from turnstream.store.contents import SCHEMAS, Kind
from turnstream.store.steps_back import with_steps_back

# The first label names to be seen get a column each, which is several times faster to read than the map.
LABEL_COLUMNS = 8
LABELS = [f"label_{n}" for n in range(LABEL_COLUMNS)]
# A record's `place` is its partition above its offset. A turn's place is that of its summary.
OFFSET_BITS = 48
# A batch that fills one of DuckDB's row groups is compressed once. A smaller one goes through its log first,
# and is compressed again and again, so these are a quarter of their usual size.
ROW_GROUP = 32_768

# Random ids are slow to compress and shrink little, and questions find them by their hashes.
_UNCOMPRESSED = ("id", "runtime_job_id", "turn_id", "trace_id")
_REVISED_AT_ONCE = 20_000


_LINES = """
    SELECT hash(runtime_job_id) AS key,
        CASE WHEN parent_job_id IS NOT NULL THEN hash(parent_job_id) END AS parent_key,
        hash(session_id) AS session_key, line_count = 1 AS is_only,
        * EXCLUDE (runtime_job_id, parent_job_id, service_tier, price_context, line_count)
    FROM batch
"""
_KEYED = "SELECT hash(runtime_job_id) AS key, * FROM batch"
_KEYS = "SELECT hash(runtime_job_id) FROM batch"
_STEPS = """
    SELECT place, hash(runtime_job_id) AS key, runtime_job_id, occurred_at, observation, transform
    FROM batch WHERE observation IS NOT NULL OR transform IS NOT NULL
"""
DEFINITION = flattening.LINES + _LINES + _KEYED + _STEPS


class Tables:
    """Changes them inside the cursor's transaction. Each batch has a column of places."""

    def __init__(self, cursor: DuckDBPyConnection, label_names: Sequence[str] = ()) -> None:
        self._cursor = cursor
        self._label_names = label_names

    def create(self) -> None:
        summaries, revisions, feed = _no_records("summaries"), _no_records("revisions"), _no_records("feed")
        with self._batch(summaries):
            columns = ", ".join(
                f'"{name}" {type} {"USING COMPRESSION uncompressed" if name in _UNCOMPRESSED else ""}'
                for name, type, *_ in self._cursor.execute(_KEYED).description
            )
            self._cursor.execute("CREATE TABLE stored.repeats AS FROM batch")
        self._cursor.execute(f"CREATE TABLE stored.turns ({columns})")
        self._cursor.execute(f"CREATE TABLE stored.open_turns ({columns})")
        self._cursor.execute("CREATE TABLE stored.closing (key UBIGINT, seen_at BIGINT)")
        self._run(revisions, f"CREATE TABLE stored.revisions AS {_KEYED}")
        self._run(feed, f"CREATE TABLE stored.steps AS {_STEPS}")
        for table in ("lines", "open_lines"):
            self._run(with_steps_back(self._flat(summaries)), f"CREATE TABLE stored.{table} AS {_LINES}")

    def add_summaries(self, batch: pa.Table, *, keeps_repeats: bool = True) -> None:
        """The first summary of each id counts. A later one waits in `repeats` until the first has expired."""
        if repeated := self._repeated_places(batch):
            is_repeat = pc.is_in(batch["place"], pa.array(repeated, pa.int64()))
            if keeps_repeats:
                self._run(batch.filter(is_repeat), "INSERT INTO stored.repeats FROM batch")
            batch = batch.filter(pc.invert(is_repeat))
        batch = flattening.lined(batch)
        self._run(batch, f"INSERT INTO stored.turns {_KEYED}")
        with self._batch(batch.select(["runtime_job_id"])):
            self._remove_open(_KEYS)
            revisions = self._rows_of_batch("revisions")
        self._add_lines("lines", self._flat(batch, revisions))

    def add_revisions(self, batch: pa.Table) -> None:
        """Each waits for its summary. A turn that is there gets its lines anew."""
        self._run(batch, f"INSERT INTO stored.revisions {_KEYED}")
        jobs = pc.unique(batch["runtime_job_id"])
        for first in range(0, len(jobs), _REVISED_AT_ONCE):
            with self._batch(pa.table({"runtime_job_id": jobs[first : first + _REVISED_AT_ONCE]})):
                summaries, revisions = self._rows_of_batch("turns"), self._rows_of_batch("revisions")
                if not summaries:
                    continue
                self._cursor.execute(f"DELETE FROM stored.lines WHERE key IN ({_KEYS})")
            self._add_lines("lines", self._flat(summaries, revisions))

    def add_open_turns(self, batch: pa.Table) -> None:
        """The latest record of each turn replaces the one before, unless the turn's summary is here."""
        with self._batch(batch.select(["runtime_job_id", "place"])):
            self._remove_open(_KEYS)
            latest = self._cursor.sql(f"""
                SELECT max(place) AS place FROM batch GROUP BY runtime_job_id
                HAVING hash(runtime_job_id) NOT IN (SELECT key FROM stored.turns WHERE key IN ({_KEYS}))
            """).to_arrow_table()
        batch = flattening.lined(batch.filter(pc.is_in(batch["place"], latest["place"])))
        # Below zero, so that none is the place of a summary.
        batch = _with(batch, "place", pc.subtract(-1, batch["place"]))
        batch = _with(batch, "lines_are_complete", pa.repeat(False, len(batch)))
        self._run(batch, f"INSERT INTO stored.open_turns {_KEYED}")
        lines = self._flat(batch, is_open=True)
        lines = _with(lines, "status", pa.repeat("open", len(lines)))
        self._add_lines("open_lines", _with(lines, "doubt_until", pa.repeat(LATEST, len(lines))))

    def note_closing(self, jobs: Sequence[str], seen_at: int) -> None:
        """These open turns were deleted from their topic. They stay until their summaries must be here."""
        self._run(
            pa.table({"runtime_job_id": pa.array(jobs, pa.string())}),
            f"INSERT INTO stored.closing SELECT key, {seen_at} FROM stored.open_turns WHERE key IN ({_KEYS})",
        )

    def remove_closed(self, before: int) -> None:
        self._remove_open(f"SELECT key FROM stored.closing WHERE seen_at < {before}")

    def remove_silent(self, until: int) -> None:
        """The open turns that have had no event since then."""
        self._remove_open(f"SELECT key FROM stored.open_lines WHERE ended <= {until}")

    def add_feed(self, batch: pa.Table) -> None:
        self._run(batch, f"INSERT INTO stored.steps {_STEPS}")

    def expire_summaries(self, condition: str) -> int | None:
        """Returns the last moment that one of them had a share in."""
        last = "max(greatest(latest, ended, doubt_until))"
        ((lost_until,),) = self._cursor.execute(
            f"SELECT {last} FROM stored.lines WHERE {condition}"
        ).fetchall()
        self.delete({"revisions": f"key IN (SELECT key FROM stored.turns WHERE {condition})"})
        self.delete(dict.fromkeys(("turns", "lines", "repeats"), condition))
        if waiting := self._cursor.sql("FROM stored.repeats").to_arrow_table():
            self.delete({"repeats": "true"})
            self.add_summaries(_as_read(waiting, "summaries"))
        return lost_until  # type: ignore[no-any-return]

    def expire_revisions(self, condition: str) -> None:
        """A revision stays as long as its summary does."""
        self.delete({"revisions": f"({condition}) AND key NOT IN (SELECT key FROM stored.turns)"})

    def delete(self, conditions: Mapping[str, str]) -> None:
        for table, condition in conditions.items():
            self._cursor.execute(f"DELETE FROM stored.{table} WHERE {condition}")

    def _flat(
        self, summaries: pa.Table, revisions: pa.Table | None = None, *, is_open: bool = False
    ) -> pa.Table:
        lines = flattening.flat_lines(self._cursor, summaries, revisions, is_open=is_open)
        return _with_label_columns(lines, self._label_names)

    def _add_lines(self, table: str, lines: pa.Table) -> None:
        self._run(with_steps_back(lines), f"INSERT INTO stored.{table} {_LINES}")

    def _remove_open(self, keys: str) -> None:
        if self._cursor.execute(
            f"SELECT key FROM stored.open_turns WHERE key IN ({keys}) LIMIT 1"
        ).fetchall():
            self.delete(dict.fromkeys(("open_turns", "open_lines", "closing"), f"key IN ({keys})"))

    def _rows_of_batch(self, table: str) -> pa.Table:
        """In the order in which they came. Finding their row ids first spares reading the others' columns."""
        rows = f"SELECT rowid FROM stored.{table} WHERE key IN ({_KEYS})"
        self._cursor.register("found", self._cursor.sql(rows).to_arrow_table())
        chosen = f"SELECT rowid AS row, * FROM stored.{table} WHERE rowid IN (FROM found)"
        found = self._cursor.sql(chosen).to_arrow_table()
        self._cursor.unregister("found")
        return _as_read(found.sort_by("row"), "revisions" if table == "revisions" else "summaries")

    def _repeated_places(self, batch: pa.Table) -> list[int]:
        # No index, which would have to fit in memory. Reading every 8-byte key is quick.
        stored = f"FROM stored.turns WHERE key IN ({_KEYS})"
        with self._batch(batch.select(["runtime_job_id", "place"])):
            if (
                pc.count_distinct(batch["runtime_job_id"]).as_py() == len(batch)
                and not self._cursor.execute(f"SELECT key {stored} LIMIT 1").fetchall()
            ):
                return []
            found = self._cursor.execute(f"""
                SELECT place FROM batch
                QUALIFY row_number() OVER (PARTITION BY runtime_job_id ORDER BY place) > 1
                    OR runtime_job_id IN (SELECT runtime_job_id {stored})
            """)
            return [place for (place,) in found.fetchall()]

    def _run(self, batch: pa.Table, sql: str) -> None:
        with self._batch(batch):
            self._cursor.execute(sql)

    @contextmanager
    def _batch(self, batch: pa.Table) -> Iterator[None]:
        # Each of DuckDB's threads takes one piece at a time.
        self._cursor.register("batch", pa.Table.from_batches(batch.to_batches(ROW_GROUP), batch.schema))
        yield
        self._cursor.unregister("batch")


def view_lines(
    cursor: DuckDBPyConnection, summaries: pa.Table, revisions: pa.Table | None, label_names: Sequence[str]
) -> None:
    """Makes `lines` a view of these summaries, in a database that stores nothing."""
    lines = flattening.flat_lines(cursor, summaries, revisions)
    cursor.register("batch", _with_label_columns(lines, label_names))
    cursor.execute(f"CREATE OR REPLACE TEMP VIEW lines AS {_LINES}")


def place(partition: int, offset: int) -> int:
    return partition << OFFSET_BITS | offset


def placed(records: pa.Table, places: Sequence[int]) -> pa.Table:
    return records.append_column("place", pa.array(places, pa.int64()))


@cache
def _no_records(kind: Kind) -> pa.Table:
    return placed(arrow_schema(SCHEMAS[kind]).empty_table(), [])


def _with_label_columns(lines: pa.Table, names: Sequence[str]) -> pa.Table:
    """Arrow looks a key up in a map with a fraction of DuckDB's work."""
    labels = lines["labels"]
    for column, name in zip_longest(LABELS, names[:LABEL_COLUMNS]):
        values = pa.nulls(len(lines), pa.string()) if name is None else pc.map_lookup(labels, name, "last")
        lines = lines.append_column(column, values)
    more = labels if len(names) > LABEL_COLUMNS else pa.nulls(len(lines), labels.type)
    return lines.drop_columns("labels").append_column("more_labels", more)


def label_column(names: Sequence[str], name: str, name_in_sql: str) -> str:
    """The value of a label in `lines`, given the names that the store has seen."""
    if name in names[:LABEL_COLUMNS]:
        return LABELS[names.index(name)]
    return f"more_labels[{name_in_sql}]" if len(names) > LABEL_COLUMNS else "NULL::VARCHAR"


def _as_read(rows: pa.Table, kind: Kind) -> pa.Table:
    """With the types that they had when they came from their topic, which DuckDB does not keep."""
    schema = _no_records(kind).schema
    return rows.select(schema.names).cast(schema)


def _with(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)
