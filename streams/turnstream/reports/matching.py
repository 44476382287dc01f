"""Which summaries at hand fit a query, by the same filters as the store's."""

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from turnstream.reports.query import LABEL, Query
from turnstream.reports.selection import Selection
from turnstream.store.contents import Contents, Freshness
from turnstream.store.database import Snapshot
from turnstream.store.tables import placed, view_lines


class SummaryFilter:
    def __init__(self, query: Query) -> None:
        self._cursor = duckdb.connect(config={"threads": 1, "enable_external_access": False})
        self._label_names = [key.removeprefix(LABEL) for key in query.where if key.startswith(LABEL)]
        contents, unread = Contents("", {}, self._label_names), Freshness(None, True, 0, 0, None)
        self._selection = Selection(Snapshot(self._cursor, contents, unread, None), query)

    def mask(self, summaries: pa.Table) -> pa.BooleanArray:
        """For each, whether one of its lines is among those that the query selects."""
        return pc.is_in(pa.arange(0, len(summaries)), self._fitting(summaries, None)["place"])

    def fitting_lines(self, summaries: pa.Table, revisions: pa.Table | None) -> list[tuple[int, int]]:
        """The index of each one's summary, and its own among the `current_lines` of that turn."""
        found = self._fitting(summaries, revisions)
        return list(zip(found["place"].to_pylist(), found["position"].to_pylist(), strict=True))

    def _fitting(self, summaries: pa.Table, revisions: pa.Table | None) -> pa.Table:
        view_lines(self._cursor, placed(summaries, range(len(summaries))), revisions, self._label_names)
        return self._selection.table(f"SELECT place, position {self._selection.source()}")
