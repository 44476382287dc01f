"""A query's keys and filters as SQL over `lines`. Users' text only ever travels as a parameter."""

from datetime import UTC
from functools import cached_property
from typing import Any

import duckdb
import pyarrow as pa

from turnstream.model.times import EARLIEST, LATEST, QUARTER_MILLIS, to_millis
from turnstream.reports.clock import QUARTERS_A_DAY, Clock, quarter_at
from turnstream.reports.periods import GRAINS, span
from turnstream.reports.query import LABEL, Query
from turnstream.store.database import Snapshot
from turnstream.store.steps_back import step_back
from turnstream.store.tables import label_column

SHARE_KEYS = ("model", "provider")
TURN = "turn"
"""A key for our own use. Its values are those of the column `key`: the hashes of job ids."""

_COLUMNS = {"session": "session_id", "unknown": "why", TURN: "key"}
_HASHES = {"job": "key", "parent": "parent_key", "session": "session_key"}
_ALL_TIME = (EARLIEST, LATEST + 1)


class Selection:
    """Builds one statement about the lines that a query selects, among those that meet the SQL of `only`.

    `only` must hold for all of a turn's lines or for none.
    """

    def __init__(self, snapshot: Snapshot, query: Query, only: str = "true") -> None:
        self._snapshot = snapshot
        self._query = query
        self._parameters: dict[str, object] = {}
        self._spans = _spans(query)
        self._grains = [key for key in query.by if key in GRAINS]
        filters = [self._filter(key, values) for key, values in query.where.items() if key not in GRAINS]
        self._filters = " AND ".join([only, *filters])
        self.has_one_turn_a_row = TURN in query.by or len(query.where.get("job", ())) == 1

    def run(self, sql: str) -> duckdb.DuckDBPyConnection:
        return self._snapshot.cursor.execute(sql, self._used_by(sql))

    def rows(self, sql: str) -> list[dict[str, Any]]:
        return self._snapshot.rows(sql, self._used_by(sql))

    def table(self, sql: str) -> pa.Table:
        return self._snapshot.cursor.sql(sql, params=self._used_by(sql) or None).to_arrow_table()

    def parameter(self, value: object) -> str:
        name = f"p{len(self._parameters)}_"
        self._parameters[name] = value
        return f"${name}"

    def source(self) -> str:
        """`FROM … WHERE …`, to which more conditions can be added."""
        return f"FROM lines WHERE {self._filters} AND {self._during('millis', 'latest')}"

    def group(self, key: str, quarter: str = "quarter") -> str:
        """What to group by for this key. `shown` makes a value of it."""
        if key in GRAINS:
            return self._clock.period(key, quarter)
        if key.startswith(LABEL):
            name = key.removeprefix(LABEL)
            return label_column(self._snapshot.contents.label_names, name, self.parameter(name))
        return _COLUMNS.get(key, key)

    def shown(self, key: str, group: str) -> str:
        return self._clock.name(key, group) if key in GRAINS else group

    def once(self, *, among_unknown: bool = False) -> str:
        """A condition that holds for exactly one selected line of each turn in each of the query's groups.

        With `among_unknown`, for one of its unknown lines, if it has any there.
        """
        query, is_counted = self._query, "is_unknown" if among_unknown else "true"
        shared = [key for key in SHARE_KEYS if key in query.by or key in query.where]
        has_choices = any(len(query.where[key]) > 1 for key in shared if key not in query.by)
        if has_choices or len(self._spans) > 1 or "unknown" in (*query.where, *query.by):
            # The line before says nothing here, so the first has to be looked for.
            groups = ", ".join(["place", *map(self.group, query.by)])
            firsts = f"SELECT min(row) {self.source()} AND {is_counted} AND NOT is_only GROUP BY {groups}"
            return f"({is_counted} AND (is_only OR row IN ({firsts})))"
        back = step_back(shared, among_unknown=among_unknown)
        before = quarter_at(f"millis - {back}")
        elsewhere = [f"{self.group(key, before)} != {self.group(key)}" for key in self._grains]
        elsewhere += [f"millis - {back} < {start}" for start, _ in self._spans if start > EARLIEST]
        if not elsewhere:
            return f"({is_counted} AND {back} IS NULL)"
        # CASE works each branch out only for the lines that reach it, which AND and OR may not.
        return f"""(CASE WHEN NOT {is_counted} OR {back} = 0 THEN false WHEN {back} IS NULL THEN true
            ELSE {" OR ".join(elsewhere)} END)"""

    def doubts(self) -> str | None:
        """`FROM …` with the lines that leave a group inexact although they may not be in it.

        Those are the lines of a turn that may have made other calls then, and those that a period's edge
        cuts through. Each has the `quarter` that it casts doubt on.
        """
        if self._spans == [_ALL_TIME] and not self._grains:
            return None
        is_cut = any(edge % QUARTER_MILLIS for edges in self._spans for edge in edges)
        cut = f"NOT {self._during('millis', 'latest')} AND {self._during('latest', 'millis')}"
        doubting = f"""FROM (
            SELECT * EXCLUDE (quarter), {quarter_at("coalesce(doubt_since, millis)")} AS first_quarter,
                {quarter_at("coalesce(doubt_until, latest)")} AS last_quarter
            FROM lines WHERE {self._filters} AND (
                doubt_since IS NOT NULL AND {self._during("doubt_until", "doubt_since")}
                    AND (first_quarter != last_quarter OR first_quarter != quarter OR {is_cut})
                OR {cut if is_cut else "false"})
        )"""
        if not self._grains:
            return doubting
        return f"{doubting} JOIN ({self._quarters()}) ON quarter BETWEEN first_quarter AND last_quarter"

    def is_whole(self, groups: dict[str, str]) -> str:
        """A condition on a row whose keys have these `groups`: the store has all that belongs in it."""
        snapshot = self._snapshot
        if snapshot.freshness.is_old:
            return "false"
        if (lost_until := self.lost_until()) is None:
            return "true"
        if self.has_one_turn_a_row:  # if that turn is here, other turns' summaries do not matter to it
            revisions_lost_until = snapshot.contents.sources["revisions"].lost_until
            return f"coalesce(first_millis > {revisions_lost_until or EARLIEST - 1}, false)"
        later = [f"{groups[key]} > {self.group(key, quarter_at(lost_until))}" for key in self._grains]
        return f"({' OR '.join(later) or 'false'})"

    @property
    def has_all(self) -> bool:
        """The store has every record of the query's period, so a row that is absent is empty."""
        return not self._snapshot.freshness.is_old and self.lost_until() is None

    def lost_until(self) -> int | None:
        """Up to when records are missing, if the query reaches back that far."""
        lost_at = self._snapshot.freshness.lost_until
        return (
            to_millis(lost_at)
            if lost_at and any(start <= to_millis(lost_at) for start, _ in self._spans)
            else None
        )

    def _quarters(self) -> str:
        """Those in which something happened. A wrong clock can make a turn decades long, so not all."""
        ends = "SELECT unnest([doubt_since, if(is_open, NULL, doubt_until)]) AS moment FROM lines"
        return f"""
            SELECT quarter FROM lines WHERE {self._during("latest", "millis")} GROUP BY quarter UNION
            SELECT {quarter_at("moment")} FROM ({ends} WHERE doubt_since IS NOT NULL)
            WHERE {self._during("moment", "moment")}
        """

    def _during(self, first: str, last: str) -> str:
        """That `first` is not before one of the query's periods, and `last` is before its end."""
        if self._spans == [_ALL_TIME]:
            return "true"
        options = [f"{first} >= {start} AND {last} < {end}" for start, end in self._spans]
        return f"({' OR '.join(options) or 'false'})"

    def _filter(self, key: str, values: tuple[str, ...]) -> str:
        options = []
        for value in values:
            name, column = self.parameter(value), _HASHES.get(key) or self.group(key)
            if key not in _HASHES:
                options.append(f"{column} = {name}")
            else:  # a hash is much quicker to look for
                is_same = f"session_id = {name}" if key == "session" else "true"
                options.append(f"{column} = hash({name}::VARCHAR) AND {is_same}")
            options += [f"{column} IS NULL"] * (not value)
        return f"({' OR '.join(options)})"

    @cached_property
    def _clock(self) -> Clock:
        if self._query.zone is UTC:
            return Clock(UTC)
        days = self.run(
            f"SELECT DISTINCT quarter // {QUARTERS_A_DAY} FROM ({self._quarters()}) WHERE quarter IS NOT NULL"
        )
        # An hour that starts on one day may end on the next.
        return Clock(self._query.zone, {day + more for (day,) in days.fetchall() for more in (0, 1)})

    def _used_by(self, sql: str) -> dict[str, object]:
        return {name: value for name, value in self._parameters.items() if f"${name}" in sql}


def _spans(query: Query) -> list[tuple[int, int]]:
    """The periods that its ends and its filters of time leave, in milliseconds."""
    ends = zip((query.since, query.until), _ALL_TIME, strict=True)
    since, until = (to_millis(moment) if moment else default for moment, default in ends)
    spans = {(since, until)}
    for grain in query.where.keys() & GRAINS:
        named = [span(grain, value, query.zone) for value in query.where[grain]]
        cut = (
            (max(start, to_millis(first)), min(end, to_millis(last)))
            for start, end in spans
            for first, last in named
        )
        spans = {(start, end) for start, end in cut if start < end}
    return sorted(spans)
