"""The table `statements`. A close is one commit: a row that describes it, and the statement's own rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from operator import add
from typing import Any

import pyarrow as pa

from turnstream.archive.delta import ArchiveTable
from turnstream.archive.tables import Archive
from turnstream.books.sums import FIELDS, NOTHING, Group, Totals

Row = dict[str, Any]

_SCHEMA = pa.schema(
    {
        "kind": pa.string(),  # close, row or erased
        "month": pa.string(),
        "id": pa.string(),
        "period": pa.string(),
        "keys": pa.map_(pa.string(), pa.string()),
        **dict.fromkeys(FIELDS, pa.int64()),
        "is_exact": pa.bool_(),
        "by": pa.list_(pa.string()),
        "zone": pa.string(),
        "closed_at": pa.timestamp("us", "UTC"),
        "lines_version": pa.int64(),
    }
)


@dataclass(frozen=True)
class Close:
    month: str
    by: list[str]
    zone: str
    closed_at: datetime
    lines_version: int


class ClosedStatements:
    """As they were when it was opened. Methods raise `TurnstreamError`, and those that write `Overtaken`."""

    def __init__(self, archive: Archive) -> None:
        self.table = ArchiveTable(f"{archive.url}/statements", _SCHEMA, ["kind", "month"])
        self.table.refresh()
        found = self.table.read(list(Close.__annotations__), "kind = 'close'").sort_by("month").to_pylist()
        self.closes = {one["month"]: Close(**one) for one in found}

    @property
    def last(self) -> Close | None:
        return next(reversed(self.closes.values()), None)

    def rows(self, month: str) -> list[Row]:
        """Of a month in `closes`."""
        return [
            {"id": one["id"], "period": one["period"], **one["keys"], **{name: one[name] for name in FIELDS}}
            | {"is_exact": one["is_exact"]}
            for one in self._read(f"kind = 'row' AND month = '{month}'")
        ]

    def stated(self, periods: Sequence[str]) -> dict[Group, Totals]:
        """What all statements together say of these closed months, less what has been erased since."""
        totals: dict[Group, Totals] = defaultdict(lambda: NOTHING)
        names = ", ".join(f"'{period}'" for period in periods)
        for one in sorted(
            self._read(f"period IN ({names})") if periods else (), key=lambda one: one["month"]
        ):
            group = one["period"], tuple(one["keys"].values())
            amounts = tuple(map(add, totals[group].amounts, map(one.get, FIELDS)))
            totals[group] = Totals(
                amounts, totals[group].is_exact if one["is_exact"] is None else one["is_exact"]
            )
        return dict(totals)

    def add(self, close: Close, rows: Iterable[Row]) -> None:
        self._append([asdict(close) | {"kind": "close"}, *self._stored(close, "row", rows)])

    def write_off(self, close: Close, rows: Iterable[Row]) -> None:
        """Negative rows that no statement shows, so that erased turns are not credited in the next one."""
        self._append(self._stored(close, "erased", rows))

    def _stored(self, close: Close, kind: str, rows: Iterable[Row]) -> list[Row]:
        return [
            {name: row.get(name) for name in ("id", "period", *FIELDS, "is_exact")}
            | {"kind": kind, "month": close.month, "keys": [(key, row[key]) for key in close.by]}
            for row in rows
        ]

    def _append(self, rows: list[Row]) -> None:
        self.table.append(pa.Table.from_pylist(rows, _SCHEMA))

    def _read(self, where: str) -> list[Row]:
        columns = ["month", "id", "period", "keys", *FIELDS, "is_exact"]
        return self.table.read(columns, where).to_pylist(maps_as_pydicts="lossy")  # type: ignore[no-any-return]
