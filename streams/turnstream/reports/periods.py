"""Times, periods and zones, as people write them."""

import re
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

from turnstream.errors import BadQuery

GRAINS = ("hour", "day", "week", "month")
# Each is a grain, and how many of them back.
NAMED_PERIODS = {
    "today": ("day", 0),
    "yesterday": ("day", 1),
    "this week": ("week", 0),
    "last week": ("week", 1),
    "this month": ("month", 0),
    "last month": ("month", 1),
}

Span = tuple[datetime, datetime]

# A capital M may mean months, so it is no unit.
_AGE = re.compile(r"(\d{1,6}) ?(m|(?i:min|minutes?|h|hours?|d|days?|w|weeks?))(?i: ago)?", re.ASCII)
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DATE = re.compile(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?(?!\d)", re.ASCII)
_GRAIN_FORMS = {
    "hour": (re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d.*"), "2026-12-01T09"),
    "day": (re.compile(r"\d{4}-\d\d-\d\d"), "2026-12-01"),
    "week": (re.compile(r"\d{4}-(\d\d-\d\d|W\d\d)"), "2026-12-07"),
    "month": (re.compile(r"\d{4}-\d\d"), "2026-12"),
}


def parse_zone(name: str | None) -> tzinfo:
    name = (name or "").strip().lower().replace(" ", "_")
    if name in ("", "utc", "z"):
        return UTC
    if name not in _zone_names():
        raise BadQuery("zone: expected a time zone's name, such as Europe/Paris")
    return _zone(_zone_names()[name])


def parse_age(text: str) -> timedelta | None:
    """Such as `30m`, `7D` or `2 weeks`. None if it is no age."""
    age = _AGE.fullmatch(text.strip())
    return timedelta(**{_UNITS[age[2][0].lower()]: int(age[1])}) if age else None


def parse_time(text: str, zone: tzinfo, now: datetime, name: str = "since") -> datetime:
    """A time, in `zone` unless it has an offset; the start of a date or a period; or a time ago. In UTC."""
    try:
        if (age := parse_age(text)) is not None:
            return now - age
        if named := _named(text, zone, now):
            return named[0]
        # A URL turns an offset's bare + into a space.
        text = re.sub(r"(T[\d:.]+) (\d\d:\d\d)$", r"\1+\2", _tidied(text))
        moment = datetime.fromisoformat(f"{text}-01" if _GRAIN_FORMS["month"][0].fullmatch(text) else text)
        return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
    except (ValueError, OverflowError):
        raise BadQuery(
            f"{name}: expected a date (2026-12-01), a time (2026-12-01T09:30:00Z), an age (30m, 24h, 7d) "
            "or a period (yesterday, last week)"
        ) from None


def parse_period(text: str, zone: tzinfo, now: datetime) -> Span:
    """The start and the end of a named period, a month or a day."""
    grain = "month" if _GRAIN_FORMS["month"][0].fullmatch(_tidied(text)) else "day"
    try:
        return _named(text, zone, now) or span(grain, text, zone)
    except BadQuery:
        raise BadQuery(f"period: expected a month (2026-12), a date, or {', '.join(NAMED_PERIODS)}") from None


def span(grain: str, text: str, zone: tzinfo) -> Span:
    """The start and the end of the hour, day, week or month that `text` names."""
    form, example = _GRAIN_FORMS[grain]
    try:
        if not (form.fullmatch(_tidied(text)) or NAMED_PERIODS.get(_as_a_name(text), "-")[0] == grain):
            raise ValueError
        start = parse_time(text, zone, datetime.now(UTC))
        if grain != "hour":
            return period_around(start, grain, zone)
        start = start.astimezone(zone).replace(minute=0, second=0, microsecond=0).astimezone(UTC)
        return start, start + timedelta(hours=1)
    except (BadQuery, ValueError, OverflowError):
        raise BadQuery(f"where: expected {grain}:{example}") from None


def period_around(moment: datetime, period: str, zone: tzinfo) -> Span:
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


def _named(text: str, zone: tzinfo, now: datetime) -> Span | None:
    if _as_a_name(text) not in NAMED_PERIODS:
        return None
    grain, back = NAMED_PERIODS[_as_a_name(text)]
    current = period_around(now, grain, zone)
    return period_around(current[0] - timedelta(seconds=1), grain, zone) if back else current


def _as_a_name(text: str) -> str:
    return re.sub(r"[-_\s]+", " ", text[:64].strip().lower())


def _tidied(text: str) -> str:
    """With a date such as 2026/12/1 in its ISO form."""
    text = text.strip()[:64].upper()
    if found := _DATE.match(text):
        return "-".join(part.zfill(2) for part in found.groups() if part) + text[found.end() :]
    return text


def _midnight(day: date, zone: tzinfo) -> datetime:
    return datetime(day.year, day.month, day.day, tzinfo=zone).astimezone(UTC)


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in (files("tzdata") / "zones").read_text().split()}


@cache
def _zone(name: str) -> tzinfo:
    """From the `tzdata` package. The system's own rules may be old, and differ between machines."""
    with (files("tzdata") / "zoneinfo" / name).open("rb") as file:
        return ZoneInfo.from_file(file, name)
