"""Local hours, days, weeks and months as SQL.

The zone's offsets come from Python, as those of filters do, so that the two cannot disagree. All is worked
out in quarters of an hour from the year 1, whose first day was a Monday.
"""

from collections.abc import Iterable
from datetime import timedelta, tzinfo

from turnstream.model.times import EARLIEST, LATEST, QUARTER_MILLIS, to_datetime

QUARTERS_A_DAY = 96

_DAY_ONE = "DATE '0001-01-01'"
_QUARTER = timedelta(milliseconds=QUARTER_MILLIS)
_DAY_MILLIS = QUARTERS_A_DAY * QUARTER_MILLIS


class Clock:
    def __init__(self, zone: tzinfo, days: Iterable[int] = ()) -> None:
        """It is right on these days, which are numbered in UTC."""
        self._zone = zone
        self._changes = [(0, self._ahead_at(0))]
        for day in sorted(days):
            first = day * QUARTERS_A_DAY
            last = first + QUARTERS_A_DAY - 1
            if not self._changes[-1][1] == self._ahead_at(first) == self._ahead_at(last):
                for quarter in range(first, last + 1):
                    if (ahead := self._ahead_at(quarter)) != self._changes[-1][1]:
                        self._changes.append((quarter, ahead))

    def period(self, grain: str, quarter: str) -> str:
        """A number for the period that holds this quarter. A later period has a higher one."""
        local = f"({quarter} + {self._ahead(quarter)})"
        if grain == "hour":  # by its last quarter in UTC, since a local hour can come twice
            return f"({quarter} + 3 - {local} % 4)"
        if grain == "month":
            day = f"{_DAY_ONE} + ({local} // {QUARTERS_A_DAY})::INTEGER"
            return f"(year({day}) * 12 + month({day}) - 13)"
        return f"({local} // {QUARTERS_A_DAY * (7 if grain == 'week' else 1)})"

    def name(self, grain: str, period: str) -> str:
        """A week is named by its Monday."""
        if grain != "hour":
            form = "%Y-%m" if grain == "month" else "%Y-%m-%d"
            return f"strftime({_DAY_ONE} + to_{grain}s({period}::INTEGER), '{form}')"
        ahead = self._ahead(period)
        local = f"epoch_ms(({period} + {ahead})::BIGINT * {QUARTER_MILLIS} + {EARLIEST})"
        offset = f"printf('%s%02d:%02d', if({ahead} < 0, '-', '+'), abs({ahead}) // 4, abs({ahead}) % 4 * 15)"
        return (
            f"strftime({local}, '%Y-%m-%dT%H:00:00') || {repr('Z') if str(self._zone) == 'UTC' else offset}"
        )

    def _ahead(self, quarter: str) -> str:
        (_, first), *later = self._changes
        cases = " ".join(f"WHEN {quarter} >= {since} THEN {ahead}" for since, ahead in reversed(later))
        return f"(CASE {cases} ELSE {first} END)" if later else f"({first})"

    def _ahead_at(self, quarter: int) -> int:
        millis = min(max(quarter * QUARTER_MILLIS + EARLIEST, EARLIEST + _DAY_MILLIS), LATEST - _DAY_MILLIS)
        moment = to_datetime(millis)
        assert moment is not None
        return (moment.astimezone(self._zone).utcoffset() or timedelta()) // _QUARTER


def quarter_at(millis: object) -> str:
    return f"(({millis} - ({EARLIEST})) // {QUARTER_MILLIS})"
