"""One Delta Lake table, read and written at one version at a time."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa

from turnstream.errors import TurnstreamError

try:
    import deltalake
    from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
except ImportError:
    raise TurnstreamError(
        "TURNSTREAM_ARCHIVE_URL needs the archive extra: install turnstream[archive]"
    ) from None

_PROPERTIES = {
    "delta.checkpointInterval": "25",
    "delta.deletedFileRetentionDuration": "interval 1 days",
    "delta.logRetentionDuration": "interval 2 days",
}
# Every caller tries again by itself, and says meanwhile what is wrong.
_S3_OPTIONS = {"max_retries": "3", "retry_timeout": "20s"}
_WRITING = deltalake.WriterProperties(compression="SNAPPY", max_row_group_size=1 << 17)
# Each partition of a scan holds batches in memory.
_READING = {"datafusion.execution.target_partitions": "2"}
# Two steps, so that a few new rows never make a large file be written again.
_COMPACTED_BYTES = (2 << 20, 32 << 20)
_FILES_TO_COMPACT = 32
_VACUUM_SECONDS = 3600
_ATTEMPTS = 10


class Overtaken(Exception):
    """Another process wrote to the table first. Nothing was written."""


class ArchiveTable:
    """A table that does not exist yet reads as empty. Methods block, and raise `TurnstreamError`.

    A *mark* is a named number that is committed with the rows, as one of Delta's app transactions.
    """

    def __init__(self, url: str, schema: pa.Schema, searched_by: Sequence[str]) -> None:
        """The log keeps the bounds of the columns `searched_by`, so they must name nobody."""
        self.url, self.schema = url, schema
        self._searched_by = searched_by
        self._options = _S3_OPTIONS if url.startswith("s3://") else None
        self._table: deltalake.DeltaTable | None = None
        self._marks: dict[str, int | None] = {}
        self._vacuumed_at = -math.inf

    @property
    def exists(self) -> bool:
        return self._table is not None

    @property
    def version(self) -> int:
        return self._table.version() if self._table else -1

    def refresh(self) -> None:
        """Moves to the latest version."""
        before = self.version
        with self._explained("read"):
            if self._table:
                self._table.update_incremental()
            else:
                with suppress(TableNotFoundError):
                    self._table = deltalake.DeltaTable(self.url, storage_options=self._options)
        if self.version != before:
            self._marks.clear()

    def create(self) -> None:
        """Unless it is there. Raises `Overtaken`."""
        self.refresh()
        if not self._table:
            properties = _PROPERTIES | {"delta.dataSkippingStatsColumns": ",".join(self._searched_by)}
            with self._explained("create"):
                deltalake.write_deltalake(
                    self.url,
                    self.schema.empty_table(),
                    mode="ignore",
                    configuration=properties,
                    commit_properties=deltalake.CommitProperties(max_commit_retries=0),
                    storage_options=self._options,
                )
            self.refresh()

    def mark(self, name: str) -> int | None:
        if self._table and name not in self._marks:  # each look-up reads the log
            with self._explained("read"):
                self._marks[name] = self._table.transaction_version(name)
        return self._marks.get(name)

    def append(self, rows: pa.Table | pa.RecordBatchReader, marks: Mapping[str, int] = {}) -> None:
        """As the very next version, so that all that was read of this one still holds. Raises `Overtaken`."""
        transactions = [deltalake.Transaction(*mark) for mark in marks.items()]
        known, self._marks, wanted = self._marks, {}, self.version + 1
        with self._explained("write to"):
            # A handle does not notice that its table is gone, and would start a log in the middle.
            there = deltalake.DeltaTable(self.url, storage_options=self._options)
            if there.metadata().id != self._required().metadata().id or there.version() < self.version:
                raise TurnstreamError(f"the archive's table {self.url} has been replaced")
            if there.version() > self.version:  # spares writing files that would be left over
                raise Overtaken
            deltalake.write_deltalake(
                self._required(),
                rows,
                mode="append",
                schema_mode="merge",  # another version may have added a column
                writer_properties=_WRITING,
                commit_properties=deltalake.CommitProperties(
                    max_commit_retries=0, app_transactions=transactions
                ),
            )
        if self.version == wanted:
            self._marks = known | dict(marks)

    def batches(self, columns: Sequence[str] | None = None, where: str | None = None) -> Iterator[pa.Table]:
        """In no order. `where` is SQL, so it must hold nothing that a user wrote."""
        if self._table:
            wanted = pa.struct(self.empty(columns).schema)
            with self._explained("read"):
                found = self._table.scan(list(columns) if columns else None, where, _READING)
                for batch in pa.RecordBatchReader.from_stream(found):
                    yield pa.Table.from_struct_array(batch.to_struct_array().cast(wanted))

    def read(self, columns: Sequence[str] | None = None, where: str | None = None) -> pa.Table:
        return pa.concat_tables([self.empty(columns), *self.batches(columns, where)])

    def empty(self, columns: Sequence[str] | None = None) -> pa.Table:
        return self.schema.empty_table().select(columns or self.schema.names)

    def tidy(self) -> None:
        """Joins small files, and deletes those that nothing has used for a day. Raises `Overtaken`."""
        table, before = self._required(), self.version
        try:
            with self._explained("compact"):
                for target in _COMPACTED_BYTES:
                    sizes = table.get_add_actions()["size_bytes"].to_pylist()
                    if sum(size < target // 2 for size in sizes) >= _FILES_TO_COMPACT:
                        table.optimize.compact(
                            target_size=target, max_concurrent_tasks=1, writer_properties=_WRITING
                        )
                if time.monotonic() - self._vacuumed_at > _VACUUM_SECONDS:
                    self._vacuumed_at = time.monotonic()
                    table.vacuum(dry_run=False, full=True)
        finally:
            if self.version != before:
                self._marks.clear()

    def erase(self, rows: pa.Table) -> None:
        """Deletes the rows that equal one of these in its one column, and the old files that held them."""
        (column,) = rows.column_names
        for attempts_left in reversed(range(_ATTEMPTS)):
            self.refresh()
            if not self._table:
                return
            try:
                with self._explained("erase from"):
                    if rows:  # the log would keep the predicate of a plain delete
                        merge = self._table.merge(rows, f"old.{column} = gone.{column}", "gone", "old")
                        merge.when_matched_delete().execute()
                    self._table.vacuum(0, dry_run=False, enforce_retention_duration=False)
                    # Files that were never committed. A younger one may be about to be.
                    self._table.vacuum(1, dry_run=False, enforce_retention_duration=False, full=True)
                return
            except Overtaken:
                if not attempts_left:
                    raise TurnstreamError(f"{self.url} keeps changing; stop `turnstream archive`") from None
            finally:
                self._marks.clear()

    def _required(self) -> deltalake.DeltaTable:
        if not self._table:
            raise TurnstreamError(f"there is no table {self.url}; start `turnstream archive`")
        return self._table

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except CommitFailedError:
            raise Overtaken from None
        except (DeltaError, OSError, pa.ArrowException) as error:
            cause = " ".join(str(error).split())[:400]
            raise TurnstreamError(f"cannot {action} the archive's table {self.url}: {cause}") from None
