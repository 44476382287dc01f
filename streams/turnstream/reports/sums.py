"""Sums over turns. Each is exact or null, and stands beside its lower bound."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from turnstream.errors import BadQuery
from turnstream.model.limits import MAX_COUNT
from turnstream.reports.query import Query
from turnstream.reports.selection import SHARE_KEYS, Selection
from turnstream.store.database import Snapshot
from turnstream.store.tables import EMPTY, FIGURES, GAP, UNKNOWN

Row = dict[str, Any]

COUNTS = ("turns", "unknown_turns", "empty_turns")
FIELDS = (*COUNTS, *(names[0] for names in FIGURES.values()), *(names[1] for names in FIGURES.values()))
MAX_ROWS = 100_000

_BATCH_ROWS = 5000


class Sums:
    """One row for each combination of the query's keys, or one row in all if it has none.

    Under `model` or `provider`, a turn counts in each row that it used, and adds only what it used there.
    """

    def __init__(self, snapshot: Snapshot, query: Query, figures: Iterable[str] = FIGURES) -> None:
        self._query = query
        self._figures = list(figures)
        self._is_partial = snapshot.is_partial
        self._split_by = [key for key in SHARE_KEYS if key in query.by or key in query.where]
        self._selection = Selection(snapshot, query, "shares" if self._split_by else "turns")
        self._groups = [self._selection.group(key) for key in query.by]

    def batches(self) -> Iterator[list[Row]]:
        """However many there are, in the order of their keys."""
        found = self._selection.run(self._statement(self._in_key_order()))
        while rows := found.fetchmany(_BATCH_ROWS):
            yield self._named(rows)

    def rows(self) -> list[Row]:
        """The same, but raises `BadQuery` for too many."""
        if not self._starts_with_too_many():
            rows = self._fetch(f"{self._in_key_order()} LIMIT {MAX_ROWS + 1}")
            if len(rows) <= MAX_ROWS:
                return rows
        raise BadQuery(
            f"the answer has over {MAX_ROWS:,} rows; ask for a shorter period or fewer keys, "
            "or use `turnstream report`"
        )

    def dearest(self, limit: int, offset: int) -> list[Row]:
        order = ", ".join(["cost_at_least_nano_usd DESC", "turns DESC", *self._keys()])
        return self._fetch(f"ORDER BY {order} LIMIT {limit} OFFSET {offset}")

    def leaders(self, limit: int) -> list[str | None]:
        """The values of the first key that cost most; or, if nothing has a cost, that have most input."""
        for figure in ("cost", "input"):
            found = self._selection.run(
                f"SELECT {self._groups[0]}, sum({figure}) {self._selection.source()} "
                f"GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {limit}"
            ).fetchall()
            if any(amount for _, amount in found):
                break
        return [value for value, _ in found]

    def latest(self, limit: int, offset: int) -> list[Row]:
        """For a query whose first key is a time."""
        order = ", ".join(["key_0 DESC", "cost_at_least_nano_usd DESC", *self._keys()[1:]])
        return self._fetch(f"ORDER BY {order} LIMIT {limit} OFFSET {offset}")

    def with_the_rest_together(self, key: str, kept: Sequence[str | None]) -> list[Row]:
        """`key` holds the index in `kept` of each row's value, or null for all other values together."""
        index = self._query.by.index(key)
        values = self._selection.parameter(list(kept))
        self._groups[index] = f"(list_position({values}::VARCHAR[], {self._groups[index]}) - 1)::TINYINT"
        return self._fetch(self._in_key_order())

    def _fetch(self, ending: str) -> list[Row]:
        return self._named(self._selection.run(self._statement(ending)).fetchall())

    def _named(self, rows: list[tuple[Any, ...]]) -> list[Row]:
        figures = [FIGURES[figure][bound] for bound in (0, 1) for figure in self._figures]
        names = [*self._query.by, *COUNTS, *figures]
        return [dict(zip(names, row, strict=True)) for row in rows]

    def _keys(self) -> list[str]:
        return [f"key_{number}" for number in range(len(self._groups))]

    def _in_key_order(self) -> str:
        return f"ORDER BY {', '.join(self._keys())}" if self._groups else ""

    def _statement(self, ending: str) -> str:
        keys = list(zip(self._query.by, self._groups, self._keys(), strict=True))
        inner = [
            *(f"{group} AS {name}" for _, group, name in keys),
            f"{self._count('true')} AS turns",
            f"{self._count(f'gaps & {UNKNOWN} > 0')} AS unknown_turns",
            f"{self._count(f'gaps = {EMPTY}')} AS empty_turns",
            "coalesce(bit_or(gaps), 0) AS any_gaps",
            *(f"coalesce(sum({figure}), 0) AS sum_{figure}" for figure in self._figures),
        ]
        outer = [
            *(self._selection.shown(key, name) for key, _, name in keys),
            *COUNTS,
            *(
                f"CASE WHEN any_gaps & {GAP[figure]} = 0 AND sum_{figure} <= {MAX_COUNT} "
                f"AND NOT {self._is_partial} THEN sum_{figure}::BIGINT END"
                for figure in self._figures
            ),
            *(f"least(sum_{one}, {MAX_COUNT})::BIGINT AS {FIGURES[one][1]}" for one in self._figures),
        ]
        grouping = f"GROUP BY {', '.join(self._keys())}" if keys else ""
        summed = f"SELECT {', '.join(inner)} {self._selection.source()} {grouping}"
        return f"SELECT {', '.join(outer)} FROM ({summed}) {ending}"

    def _count(self, condition: str) -> str:
        """How many turns meet it, although a turn may have several shares in one row."""
        if any(len(self._query.where[key]) > 1 for key in self._split_by if key not in self._query.by):
            return f"count(DISTINCT place) FILTER ({condition})"
        if self._split_by:
            condition += f" AND first_of_{'_'.join(self._split_by)}"
        return "count(*)" if condition == "true" else f"coalesce(count_if({condition}), 0)::BIGINT"

    def _starts_with_too_many(self) -> bool:
        """A look at the first rows spares the work of summing millions of groups, only to refuse them."""
        if not self._groups:
            return False
        groups = ", ".join(
            f"{group} AS {name}" for group, name in zip(self._groups, self._keys(), strict=True)
        )
        first = f"SELECT {groups} {self._selection.source()} LIMIT {15 * MAX_ROWS}"
        ((count,),) = self._selection.run(
            f"SELECT count(*) FROM (SELECT DISTINCT * FROM ({first}))"
        ).fetchall()
        return bool(count > MAX_ROWS)


def added(rows: Sequence[Row]) -> Row:
    """The sum of rows that share no turn."""
    total: Row = {}
    for field in FIELDS:
        values = [row[field] for row in rows if field in row]
        if values or not rows:
            total[field] = None if None in values else sum(values)
    return total
