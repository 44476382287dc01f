"""Adding records to the archive, each once, and keeping `lines` level with them."""

import tempfile
import uuid
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from turnstream.archive import lines
from turnstream.archive.delta import Overtaken
from turnstream.archive.job_index import JobIndex, among, job_keys, of_jobs
from turnstream.archive.tables import KINDS, Archive, RecordKind, TopicProgress


def scratch_database() -> duckdb.DuckDBPyConnection:
    """In memory up to a limit, and beyond it in a temporary folder."""
    config = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "memory_limit": "350MB",
        "threads": 2,
        "allocator_background_threads": True,
        "temp_directory": str(Path(tempfile.gettempdir(), f"turnstream-{uuid.uuid4().hex}")),
    }
    database = duckdb.connect(config=config)  # type: ignore[arg-type]
    database.execute("SET GLOBAL TimeZone = 'UTC'")
    return database


class ArchiveWriter:
    """Any number may write at once, and be killed at any point. Methods raise `Overtaken` in all but one."""

    def __init__(self, archive: Archive, database: duckdb.DuckDBPyConnection) -> None:
        self.archive, self._database = archive, database
        self._indexes = {kind: JobIndex(database, archive, kind) for kind in KINDS}

    def add(self, kind: RecordKind, records: pa.Table, before: TopicProgress, after: TopicProgress) -> int:
        """The records that lie between the two. Returns how many of them were the first with their id."""
        self.finish()
        if self.archive.progress(kind) != before:
            raise Overtaken
        records = records.append_column("job_key", job_keys(records["runtime_job_id"]))
        records = self.archive.append(kind, self._without_repeats(kind, records), after)
        self._indexes[kind].add(records)
        if records:
            self._add_lines(kind, records)
        return len(records)

    def finish(self) -> None:
        """Gives their lines to the batches that a writer left without."""
        for kind in KINDS:
            while (done := self.archive.last_batch_in_lines(kind)) != self.archive.last_batch(kind):
                if done > self.archive.last_batch(kind):
                    raise Overtaken
                self._add_lines(kind, self.archive.records[kind].read(where=f"batch = {done + 1}"))

    def _without_repeats(self, kind: RecordKind, records: pa.Table) -> pa.Table:
        if pc.count_distinct(records["id"]).as_py() < len(records):
            records = records.take(pc.index_in(pc.unique(records["id"]), records["id"]))
        if earlier := self._indexes[kind].find(records, ["id", "runtime_job_id"]):
            records = records.filter(pc.invert(pc.is_in(records["id"], earlier["id"])))
        return records

    def _add_lines(self, kind: RecordKind, records: pa.Table) -> None:
        """Of the next batch of that kind. A revision that comes before its turn is applied with the turn."""
        archive, table = self.archive, self.archive.lines
        summaries, written = records, table.empty()
        if kind == "revisions":
            summaries = self._indexes["summaries"].find(records)
            summaries = summaries.filter(pc.field("batch") <= archive.last_batch_in_lines("summaries"))
            if summaries:
                batches = among("summary_batch", pc.unique(summaries["batch"]).to_pylist())
                written = of_jobs(table, batches, summaries["runtime_job_id"])
        revisions = self._indexes["revisions"].find(summaries)
        rows = lines.to_add(self._database, summaries, revisions, written, table.version + 1)
        table.append(rows, {kind: archive.last_batch_in_lines(kind) + 1})
