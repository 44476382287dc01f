"""Months, named like 2026-12. Their names sort in the order of time."""

import re
from collections.abc import Iterator
from datetime import datetime, tzinfo

from turnstream.errors import BadQuery
from turnstream.reports.periods import span

_MONTH = re.compile(r"[2-8]\d{3}-(0[1-9]|1[0-2])", re.ASCII)


def checked_month(text: str) -> str:
    if not _MONTH.fullmatch(text):
        raise BadQuery("expected a month, such as 2026-12")
    return text


def start_of(month: str, zone: tzinfo) -> datetime:
    return span("month", month, zone)[0]


def end_of(month: str, zone: tzinfo) -> datetime:
    return span("month", month, zone)[1]


def month_of(moment: datetime, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m}"


def shifted(month: str, months: int) -> str:
    year, index = divmod(12 * int(month[:4]) + int(month[5:]) - 1 + months, 12)
    return f"{year}-{index + 1:02}"


def from_to(first: str, last: str) -> Iterator[str]:
    while first <= last:
        yield first
        first = shifted(first, 1)
