"""A request as its template sees it: who asks, what was asked, and links that keep the period and filters."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

from aiohttp import web

from turnstream.errors import BadQuery
from turnstream.reports import words
from turnstream.reports.overview import Series
from turnstream.reports.query import LABEL, Query, filter_text, key_text, parse_where
from turnstream.web.serve.answers import ANSWERS
from turnstream.web.serve.colours import colours_of
from turnstream.web.serve.parameters import IGNORED, OF_A_QUERY
from turnstream.web.serve.periods import Period, dates_in_words
from turnstream.web.serve.sign_in import SIGN_IN, VIEWER
from turnstream.web.serve.tokens import Viewer

QUESTIONS = {"/": "Spend", "/changes": "What changed", "/turn-costs": "Per turn", "/cache": "Cache"}
FILTERED_VIEWS = {
    "/": "Overview",
    "/changes": "What changed",
    "/turn-costs": "Cost per turn",
    "/cache": "Cache",
    "/usage": "Report",
    "/turns": "Turns",
    "/running": "Running",
    "/sessions": "Sessions",
}

_TABS = {
    "/": "Overview",
    "/usage": "Report",
    "/turns": "Turns",
    "/running": "Running",
    "/sessions": "Sessions",
    "/budgets": "Budgets",
    "/statements": "Statements",
}
_OF_ONE_VIEW = ("by", "sort", "percent", "name", "month")


class View:
    def __init__(self, request: web.Request, label_names: Sequence[str] = ()) -> None:
        answers = request.app[ANSWERS]
        self.path, self.given = request.path, request.query
        self.viewer = request.get(VIEWER) or Viewer(hides_costs=True)
        self.shows_costs = not self.viewer.hides_costs
        self.is_signed_in = request.app[SIGN_IN].cookie in request.cookies
        self.reads_files, self.has_archive = answers.store.is_final, answers.has_archive
        self.freshness = answers.freshness(self.viewer)
        self.ignored = request.get(IGNORED, [])
        self.period = Period(request.query)
        self.zone = self.period.zone
        self.filters = [one for one in request.query.getall("where", ()) if one.strip()]
        self.keys = [*(LABEL + name for name in label_names if name), "model", "provider", "status"]
        """What one can group and filter by, apart from sessions and times."""

    @property
    def tabs(self) -> list[tuple[str, str]]:
        absent = {
            "/running": self.reads_files,
            "/budgets": not self.shows_costs,
            "/statements": not self.shows_costs
            or self.reads_files
            or (self.viewer.is_customer and not self.has_archive),
        }
        return [(path, name) for path, name in _TABS.items() if not absent.get(path)]

    @property
    def tab(self) -> str:
        return "/" if self.path in QUESTIONS else "/" + self.path.split("/")[1]

    @property
    def has_period(self) -> bool:
        return self.path in FILTERED_VIEWS and self.path != "/running"

    @property
    def questions(self) -> list[tuple[str, str]]:
        return list(QUESTIONS.items()) if self.shows_costs else []

    @property
    def largest_first(self) -> str | None:
        return "cost" if self.shows_costs else None

    @property
    def is_narrowed(self) -> bool:
        return bool(self.filters or self.period.since or self.period.until)

    @property
    def shared(self) -> list[tuple[str, str]]:
        """The parameters that go along to other views."""
        return [(name, value) for name, value in self.given.items() if name in OF_A_QUERY and value]

    @property
    def kept(self) -> list[tuple[str, str]]:
        """Those that a form of this view keeps."""
        return [*((name, value) for name, value in self.given.items() if name in _OF_ONE_VIEW), *self.shared]

    @cached_property
    def bad_filter(self) -> str | None:
        """The first that cannot be read. The form offers it again, to be corrected."""
        for text in self.filters:
            try:
                parse_where([text], self.zone)
            except BadQuery:
                return text
        return None

    def parts_of(self, text: str) -> tuple[str, str]:
        """The key and the value of a filter, even of one that cannot be read."""
        with suppress(BadQuery, ValueError):
            ((key, (value,)),) = parse_where([text], self.zone).items()
            return key, value
        key, _, value = text.partition(":")
        return key, value

    def to(self, path: str, **changes: Any) -> str:
        return _url(path, {name: self.given.getall(name, ()) for name in OF_A_QUERY} | changes)

    def again(self, **changes: Any) -> str:
        """This view from its first page, with these parameters changed."""
        own = {name: self.given.getall(name, ()) for name in _OF_ONE_VIEW if name not in self.ignored}
        return self.to(self.path, **own | changes)

    def narrowed(self, path: str, values: dict[str, str | None], **changes: Any) -> str:
        others = [one for one in self.filters if self.parts_of(one)[0] not in values]
        return self.to(path, where=[*others, *map(filter_text, values, values.values())], **changes)

    def only(self, path: str, key: str | None = None, value: str | None = None, **changes: Any) -> str:
        """At any time, and with no other filter."""
        where = {"where": filter_text(key, value), "zone": self.given.get("zone")} if key else {}
        return _url(path, where | changes)

    def corrected(self, wrong: str, better: str) -> str:
        """With a key or a filter in place of one that no turn has."""
        keys = map(key_text, Query.parse(self.given.getall("by", ())).by)
        filters = (filter_text(*self.parts_of(one)) for one in self.filters)
        by, where = ([better if one == wrong else one for one in texts] for texts in (keys, filters))
        return self.again(by=",".join(by), where=where)

    def of(self, kind: str, id: str) -> str:
        """The page of one of the `turns` or `sessions`."""
        return self.to(f"/{kind}/-", id=id) if id in (".", "..") else self.to(f"/{kind}/{quote(id, safe='')}")

    def colours(self, key: str, series: Sequence[Series]) -> list[int | str]:
        values = [one.value for one in series if not one.is_the_rest]
        colours = iter(colours_of((self.viewer.label, self.viewer.value, key), values))
        return ["rest" if one.is_the_rest else next(colours) for one in series]

    def dates(self, since: datetime | None, until: datetime | None) -> str:
        return dates_in_words(since, until, self.zone)

    def time(self, moment: datetime | None, form: str = "%d %b %Y, %H:%M") -> str:
        try:
            return moment.astimezone(self.zone).strftime(form) if moment else words.UNKNOWN
        except OverflowError:  # the first or last day that a record can hold
            return str(moment)


def _url(path: str, values: dict[str, Any]) -> str:
    query = urlencode(
        {name: value for name, value in values.items() if value}, doseq=True, safe=":,", errors="replace"
    )
    return f"{path}?{query}" if query else path
