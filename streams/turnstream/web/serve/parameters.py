"""A request's parameters, checked. One that is misspelt is refused: ignoring it would give a wrong sum."""

from aiohttp import web

from turnstream.errors import BadQuery
from turnstream.reports.query import Query

PAGE_ROWS = 50

_OF_A_QUERY = ("where", "since", "until", "zone")
_REPEATABLE = ("by", "where")
_MAX_LIMIT = 1000
_MAX_OFFSET = 50_000
_NEAR_PERCENT = 80


def allow(request: web.Request, *names: str) -> None:
    for name in request.query:
        if name not in names:
            raise BadQuery(f"expected only these parameters: {', '.join(names) or 'none'}")
        if name not in _REPEATABLE and len(request.query.getall(name)) > 1:
            raise BadQuery(f"{name}: expected it once")


def query(request: web.Request, *others: str) -> Query:
    """`others` names the view's own parameters."""
    allow(request, *others, *_OF_A_QUERY)
    given = request.query
    return Query.parse(
        given.getall("by", ()),
        given.getall("where", ()),
        given.get("since"),
        given.get("until"),
        given.get("zone"),
    )


def limit(request: web.Request) -> int:
    return _number(request, "limit", PAGE_ROWS, 1, _MAX_LIMIT)


def offset(request: web.Request) -> int:
    return _number(request, "offset", 0, 0, _MAX_OFFSET)


def percent(request: web.Request) -> int:
    return _number(request, "percent", _NEAR_PERCENT, 0, 1000)


def choice(request: web.Request, name: str, *choices: str) -> str:
    """The first is the default."""
    chosen = request.query.get(name) or choices[0]
    if chosen not in choices:
        raise BadQuery(f"{name}: expected one of {', '.join(choices)}")
    return chosen


def named_id(request: web.Request, *others: str) -> str:
    """From the path; or from `id`, since a browser takes the ids `.` and `..` out of a path."""
    allow(request, "id", *others)
    return request.query.get("id") or request.match_info["id"]


def _number(request: web.Request, name: str, default: int, least: int, most: int) -> int:
    text = request.query.get(name) or str(default)
    if not (text.isascii() and text.isdigit() and len(text) < 10 and least <= int(text) <= most):
        raise BadQuery(f"{name}: expected a whole number from {least} to {most:,}")
    return int(text)
