"""A request's parameters, checked. The API refuses one that is misspelt: ignoring it would give a wrong sum.

The page goes on without it and says so, since it shows the filters that are in effect.
"""

from aiohttp import web

from turnstream.errors import BadQuery
from turnstream.reports.query import Query

PAGE_ROWS = 50
OF_A_QUERY = ("since", "until", "period", "zone", "where")
IGNORED = web.RequestKey("ignored", list[str])

_REPEATABLE = ("by", "where")
_ADDED_BY_TRACKERS = ("utm_", "fbclid", "gclid", "mc_", "_hs")
_MAX_LIMIT = 1000
_MAX_OFFSET = 50_000
_NEAR_PERCENT = 80


def is_api(request: web.Request) -> bool:
    return request.path.startswith("/api/")


def allow(request: web.Request, *names: str) -> None:
    """Every view of the page takes a period and filters, if only to hand them on to the next."""
    names = names if is_api(request) else (*names, *OF_A_QUERY)
    others = [one for one in dict.fromkeys(request.query) if one not in names]
    request[IGNORED] = [one for one in others if not one.startswith(_ADDED_BY_TRACKERS)]
    if request[IGNORED] and is_api(request):
        raise BadQuery(f"expected only these parameters: {', '.join(names) or 'none'}")
    for name in names:
        if name not in _REPEATABLE and len(set(request.query.getall(name, ()))) > 1:
            raise BadQuery(f"{name}: expected it once")


def query(request: web.Request, *others: str) -> Query:
    """`others` names the view's own parameters."""
    allow(request, *others, *OF_A_QUERY)
    given = request.query
    return Query.parse(
        given.getall("by", ()) if "by" in others else (),
        given.getall("where", ()),
        given.get("since"),
        given.get("until"),
        given.get("zone"),
        given.get("period"),
    )


def limit(request: web.Request, default: int = PAGE_ROWS) -> int:
    return _number(request, "limit", default, 1, _MAX_LIMIT)


def offset(request: web.Request) -> int:
    return _number(request, "offset", 0, 0, _MAX_OFFSET)


def percent(request: web.Request) -> int:
    return _number(request, "percent", _NEAR_PERCENT, 0, 1000)


def choice(request: web.Request, name: str, *choices: str) -> str:
    """The first is the default."""
    chosen = request.query.get(name, "").strip().lower() or choices[0]
    if chosen not in choices:
        raise BadQuery(f"{name}: expected one of {', '.join(choices)}")
    return chosen


def named_id(request: web.Request) -> str:
    """From the path; or from `id`, since a browser takes the ids `.` and `..` out of a path."""
    allow(request, "id")
    return request.query.get("id") or request.match_info["id"]


def _number(request: web.Request, name: str, default: int, least: int, most: int) -> int:
    text = request.query.get(name, "").strip() or str(default)
    if not (text.isascii() and text.isdigit() and len(text) < 10 and least <= int(text) <= most):
        raise BadQuery(f"{name}: expected a whole number from {least} to {most:,}")
    return int(text)
