"""A query's keys and filters as SQL. Users' text only ever travels as a parameter."""

from datetime import UTC, datetime
from typing import Any, Literal

import duckdb

from turnstream.errors import BadQuery
from turnstream.model.times import EARLIEST, to_millis
from turnstream.reports.query import GRAINS, LABEL, Query, span
from turnstream.store.database import Snapshot
from turnstream.store.tables import LABEL_COLUMNS, LABELS, QUARTER_MILLIS

SHARE_KEYS = ("model", "provider")

_COLUMNS = {"model": "model", "provider": "provider", "session": "session_id", "status": "status"}
_FORMATS = {"hour": "%Y-%m-%dT%H:00:00", "day": "%Y-%m-%d", "month": "%Y-%m"}
_QUARTERS = {"hour": 4, "day": 96}


class Selection:
    """Builds one statement about the rows of `table` that a query selects."""

    def __init__(self, snapshot: Snapshot, query: Query, table: Literal["turns", "shares"]) -> None:
        self._snapshot = snapshot
        self._query = query
        self._table = table
        self._parameters: dict[str, object] = {}

    def run(self, sql: str) -> duckdb.DuckDBPyConnection:
        return self._snapshot.cursor.execute(sql, self._used_by(sql))

    def rows(self, sql: str) -> list[dict[str, Any]]:
        return self._snapshot.rows(sql, self._used_by(sql))

    def parameter(self, value: object) -> str:
        name = f"p{len(self._parameters)}_"
        self._parameters[name] = value
        return f"${name}"

    def source(self) -> str:
        """`FROM … WHERE …`, to which more conditions can be added."""
        return f"FROM {self._table} {self._clock()} WHERE {self._conditions()}"

    def group(self, key: str) -> str:
        """What to group by for this key. `shown` makes a value of it."""
        if key in GRAINS and self._query.zone is not UTC:
            return f"clock.{key}"
        if key in GRAINS:
            return (
                f"quarter // {_QUARTERS[key]}"
                if key in _QUARTERS
                else "date_trunc('month', epoch_ms(millis))"
            )
        if key in _COLUMNS:
            return _COLUMNS[key]
        name, names = key.removeprefix(LABEL), self._snapshot.contents.label_names[:LABEL_COLUMNS]
        if name in names:
            return LABELS[names.index(name)]
        return f"more_labels[{self.parameter(name)}]" if len(names) == LABEL_COLUMNS else "NULL::VARCHAR"

    def shown(self, key: str, group: str) -> str:
        if key in GRAINS and self._query.zone is UTC:
            start = _start_of(f"{group} * {_QUARTERS[key]}") if key in _QUARTERS else group
            return f"strftime({start}, '{_FORMATS[key]}{'Z' if key == 'hour' else ''}')"
        return group

    def _conditions(self) -> str:
        query = self._query
        met = [_within(query.since, query.until)]
        on_shares: list[str] = []
        for key, values in query.where.items():
            if key in GRAINS:
                options = [_within(*span(key, value, query.zone)) for value in values]
            elif key == "session":  # its hash is much quicker to look for
                names = map(self.parameter, values)
                options = [f"(session_key = hash({one}::VARCHAR) AND session_id = {one})" for one in names]
            else:
                column = self.group(key)
                options = [f"{column} = {self.parameter(value)}" for value in values]
                options += [f"{column} IS NULL"] * ("" in values)
            is_elsewhere = key in SHARE_KEYS and self._table == "turns"
            (on_shares if is_elsewhere else met).append(f"({' OR '.join(options)})")
        if on_shares:
            split = f"SELECT place FROM splits WHERE {' AND '.join([*met, *on_shares])}"
            met.append(f"CASE WHEN is_split THEN place IN ({split}) ELSE {' AND '.join(on_shares)} END")
        return " AND ".join(met)

    def _clock(self) -> str:
        """Local times, worked out once for each quarter of an hour: for each row it would take seconds."""
        query = self._query
        if query.zone is UTC or not set(query.by) & set(GRAINS):
            return ""
        zone = self.parameter(str(query.zone))
        if not self.run(f"FROM pg_timezone_names() WHERE name = {zone}").fetchall():
            raise BadQuery("zone: expected a time zone's name, such as Europe/Paris")
        return f"""LEFT JOIN (
            SELECT quarter,
                strftime(local, '{_FORMATS["day"]}') AS day, strftime(local, '{_FORMATS["month"]}') AS month,
                strftime(local, '{_FORMATS["hour"]}')
                    || printf('%s%02d:%02d', if(ahead < 0, '-', '+'), abs(ahead) // 60, abs(ahead) % 60)
                    AS hour
            FROM (
                SELECT quarter, timezone({zone}, timezone('UTC', {_start_of("quarter")})) AS local,
                    date_diff('minute', {_start_of("quarter")}, local) AS ahead
                FROM (SELECT DISTINCT quarter FROM turns WHERE {_within(query.since, query.until)})
            )
        ) clock USING (quarter)"""

    def _used_by(self, sql: str) -> dict[str, object]:
        return {name: value for name, value in self._parameters.items() if f"${name}" in sql}


def _start_of(quarter: str) -> str:
    return f"epoch_ms(({quarter})::BIGINT * {QUARTER_MILLIS} + {EARLIEST})"


def _within(since: datetime | None, until: datetime | None) -> str:
    bounds = [f"millis {test} {to_millis(time)}" for test, time in ((">=", since), ("<", until)) if time]
    return " AND ".join(bounds) or "true"
