"""Taking every turn with one label's value out of the archive, without changing what anyone else owes."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from turnstream.archive.delta import ArchiveTable, Overtaken
from turnstream.archive.tables import Archive
from turnstream.books import sums
from turnstream.books.closed import ClosedStatements
from turnstream.books.statements import row_id
from turnstream.errors import TurnstreamError
from turnstream.reports.periods import parse_zone
from turnstream.reports.query import LABEL


def erase(archive: Archive, label: str, value: str) -> int:
    """Returns the number of turns. If it is interrupted, running it again finishes the job."""
    archive.refresh()
    if not archive.lines.exists:
        raise TurnstreamError(f"there is no archive in {archive.url}")
    summaries = archive.records["summaries"]
    keys = [_matching(table, "labels", label, value, "job_key") for table in (summaries, archive.lines)]
    jobs = pa.table({"job_key": pc.unique(pa.concat_tables(keys)["job_key"])})
    while True:
        with suppress(Overtaken):
            _settle(archive, jobs, LABEL + label)
            break
    # Lines last: they say who is left to erase, and a revision would bring back those of a summary.
    for table in (archive.records["revisions"], summaries, archive.lines):
        table.erase(jobs)
    statements = ClosedStatements(archive).table
    statements.erase(_matching(statements, "keys", LABEL + label, value, "id"))
    return len(jobs)


def _settle(archive: Archive, jobs: pa.Table, key: str) -> None:
    """Where statements mix these turns with others, their rows stay, and the turns' share is written off."""
    closed = ClosedStatements(archive)
    last = closed.last
    if not (last and jobs) or key in last.by:
        return
    id = row_id(sorted(jobs["job_key"].to_pylist()))
    if id in closed.table.read(["id"], "kind = 'erased'")["id"].to_pylist():
        return
    archive.lines.refresh()
    theirs = (
        batch.filter(pc.is_in(batch["job_key"], jobs["job_key"]))
        for batch in archive.lines.batches(where=f"version <= {last.lines_version}")
    )
    stated = sums.of_rows(theirs, list(closed.closes), last.by, parse_zone(last.zone))
    rows = [
        {"id": id, "period": period, **dict(zip(last.by, values, strict=True))}
        | {name: -amount for name, amount in zip(sums.FIELDS, totals.amounts, strict=True)}
        for (period, values), totals in stated.items()
    ]
    closed.write_off(last, rows)


def _matching(table: ArchiveTable, names: str, name: str, value: str, column: str) -> pa.Table:
    found = (
        batch.filter(pc.equal(pc.map_lookup(batch[names], name, "last"), value)).select([column])
        for batch in table.batches([names, column])
    )
    return pa.concat_tables([table.empty([column]), *found])
