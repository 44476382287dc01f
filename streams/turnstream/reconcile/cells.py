"""Numbers and dates in a report, as a provider writes them or a spreadsheet saves them again."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct

from turnstream.errors import TurnstreamError
from turnstream.model.times import to_millis

DateOrder = Literal["dmy", "mdy"]

_EMPTY = (None, "", "--", "-")
_NUMBER = re.compile(r"[-+]?(\d{1,30}\.?\d{0,40}|\.\d{1,40})(E[-+]?\d{1,2})?", re.IGNORECASE | re.ASCII)
# As providers write them. Three decimals could be a group of thousands.
_is_plain_count = re.compile(r"\d{1,30}", re.ASCII).fullmatch
_is_plain_amount = re.compile(r"\d{1,30}(\.(\d{1,2}|\d{4,40}))?", re.ASCII).fullmatch
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([.,])\d{3})(?:\1\d{3})*", re.ASCII)
_DECORATION = re.compile(r"[\s$'’]|USD")  # noqa: RUF001 - a Swiss thousands separator
_LOCAL_DATE = re.compile(
    r"(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d\d)(?:[ T]0?0:00(?::00)?| 12:00(?::00)? AM)?", re.ASCII
)
_UNIX_SECONDS = range(10**9, 10**10)


class Row(Struct, frozen=True):
    """One row of a CSV file, or one result of a reply with its nested members as `outer_inner`."""

    values: Mapping[str, Any]
    place: str
    """The file and the line, for errors."""
    has_decimal_commas: bool = False
    date_order: DateOrder | None = None

    def text(self, name: str) -> str | None:
        value = self.values.get(name)
        return None if value in _EMPTY else " ".join(str(value).split())

    @property
    def is_idle(self) -> bool:
        """It has only the times of a period in which nothing was used."""
        return all(name.startswith(("start", "end")) or self.text(name) is None for name in self.values)

    def count(self, *names: str) -> int:
        """The sum of these columns. One that is empty or missing is 0."""
        total = 0
        for name in names:
            if _is_plain_count(text := self.text(name) or "0"):
                total += int(text)
                continue
            text = _DECORATION.sub("", text)
            number = self._number(name, re.sub("[.,]", "", text) if _GROUPED.fullmatch(text) else text)
            if number < 0 or number != int(number):
                raise self.error(name, "a count")
            if isinstance(self.values.get(name), str) and int(number.as_tuple().exponent) > 0:
                raise self.error(
                    name, "all of its digits, which a spreadsheet has dropped; use the original file"
                )
            total += int(number)
        return total

    def amount(self, *names: str) -> Decimal:
        total = Decimal(0)
        for name in names:
            if _is_plain_amount(text := self.text(name) or "0"):
                total += Decimal(text)
                continue
            text = _DECORATION.sub("", text)
            if (grouped := _GROUPED.fullmatch(text)) and (grouped[1] == ".") == self.has_decimal_commas:
                text = text.replace(grouped[1], "")
            total += self._number(name, text)
        return total

    def time(self, name: str) -> int:
        """In milliseconds. Without a zone, it is UTC."""
        text = self.text(name) or ""
        with suppress(ValueError):
            if local := _LOCAL_DATE.fullmatch(text):
                return self._local_date(name, local)
        with suppress(ValueError, OverflowError, TurnstreamError):
            if not re.match(r"\d{4}[-/]", text):
                if (seconds := self.count(name)) in _UNIX_SECONDS:
                    return seconds * 1000
            else:
                moment = datetime.fromisoformat(text.replace("/", "-"))
                if (
                    millis := to_millis(moment.replace(tzinfo=moment.tzinfo or UTC))
                ) // 1000 in _UNIX_SECONDS:
                    return millis
        raise self.error(name, "a date such as 2026-12-01")

    def error(self, name: str, expected: str) -> TurnstreamError:
        return TurnstreamError(
            f"{self.place}: {name} is {str(self.values.get(name, ''))[:40]!r}; expected {expected}"
        )

    def _number(self, name: str, text: str) -> Decimal:
        if "," in text and "." in text:  # the first of the two groups the thousands
            text = text.replace(min(",.", key=text.index), "")
        if not _NUMBER.fullmatch(text := text.replace(",", ".")):
            raise self.error(name, "a number")
        return Decimal(text)

    def _local_date(self, name: str, found: re.Match[str]) -> int:
        first, second, year = int(found[1]), int(found[3]), int(found[4])
        if not (self.date_order or first == second):
            raise self.error(
                name, "to be told whether the day or the month is first: add --date-order dmy or mdy"
            )
        day, month = (first, second) if self.date_order == "dmy" else (second, first)
        return to_millis(datetime(2000 + year % 100, month, day, tzinfo=UTC))


def date_order_of(texts: Iterable[str]) -> DateOrder | None:
    """What one of a file's dates proves, if any does."""
    for found in filter(None, map(_LOCAL_DATE.fullmatch, texts)):
        if int(found[1]) > 12 or int(found[3]) > 12 or found[2] == ".":
            return "mdy" if int(found[3]) > 12 else "dmy"
    return None
