"""A question about usage, read from the words of a URL or a command line."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Self
from zoneinfo import ZoneInfo

from turnstream.errors import BadQuery
from turnstream.model.limits import MAX_NAME_BYTES

LABEL = "label."
GRAINS = ("hour", "day", "month")
KEYS = ("model", "provider", "session", "status", *GRAINS)
STATUSES = ("completed", "failed", "cancelled", "uncertain", "abandoned")
MAX_KEYS = 6
MAX_FILTERS = 32

_AGO = re.compile(r"(\d{1,6})([mhdw])", re.ASCII)
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_GRAIN_FORMS = {
    "hour": (re.compile(r"\d{4}-\d\d-\d\dT\d\d.*"), "2026-12-01T09"),
    "day": (re.compile(r"\d{4}-\d\d-\d\d"), "2026-12-01"),
    "month": (re.compile(r"\d{4}-\d\d"), "2026-12"),
}


@dataclass(frozen=True)
class Query:
    """Turns from `since` up to but not including `until` that match `where`, grouped `by` some keys."""

    by: tuple[str, ...] = ()
    where: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    since: datetime | None = None
    until: datetime | None = None
    zone: tzinfo = UTC

    @classmethod
    def parse(
        cls,
        by: Iterable[str] = (),
        where: Iterable[str] = (),
        since: str | None = None,
        until: str | None = None,
        zone: str | None = None,
    ) -> Self:
        """Raises `BadQuery`."""
        place, now = parse_zone(zone), datetime.now(UTC)
        keys = tuple(dict.fromkeys(_key(key.strip(), "by") for text in by if text for key in text.split(",")))
        if len(keys) > MAX_KEYS:
            raise BadQuery(f"by: expected at most {MAX_KEYS} keys")
        start = parse_time(since, place, now, "since") if since else None
        end = parse_time(until, place, now, "until") if until else None
        if start and end and start >= end:
            raise BadQuery("until: expected a time after since; a period does not include its end")
        return cls(keys, parse_where(where, place), start, end, place)


def parse_where(filters: Iterable[str], zone: tzinfo = UTC) -> dict[str, tuple[str, ...]]:
    """Each `KEY:VALUE`. A key that is given twice matches either value; an empty value matches none set."""
    where: dict[str, tuple[str, ...]] = {}
    for count, text in enumerate(filter(None, filters), 1):
        key, colon, value = text.partition(":")
        if count > MAX_FILTERS:
            raise BadQuery(f"where: expected at most {MAX_FILTERS} filters")
        if not colon:
            raise BadQuery("where: expected KEY:VALUE, such as label.customer:acme")
        if _key(key, "where") in GRAINS:
            span(key, value, zone)
        if key == "status" and value not in STATUSES:
            raise BadQuery(f"where: expected a status of {', '.join(STATUSES)}")
        where[key] = (*where.get(key, ()), checked_name(value, "where"))
    return where


def parse_zone(name: str | None) -> tzinfo:
    if not name or name == "UTC":
        return UTC
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise BadQuery("zone: expected a time zone's name, such as Europe/Paris") from None


def parse_time(text: str, zone: tzinfo, now: datetime, name: str = "since") -> datetime:
    """A month, a date or a time, in `zone` unless it has an offset; or a time ago, such as `7d`. In UTC."""
    try:
        if ago := _AGO.fullmatch(text):
            return now - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        # A URL turns an offset's bare + into a space.
        text = re.sub(r"(T[\d:.]+) (\d\d:\d\d)$", r"\1+\2", text[:64])
        moment = datetime.fromisoformat(f"{text}-01" if _GRAIN_FORMS["month"][0].fullmatch(text) else text)
        return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
    except (ValueError, OverflowError):
        raise BadQuery(
            f"{name}: expected a date (2026-12-01), a time (2026-12-01T09:30:00Z) or an age (30m, 24h, 7d)"
        ) from None


def span(grain: str, text: str, zone: tzinfo) -> tuple[datetime, datetime]:
    """The start and the end of the hour, day or month that `text` names."""
    form, example = _GRAIN_FORMS[grain]
    try:
        if not form.fullmatch(text):
            raise ValueError
        start = parse_time(text, zone, datetime.now(UTC))
        if grain != "hour":
            return period_around(start, grain, zone)
        start = start.astimezone(zone).replace(minute=0, second=0, microsecond=0).astimezone(UTC)
        return start, start + timedelta(hours=1)
    except (BadQuery, ValueError, OverflowError):
        raise BadQuery(f"where: expected {grain}:{example}") from None


def period_around(moment: datetime, period: str, zone: tzinfo) -> tuple[datetime, datetime]:
    """The start and the end of the day, week (from Monday) or month that holds `moment`."""
    first = moment.astimezone(zone).date()
    if period == "month":
        first = first.replace(day=1)
        following = (first + timedelta(days=31)).replace(day=1)
    elif period == "week":
        first -= timedelta(days=first.weekday())
        following = first + timedelta(days=7)
    else:
        following = first + timedelta(days=1)
    return _midnight(first, zone), _midnight(following, zone)


def checked_name(text: str, what: str) -> str:
    """An id or a label, if a summary could hold it."""
    try:
        if len(text.encode()) <= MAX_NAME_BYTES:
            return text
    except UnicodeEncodeError:
        pass
    raise BadQuery(f"{what}: expected at most {MAX_NAME_BYTES} bytes of UTF-8")


def _midnight(day: date, zone: tzinfo) -> datetime:
    return datetime(day.year, day.month, day.day, tzinfo=zone).astimezone(UTC)


def _key(key: str, what: str) -> str:
    if key not in KEYS and not (key.startswith(LABEL) and checked_name(key.removeprefix(LABEL), what)):
        raise BadQuery(f"{what}: expected label.NAME or one of {', '.join(KEYS)}")
    return key
