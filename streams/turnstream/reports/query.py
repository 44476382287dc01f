"""A question about usage, read from the words of a URL or a command line."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from typing import Self

from turnstream.errors import BadQuery
from turnstream.model.limits import MAX_NAME_BYTES
from turnstream.model.times import quarter_of
from turnstream.reports.periods import GRAINS as GRAINS
from turnstream.reports.periods import parse_age, parse_period, parse_time, span
from turnstream.reports.periods import parse_zone as parse_zone

LABEL = "label."
KEYS = ("model", "provider", "session", "status", *GRAINS)
FILTER_KEYS = (*KEYS, "job", "parent", "unknown")
STATUSES = ("completed", "failed", "cancelled", "uncertain", "abandoned", "open")
MAX_KEYS = 6
MAX_FILTERS = 32

# A name or a value may be a JSON string, and can then hold anything.
_QUOTED_KEY = r'\s*(?i:label)\."(?:[^"\\]|\\.)*"\s*'
_KEY_IN_A_LIST = re.compile(rf"(?:^|,)({_QUOTED_KEY}(?=,|$)|[^,]*)", re.DOTALL)
# A label's name may hold an equals sign, so that parts a filter only if no colon does.
_FILTER = re.compile(rf"({_QUOTED_KEY}|\s*(?i:label)\.[^:]*(?=:)|[^:=]*)[:=](.*)", re.DOTALL)


@dataclass(frozen=True)
class Query:
    """Calls from `since` up to but not including `until` that match `where`, grouped `by` some keys."""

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
        period: str | None = None,
    ) -> Self:
        """Raises `BadQuery`."""
        place, now = parse_zone(zone), datetime.now(UTC)
        named = (key for text in by for key in _KEY_IN_A_LIST.findall(text) if key.strip())
        keys = tuple(dict.fromkeys(_key(key, "by", KEYS) for key in named))
        if len(keys) > MAX_KEYS:
            raise BadQuery(f"by: expected at most {MAX_KEYS} keys")
        start, end = _edge(since, place, now, "since"), _edge(until, place, now, "until")
        if period and (start or end):
            raise BadQuery("period: expected it in place of since and until")
        if period:
            start, end = parse_period(period, place, now)
        if start and end and start >= end:
            raise BadQuery("until: expected a time after since; a period does not include its end")
        return cls(keys, parse_where(where, place), start, end, place)


def parse_where(filters: Iterable[str], zone: tzinfo = UTC) -> dict[str, tuple[str, ...]]:
    """Each `KEY:VALUE`. A key that is given twice matches either value; an empty value matches none set."""
    where: dict[str, tuple[str, ...]] = {}
    for count, text in enumerate(filter(str.strip, filters), 1):
        if count > MAX_FILTERS:
            raise BadQuery(f"where: expected at most {MAX_FILTERS} filters")
        if not (parts := _FILTER.fullmatch(text)):
            raise BadQuery("where: expected KEY:VALUE, such as label.customer:acme")
        key, value = _key(parts[1], "where", FILTER_KEYS), _unquoted(parts[2])
        if key in GRAINS:
            span(key, value, zone)
        if key in ("status", "unknown"):
            value = value.lower().replace("canceled", "cancelled")
        if key == "status" and value not in STATUSES:
            raise BadQuery(f"where: expected a status of {', '.join(STATUSES)}")
        where[key] = (*where.get(key, ()), checked_name(value, "where"))
    return where


def key_text(key: str) -> str:
    """The key as `Query.parse` reads it."""
    return LABEL + _quoted(key.removeprefix(LABEL), ":,") if key.startswith(LABEL) else key


def filter_text(key: str, value: str | None) -> str:
    """The filter as `Query.parse` reads it."""
    return f"{key_text(key)}:{_quoted(value or '')}"


def checked_name(text: str, what: str) -> str:
    """An id or a label, if a summary could hold it."""
    with suppress(UnicodeEncodeError):
        if len(text.encode()) <= MAX_NAME_BYTES:
            return text
    raise BadQuery(f"{what}: expected at most {MAX_NAME_BYTES} bytes of UTF-8")


def _edge(text: str | None, zone: tzinfo, now: datetime, name: str) -> datetime | None:
    """An age goes back to a whole quarter of an hour, so that it cuts through no line."""
    if not (text and text.strip()):
        return None
    moment = parse_time(text, zone, now, name)
    return moment if parse_age(text) is None else quarter_of(moment)


def _key(text: str, what: str, keys: tuple[str, ...]) -> str:
    """A word that is none of our keys is the name of a label."""
    text = text.strip()
    if text.lower() in keys:
        return text.lower()
    has_prefix = text.lower().startswith(LABEL)
    name = _unquoted(text[len(LABEL) :] if has_prefix else text)
    if not name or (not has_prefix and name.lower() in FILTER_KEYS):
        raise BadQuery(f"{what}: expected label.NAME or one of {', '.join(keys)}")
    return LABEL + checked_name(name, what)


def _unquoted(text: str) -> str:
    text = text.strip()
    if text.startswith('"'):
        with suppress(ValueError):
            return str(json.loads(text))
    return text


def _quoted(text: str, special: str = "") -> str:
    is_plain = text == text.strip() and not text.startswith('"') and not set(text) & set(special)
    return text if is_plain else json.dumps(text, ensure_ascii=False)
