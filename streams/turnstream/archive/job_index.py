"""Which batches hold a job's records, so that a repeat or a revision's turn is found quickly."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from duckdb import DuckDBPyConnection

from turnstream.archive.delta import ArchiveTable
from turnstream.archive.tables import Archive, RecordKind


def job_keys(job_ids: pa.ChunkedArray) -> pa.Array:
    """Stored data: it must stay the same in every version."""
    return pa.array(map(xxhash.xxh3_64_intdigest, job_ids.cast(pa.binary()).to_pylist()), pa.uint64()).view(
        pa.int64()
    )


def of_jobs(
    table: ArchiveTable, where: str, job_ids: pa.ChunkedArray, columns: Sequence[str] | None = None
) -> pa.Table:
    wanted = pc.unique(job_ids)
    found = (one.filter(pc.is_in(one["runtime_job_id"], wanted)) for one in table.batches(columns, where))
    return pa.concat_tables([table.empty(columns), *found])


def among(column: str, numbers: Sequence[int]) -> str:
    """As SQL. Files are skipped by the range, which a long list would not do."""
    return (
        f"{column} BETWEEN {min(numbers)} AND {max(numbers)} AND {column} IN ({', '.join(map(str, numbers))})"
    )


class JobIndex:
    """Lives in DuckDB, which moves it to disk when it outgrows memory. It is read anew at each start."""

    def __init__(self, database: DuckDBPyConnection, archive: Archive, kind: RecordKind) -> None:
        self._database, self._archive, self._kind = database, archive, kind
        self._last_batch = 0
        database.execute(f"CREATE TABLE {kind}_index (job_key BIGINT, batch INTEGER)")

    def add(self, records: pa.Table) -> None:
        """The batch that was just appended, which spares reading it back."""
        if records and records["batch"][0].as_py() == self._last_batch + 1:
            self._insert(records)
            self._last_batch += 1

    def find(self, jobs: pa.Table, columns: Sequence[str] | None = None) -> pa.Table:
        """Every archived record of the jobs in that table."""
        table = self._archive.records[self._kind]
        if (last := self._archive.last_batch(self._kind)) > self._last_batch:
            for missed in table.batches(["job_key", "batch"], f"batch > {self._last_batch}"):
                self._insert(missed)
            self._last_batch = last
        self._database.register("wanted", jobs.select(["job_key"]))
        found = self._database.execute(
            f"SELECT DISTINCT batch FROM {self._kind}_index WHERE job_key IN (FROM wanted)"
        ).fetchall()
        if not found:
            return table.empty(columns)
        return of_jobs(table, among("batch", [batch for (batch,) in found]), jobs["runtime_job_id"], columns)

    def _insert(self, records: pa.Table) -> None:
        self._database.from_arrow(records.select(["job_key", "batch"])).insert_into(f"{self._kind}_index")
