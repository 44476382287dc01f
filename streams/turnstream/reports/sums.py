"""Sums over lines. Each is exact or null, and stands beside its lower bound."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from turnstream.errors import BadQuery
from turnstream.model.limits import MAX_COUNT
from turnstream.reports.query import Query
from turnstream.reports.selection import Selection
from turnstream.store.database import Snapshot
from turnstream.store.flattening import ALL_GAPS, FIGURES, GAP

Row = dict[str, Any]

TURN_COUNTS = ("turns", "unknown_turns", "empty_turns", "open_turns")
COUNTS = (*TURN_COUNTS, "calls")
# Those of 0.2 come first, so that a CSV's columns stay where they were.
FIELDS = (*COUNTS[:3], *(names[bound] for bound in (0, 1) for names in FIGURES.values()), *COUNTS[3:])
MAX_ROWS = 100_000

_BATCH_ROWS = 5000


class ReportSums:
    """One row for each combination of the query's keys, or one row in all if it has none.

    A turn counts in each row that has one of its lines, and adds only those lines there.
    `only` is as for `Selection`. `extras` names more fields, each with its aggregate over `lines`.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        query: Query,
        figures: Iterable[str] = FIGURES,
        *,
        only: str = "true",
        extras: Mapping[str, str] | None = None,
    ) -> None:
        self.selection = Selection(snapshot, query, only)
        self._snapshot, self._query, self._only = snapshot, query, only
        self._figures, self._extras = list(figures), extras or {}
        self._groups = {f"key_{number}": self.selection.group(key) for number, key in enumerate(query.by)}
        wanted = {*COUNTS, *(name for figure in self._figures for name in FIGURES[figure])}
        self._fields = [*(name for name in FIELDS if name in wanted), *self._extras]

    def batches(self, limit: int | None = None) -> Iterator[list[Row]]:
        """However many there are, in the order of their keys."""
        found = self._run(self._in_key_order() + ("" if limit is None else f" LIMIT {limit}"))
        while rows := found.fetchmany(_BATCH_ROWS):
            yield self._named(rows)

    def limited_batches(self) -> Iterator[list[Row]]:
        """The same, but raises `BadQuery` for too many, as a rule before the first."""
        count = MAX_ROWS + 1 if self._starts_with_too_many() else 0
        for rows in () if count else self.batches(MAX_ROWS + 1):
            if (count := count + len(rows)) <= MAX_ROWS:
                yield rows
        if count > MAX_ROWS:
            raise BadQuery(
                f"the answer has over {MAX_ROWS:,} rows; ask for a shorter period or fewer keys, "
                "or use `turnstream report`"
            )

    def rows(self) -> list[Row]:
        return [row for rows in self.limited_batches() for row in rows]

    def total(self) -> Row:
        """Of all rows, with each turn counted once."""
        whole = replace(self._query, by=())
        return ReportSums(self._snapshot, whole, self._figures, only=self._only, extras=self._extras).rows()[
            0
        ]

    def most_expensive(self, limit: int, offset: int = 0) -> list[Row]:
        order = ", ".join(["cost_at_least_nano_usd DESC", "turns DESC", *self._groups])
        return self._fetch(f"ORDER BY {order} LIMIT {limit} OFFSET {offset}")

    def leaders(self, limit: int) -> list[str | None]:
        """The values of the first key that cost most; or, if nothing has a cost, that have most input."""
        for figure in ("cost", "input"):
            found = self.selection.run(
                f"SELECT {self._groups['key_0']}, sum({figure}) {self.selection.source()} "
                f"GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {limit}"
            ).fetchall()
            if any(amount for _, amount in found):
                break
        return [value for value, _ in found]

    def latest(self, limit: int, offset: int = 0) -> list[Row]:
        """For a query whose first key is a time."""
        order = ", ".join(["key_0 DESC", "cost_at_least_nano_usd DESC", *list(self._groups)[1:]])
        return self._fetch(f"ORDER BY {order} LIMIT {limit} OFFSET {offset}")

    def with_the_rest_together(self, key: str, kept: Sequence[str | None]) -> list[Row]:
        """`key` holds the index in `kept` of each row's value, or null for all other values together."""
        name, values = f"key_{self._query.by.index(key)}", self.selection.parameter(list(kept))
        self._groups[name] = f"(list_position({values}::VARCHAR[], {self._groups[name]}) - 1)::TINYINT"
        return self._fetch(self._in_key_order())

    def statement(self) -> str:
        """For `selection.run`. It has the fields, the groups as `key_0` and so on, and `is_in_doubt`.

        That is true if the row is inexact for a reason that no count of its turns shows.
        """
        is_whole = self.selection.is_whole(dict(zip(self._query.by, self._groups, strict=True)))
        columns = [*self._groups, *COUNTS, *self._extras, f"is_doubted OR NOT {is_whole} AS is_in_doubt"]
        for figure in self._figures:
            exact, at_least = FIGURES[figure]
            is_exact = f"any_gaps & {GAP[figure]} = 0 AND sum_{figure} <= {MAX_COUNT} AND {is_whole}"
            columns.append(f"CASE WHEN {is_exact} THEN sum_{figure}::BIGINT END AS {exact}")
            columns.append(f"least(sum_{figure}, {MAX_COUNT})::BIGINT AS {at_least}")
        return f"SELECT {', '.join(columns)} FROM ({self._summed()})"

    def _summed(self) -> str:
        selection, groups = self.selection, [f"{group} AS {name}" for name, group in self._groups.items()]
        grouping = f"GROUP BY {', '.join(self._groups)}" if groups else ""
        counted = {
            "turns": "is_first",
            "unknown_turns": "is_first_unknown",
            "empty_turns": "is_empty",
            "open_turns": "is_first AND is_open",
        }
        amounts = {name: f"count_if({condition})" for name, condition in counted.items()}
        amounts |= {"calls": "sum(calls)"} | {f"sum_{figure}": f"sum({figure})" for figure in self._figures}
        others = dict(self._extras)
        if selection.has_one_turn_a_row:
            others["first_millis"] = "min(millis)"
        columns = [
            *groups,
            *(f"coalesce({amount}, 0) AS {name}" for name, amount in amounts.items()),
            *(f"{aggregate} AS {name}" for name, aggregate in others.items()),
            "coalesce(bit_or(gaps), 0) AS any_gaps, false AS is_doubted",
        ]
        marks = f"{selection.once()} AS is_first, {selection.once(among_unknown=True)} AS is_first_unknown"
        summed = f"SELECT {', '.join(columns)} FROM (SELECT *, {marks} {selection.source()}) {grouping}"
        if (doubts := selection.doubts()) is None:
            return summed
        doubted = ", ".join([*groups, f"{ALL_GAPS} AS any_gaps", "NOT is_open AS is_doubted"])
        merged = [
            *self._groups,
            *(f"coalesce(sum({name}), 0) AS {name}" for name in amounts),
            *(f"any_value({name}) AS {name}" for name in others),
            "bit_or(any_gaps) AS any_gaps, bool_or(is_doubted) AS is_doubted",
        ]
        both = f"({summed}) UNION ALL BY NAME SELECT DISTINCT {doubted} {doubts}"
        return f"SELECT {', '.join(merged)} FROM ({both}) {grouping}"

    def _run(self, ending: str) -> Any:
        keys = map(self.selection.shown, self._query.by, self._groups)
        fields = (f"{name}::BIGINT" if name in COUNTS else name for name in self._fields)
        return self.selection.run(f"SELECT {', '.join([*keys, *fields])} FROM ({self.statement()}) {ending}")

    def _fetch(self, ending: str) -> list[Row]:
        return self._named(self._run(ending).fetchall())

    def _named(self, rows: list[tuple[Any, ...]]) -> list[Row]:
        names = [*self._query.by, *self._fields]
        return [dict(zip(names, row, strict=True)) for row in rows]

    def _in_key_order(self) -> str:
        return f"ORDER BY {', '.join(self._groups)}" if self._groups else ""

    def _starts_with_too_many(self) -> bool:
        """A look at the first lines spares the work of summing millions of groups, only to refuse them."""
        if not self._groups:
            return False
        groups = ", ".join(f"{group} AS {name}" for name, group in self._groups.items())
        first = f"SELECT {groups} {self.selection.source()} LIMIT {15 * MAX_ROWS}"
        ((count,),) = self.selection.run(
            f"SELECT count(*) FROM (SELECT DISTINCT * FROM ({first}))"
        ).fetchall()
        return bool(count > MAX_ROWS)


def added(rows: Sequence[Row], *, are_all: bool) -> Row:
    """Only bounds unless these rows `are_all`. A turn that is in two counts twice in `TURN_COUNTS`."""
    total: Row = {}
    for field in FIELDS:
        values = [row[field] for row in rows if field in row]
        if values or not rows:
            total[field] = None if None in values else sum(values)
    return total if are_all else total | {exact: None for exact, _ in FIGURES.values() if exact in total}
