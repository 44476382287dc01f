from contextlib import closing

from turnstream.kafka.avro_tables import table_of
from turnstream.reports import reporting
from turnstream.reports.query import Query
from turnstream.reports.sums import ReportSums
from turnstream.store.contents import SCHEMAS
from turnstream.store.database import UsageStore
from turnstream.store.tables import placed


def report_of(folder, summaries, revisions, by, zone):
    """The rows that `turnstream report` gives for topics that hold these."""
    with closing(UsageStore(folder)) as store:
        reporting.fill(store, [summaries])
        coverage = store.contents.sources["revisions"]
        table = placed(table_of(revisions, SCHEMAS["revisions"]), range(len(revisions)))
        store.advance("revisions", coverage, coverage, table)
        with store.snapshot() as snapshot:
            return ReportSums(snapshot, Query.parse(by=by, zone=zone)).rows()
