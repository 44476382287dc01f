"""Templates, and what every one of them is given."""

from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from aiohttp import web

from turnstream.model.money import dollars
from turnstream.reports import turns, words
from turnstream.reports.query import LABEL
from turnstream.web.serve import charts, parameters
from turnstream.web.serve.answers import ANSWERS
from turnstream.web.serve.sign_in import SIGN_IN

_SHARED = ("since", "until", "zone", "where")

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"words": words, "charts": charts, "dollars": dollars, "WHY": turns.WHY}
_TEMPLATES.globals |= {"PAGE_ROWS": parameters.PAGE_ROWS}


class View:
    """A request, as its template sees it. Links keep its period and filters."""

    def __init__(self, request: web.Request, zone: tzinfo) -> None:
        self.path = request.path
        self.given = request.query
        self.zone = zone
        self.is_signed_in = request.app[SIGN_IN].cookie in request.cookies
        self._answers = request.app[ANSWERS]
        self.freshness = self._answers.freshness()
        self.filters = [one for one in request.query.getall("where", ()) if one]

    @property
    def keys(self) -> list[str]:
        """What one can group and filter by, apart from sessions and times."""
        names = self._answers.store.contents.label_names
        return [*(LABEL + name for name in names if name), "model", "provider", "status"]

    @property
    def is_narrowed(self) -> bool:
        return any(self.given.get(name) for name in ("since", "until", "where"))

    @property
    def has_usual_period(self) -> bool:
        given = self.given.get("since", ""), self.given.get("until", "")
        return any(period[1:] == given for period in self.periods())

    def to(self, path: str, **changes: Any) -> str:
        return _url(path, {name: self.given.getall(name, ()) for name in _SHARED} | changes)

    def again(self, **changes: Any) -> str:
        """This view from its first page, with these parameters changed."""
        kept = {name: self.given.getall(name) for name in self.given if name != "offset"}
        return _url(self.path, kept | changes)

    def narrowed(self, path: str, values: dict[str, str | None], **changes: Any) -> str:
        others = [one for one in self.filters if one.partition(":")[0] not in values]
        return self.to(
            path, where=[*others, *(f"{key}:{one or ''}" for key, one in values.items())], **changes
        )

    def of(self, kind: str, id: str) -> str:
        """The page of one of the `turns` or `sessions`."""
        zone = self.given.get("zone")
        if id in (".", ".."):
            return _url(f"/{kind}/-", {"id": id, "zone": zone})
        return _url(f"/{kind}/{quote(id, safe='')}", {"zone": zone})

    def periods(self) -> list[tuple[str, str, str]]:
        """The name, `since` and `until` of each usual period."""
        first = datetime.now(self.zone).replace(day=1)
        month, last_month = f"{first:%Y-%m-%d}", f"{first - timedelta(days=1):%Y-%m}-01"
        return [
            *(("24 hours", "24h", ""), ("7 days", "7d", ""), ("30 days", "30d", "")),
            *(("This month", month, ""), ("Last month", last_month, month), ("All", "", "")),
        ]

    def time(self, moment: datetime | None, form: str = "%d %b %Y, %H:%M") -> str:
        try:
            return moment.astimezone(self.zone).strftime(form) if moment else words.UNKNOWN
        except OverflowError:  # the first or last day that a record can hold
            return str(moment)


def render(
    request: web.Request, template: str, *, zone: tzinfo = UTC, status: int = 200, **values: Any
) -> web.Response:
    text = _TEMPLATES.get_template(f"{template}.html").render(view=View(request, zone), **values)
    return web.Response(
        body=text.encode(errors="replace"), status=status, content_type="text/html", charset="utf-8"
    )


def _url(path: str, values: dict[str, Any]) -> str:
    query = urlencode(
        {name: value for name, value in values.items() if value}, doseq=True, safe=":,", errors="replace"
    )
    return f"{path}?{query}" if query else path
