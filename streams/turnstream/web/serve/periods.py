"""A view's period: in words, in a form, and as links that mean the same dates tomorrow."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from turnstream.errors import BadQuery
from turnstream.reports.query import Query, parse_zone

Bounds = dict[str, str | None]

_NAMED = ("Today", "Yesterday", "This week", "Last week", "This month", "Last month")
_LAST_DAYS = (7, 30)
_INSTANT = timedelta(milliseconds=1)


class Period:
    """It never raises, since the page that says what is wrong with a period shows it too."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self.zone: tzinfo = UTC
        self.since: datetime | None = None
        self.until: datetime | None = None
        self.is_bad = False
        self._zone_name = None
        words = {name: given.get(name, "").strip() for name in ("since", "until", "period")}
        try:
            self.zone, self._zone_name = parse_zone(given.get("zone")), given.get("zone")
            query = Query.parse(
                since=words["since"], until=words["until"], period=words["period"], zone=self._zone_name
            )
            self.since, self.until = (one and one.astimezone(self.zone) for one in (query.since, query.until))
        except BadQuery:
            self.is_bad = True
        except OverflowError:  # the first or last day that there is, which has no local time
            pass
        self.is_moving = not self.is_bad and any(text and not text[:4].isdigit() for text in words.values())

    @property
    def first_day(self) -> date | None:
        return self.since and self.since.date()

    @property
    def last_day(self) -> date | None:
        with suppress(OverflowError):
            return (self.until - _INSTANT).date() if self.until else None
        return None

    @property
    def fixed(self) -> Bounds:
        """A period with no end gets the end of today."""
        until = self.until or datetime.combine(datetime.now(self.zone).date() + timedelta(days=1), time())
        return _bounds(self.since, until)

    @property
    def name(self) -> str | None:
        own = _bounds(self.since, self.until)
        return None if self.is_bad else next((name for name, one in self.usual() if one == own), None)

    @property
    def in_words(self) -> str:
        return "" if self.is_bad else f"{dates_in_words(self.since, self.until, self.zone)} ({self.zone})"

    def usual(self) -> list[tuple[str, Bounds]]:
        usual = []
        for name in _NAMED:
            query = Query.parse(period=name.lower(), zone=self._zone_name)
            usual.append(
                (name, _bounds(*(one and one.astimezone(self.zone) for one in (query.since, query.until))))
            )
        tomorrow = datetime.combine(datetime.now(self.zone).date() + timedelta(days=1), time())
        usual += [(f"{days} days", _bounds(tomorrow - timedelta(days=days), tomorrow)) for days in _LAST_DAYS]
        return [*usual, ("All", _bounds(None, None))]


def dates_in_words(since: datetime | None, until: datetime | None, zone: tzinfo) -> str:
    """An end at midnight is given as the day before it, as people give it."""
    try:
        start, end = (one and one.astimezone(zone) for one in (since, until))
        first = start and _in_words(start, has_time=start.time() != time())
        last = end and (_in_words(end, has_time=True) if end.time() != time() else _in_words(end - _INSTANT))
    except OverflowError:
        first, last = (one and str(one) for one in (since, until))
    if first and last:
        return first if first == last else f"{first} to {last}"
    return f"Since {first}" if first else f"Up to {last}" if last else "All time"


def bounds_of_days(first: str, last: str) -> Bounds:
    """From the form's date pickers, whose last day is part of the period."""
    try:
        until = str(date.fromisoformat(last) + timedelta(days=1))
    except (ValueError, OverflowError):  # empty; or else the view says what is wrong with it
        until = last
    return {"since": first, "until": until, "period": None}


def _bounds(since: datetime | None, until: datetime | None) -> Bounds:
    def text(local: datetime | None) -> str | None:
        if local is None:
            return None
        return str(local.date()) if local.time() == time() else local.isoformat(timespec="minutes")

    return {"since": text(since), "until": text(until), "period": None}


def _in_words(local: datetime, *, has_time: bool = False) -> str:
    return f"{local.day} {local:%b %Y}" + (f", {local:%H:%M}" if has_time else "")
