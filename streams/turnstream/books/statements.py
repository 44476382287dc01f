"""A month's statement: its own sums, and whatever has changed in the months that were closed before it."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from operator import sub
from typing import IO

import msgspec
import pyarrow.compute as pc

from turnstream.archive.currency import SLACK_SECONDS, wait_until_current
from turnstream.archive.delta import Overtaken
from turnstream.archive.tables import Archive
from turnstream.books import sums
from turnstream.books.closed import Close, ClosedStatements, Row
from turnstream.books.months import checked_month, end_of, from_to, month_of, shifted, start_of
from turnstream.books.sums import FIELDS, KEY_COLUMNS, NOTHING, Group, Totals
from turnstream.errors import BadQuery, TurnstreamError
from turnstream.model.money import dollars
from turnstream.model.times import to_millis
from turnstream.reports import exports
from turnstream.reports.periods import parse_zone
from turnstream.reports.query import LABEL, Query
from turnstream.settings import Settings

PATIENCE_SECONDS = 30

_DEFAULT_KEYS = ("label.customer",)
_OPEN_MONTHS_LISTED = 12


class Statement(msgspec.Struct):
    month: str
    by: list[str]
    zone: str
    closed_at: datetime | None
    rows: list[Row]
    """Each has an `id`, a `period`, the keys, `FIELDS` and `is_exact`."""
    warning: str | None = None
    """Why none of its rows is exact."""


def statement(
    settings: Settings,
    month: str,
    by: Sequence[str] = (),
    zone: str | None = None,
    scope: tuple[str, str] | None = None,
    *,
    waits: bool = False,
) -> Statement:
    """As it was closed, or else as it would close now. Raises `BadQuery` and `TurnstreamError`.

    Keys and zone default to those of the closed months. `scope` is a label's name and value, and leaves only
    the rows that are keyed by it. Unless it `waits`, an archive that is under a minute behind will do.
    """
    books = Books(Archive(settings), month, by, zone)
    if not (found := books.frozen()):
        try:
            wait_until_current(
                settings, books.archive, *((PATIENCE_SECONDS, 0) if waits else (0, SLACK_SECONDS))
            )
        except TurnstreamError as error:
            books.archive.refresh()
            found = books.draft(warning=str(error))
        else:
            found = books.draft()
    if scope:
        found.rows = [row for row in found.rows if row.get(LABEL + scope[0]) == scope[1]]
    return found


def close(settings: Settings, month: str, by: Sequence[str] = (), zone: str | None = None) -> Statement:
    """Freezes the month, unless that has been done. Raises `BadQuery` and `TurnstreamError`."""
    archive = Archive(settings)
    while not (found := (books := Books(archive, month, by, zone)).frozen()):
        books.check_closable()
        wait_until_current(settings, archive, PATIENCE_SECONDS)
        with suppress(Overtaken):  # then the other's close is the statement
            books.freeze()
    return found


def months(settings: Settings) -> list[tuple[str, bool]]:
    """The closed months and the recent open ones, newest first, each with whether it is closed."""
    closed = ClosedStatements(Archive(settings))
    now = month_of(datetime.now(UTC), parse_zone(closed.last.zone if closed.last else None))
    first = next(iter(closed.closes), shifted(now, 1 - _OPEN_MONTHS_LISTED))
    return [(month, month in closed.closes) for month in from_to(first, now)][::-1]


def write_csv(file: IO[bytes], statement: Statement) -> None:
    exports.write_csv(file, ["id", "period", *statement.by], [statement.rows], [*FIELDS, "is_exact"])


def signed_dollars(nano_usd: int) -> str:
    return "-" * (nano_usd < 0) + dollars(abs(nano_usd))


class Books:
    """One month's statement in one archive. It knows nothing of Kafka."""

    def __init__(self, archive: Archive, month: str, by: Sequence[str], zone: str | None) -> None:
        self.archive, self._month = archive, checked_month(month)
        asked = Query.parse(by=by, zone=zone)
        if any(key not in KEY_COLUMNS and not key.startswith(LABEL) for key in asked.by):
            raise BadQuery(f"by: a statement's keys are label.NAME, {', '.join(KEY_COLUMNS)}")
        self._closed = ClosedStatements(archive)
        self._last = last = self._closed.last
        self._by = list(asked.by or (last.by if last else _DEFAULT_KEYS))
        self._zone = parse_zone(last.zone) if last and not zone else asked.zone
        self._is_as_closed = last is None or (set(self._by), str(self._zone)) == (set(last.by), last.zone)
        if last and self._is_as_closed:
            self._by = last.by

    def frozen(self) -> Statement | None:
        if not (close := self._closed.closes.get(self._month)):
            return None
        self._check_keys()
        rows = sorted(self._closed.rows(self._month), key=self._order)
        return Statement(close.month, close.by, close.zone, close.closed_at, rows)

    def draft(self, warning: str | None = None) -> Statement:
        """Of the version that the archive was last refreshed to."""
        if not self.archive.lines.exists:
            raise TurnstreamError(f"there is no archive in {self.archive.url}; start `turnstream archive`")
        changed = self._changed_months()
        now = sums.of_months(self.archive.lines, [*changed, self._month], self._by, self._zone)
        rows = sorted(self._rows(now, self._closed.stated(changed), is_current=not warning), key=self._order)
        return Statement(self._month, self._by, str(self._zone), None, rows, warning)

    def check_closable(self) -> None:
        if end_of(self._month, self._zone) > datetime.now(UTC):
            raise BadQuery(f"{self._month} is not over yet in {self._zone}")
        if self._last and self._month != (due := shifted(self._last.month, 1)):
            raise BadQuery(f"months close in order, and the next is {due}")
        self._check_keys()

    def freeze(self) -> None:
        """Raises `Overtaken` if another process has closed a month since this one looked."""
        rows = self.draft().rows
        if not self._closed.table.exists:
            self._closed.table.create()
            if self._closed.table.read(["kind"]):
                raise Overtaken
        version = self.archive.lines.version
        self._closed.add(Close(self._month, self._by, str(self._zone), datetime.now(UTC), version), rows)

    def _check_keys(self) -> None:
        if self._last and not self._is_as_closed:
            raise BadQuery(
                f"months are closed by {','.join(self._last.by)} in {self._last.zone}; "
                "for other keys or zones, use `turnstream report`"
            )

    def _changed_months(self) -> list[str]:
        """The closed months that have gained a line since the last close, if this is the next statement."""
        last = self._last
        if not (last and self._is_as_closed and self._month == shifted(last.month, 1)):
            return []
        closed = sums.within(next(iter(self._closed.closes)), last.month, self._zone)
        added = self.archive.lines.batches(["period_start"], f"version > {last.lines_version} AND {closed}")
        times = {time for batch in added for time in pc.unique(batch["period_start"]).to_pylist()}
        return sorted({month_of(time, self._zone) for time in times})

    def _rows(
        self, now: dict[Group, Totals], stated: dict[Group, Totals], *, is_current: bool
    ) -> Iterator[Row]:
        gap_until = self.archive.gap_until()
        is_whole = {
            period: _is_after(gap_until, period, self._zone) for period in {period for period, _ in now}
        }
        for group, totals in now.items():
            period, values = group
            before, is_exact = stated.get(group, NOTHING), totals.is_exact and is_whole[period]
            if Totals(totals.amounts, is_exact) != before:
                yield {
                    "id": row_id(self._month, period, dict(zip(self._by, values, strict=True))),
                    "period": period,
                    **dict(zip(self._by, values, strict=True)),
                    **dict(zip(FIELDS, map(sub, totals.amounts, before.amounts), strict=True)),
                    "is_exact": is_exact and is_current,
                }

    def _order(self, row: Row) -> tuple[object, ...]:
        return *((row[key] is None, row[key]) for key in self._by), row["period"]


def row_id(*parts: object) -> str:
    """Stored data, and users' idempotency keys: it must stay the same in every version."""
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32]


def _is_after(gap_until: int | None, month: str, zone: tzinfo) -> bool:
    return gap_until is None or to_millis(start_of(month, zone)) > gap_until
