"""The JSON API."""

from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any, TypeVar

import msgspec
from aiohttp import web

from turnstream.errors import BadQuery
from turnstream.reports import exports, sessions, turns
from turnstream.reports.hints import hints, values_of
from turnstream.reports.overview import overview
from turnstream.reports.query import LABEL, Query
from turnstream.reports.reporting import ANSWERS as ABOUT_COSTS
from turnstream.reports.sums import FIELDS, ReportSums, Row
from turnstream.store.database import Snapshot
from turnstream.web.serve import parameters
from turnstream.web.serve.answers import ANSWERS, check_sees_costs
from turnstream.web.serve.overload import FileAnswer, spool
from turnstream.web.serve.periods import Period
from turnstream.web.serve.sign_in import VIEWER

T = TypeVar("T")

routes = web.RouteTableDef()

ANY_ID = r"{id:[\s\S]+}"
MEDIA_TYPES = {
    "json": "application/json",
    "csv": "text/csv; charset=utf-8",
    "parquet": "application/vnd.apache.parquet",
}
ANY_ABOUT_COSTS = f"{{question:{'|'.join(ABOUT_COSTS)}}}"

_VALUES = 200


def as_json(body: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


def answer(request: web.Request, body: Row) -> web.Response:
    viewer = request[VIEWER]
    body = _without_money(msgspec.to_builtins(body)) if viewer.hides_costs else body
    return as_json(body | {"freshness": request.app[ANSWERS].freshness(viewer)})


async def ask(request: web.Request, question: Callable[[Snapshot], T]) -> T:
    return await request.app[ANSWERS].ask(request[VIEWER], question)


def order_of_turns(request: web.Request) -> str:
    order = parameters.choice(request, "sort", *turns.ORDERS)
    if order == "cost":
        check_sees_costs(request[VIEWER])
    return order


def download_headers(name: str, format: str) -> dict[str, str]:
    return {
        "Content-Type": MEDIA_TYPES[format],
        "Content-Disposition": f'attachment; filename="{name}.{format}"',
    }


@routes.get("/api/usage")
async def usage(request: web.Request) -> web.StreamResponse:
    query, viewer = parameters.query(request, "by", "format"), request[VIEWER]
    format = parameters.choice(request, "format", *MEDIA_TYPES)
    fields = [name for name in FIELDS if not _is_money(name)] if viewer.hides_costs else FIELDS

    def written(snapshot: Snapshot) -> IO[bytes]:
        notes = {"hints": [hint.text for hint in hints(snapshot, query)]}
        file, batches = spool(), ReportSums(snapshot, query).limited_batches()
        if format == "json":
            freshness = request.app[ANSWERS].freshness(viewer)
            _write_json(file, [*query.by, *fields], batches, notes | {"freshness": freshness})
        else:
            exports.WRITERS[format](file, query.by, batches, fields)
        return file

    headers = download_headers(_file_name(Period(request.query)), format)
    return FileAnswer(
        await ask(request, written), {"Content-Type": MEDIA_TYPES[format]} if format == "json" else headers
    )


@routes.get("/api/overview")
async def first_page(request: web.Request) -> web.Response:
    query = parameters.query(request, "by")
    found = await ask(request, lambda snapshot: overview(snapshot, query))
    failures = [{"failure_cause": cause, "turns": count} for cause, count in found.failures.items()]
    return answer(request, vars(found) | {"failures": failures})


@routes.get(f"/api/{ANY_ABOUT_COSTS}")
async def about_costs(request: web.Request) -> web.Response:
    check_sees_costs(request[VIEWER])
    query, question = parameters.query(request, "by"), ABOUT_COSTS[request.match_info["question"]]
    return answer(request, vars(await ask(request, lambda snapshot: question(snapshot, query))))


@routes.get("/api/values")
async def values(request: web.Request) -> web.Response:
    query, limit = parameters.query(request, "key", "limit"), parameters.limit(request, _VALUES)
    keys = Query.parse([request.query.get("key", "")]).by
    if len(keys) != 1 or not (
        keys[0].startswith(LABEL) or keys[0] in ("model", "provider", "session", "status")
    ):
        raise BadQuery("key: expected one label, or model, provider, session or status")
    # A second value of the same key widens a filter, so offer those that it leaves out too.
    others = Query(
        (),
        {key: one for key, one in query.where.items() if key != keys[0]},
        query.since,
        query.until,
        query.zone,
    )
    return answer(request, {"values": await ask(request, lambda one: values_of(one, keys[0], limit, others))})


@routes.get("/api/turns")
async def turn_list(request: web.Request) -> web.Response:
    query, order = parameters.query(request, "sort", "limit", "offset"), order_of_turns(request)
    limit, offset = parameters.limit(request), parameters.offset(request)
    rows = await ask(request, lambda snapshot: turns.listed(snapshot, query, order, limit + 1, offset))
    return _page(request, rows, limit, offset)


@routes.get(f"/api/turns/{ANY_ID}")
async def turn(request: web.Request) -> web.Response:
    return answer(request, await request.app[ANSWERS].turn(request[VIEWER], parameters.named_id(request)))


@routes.get("/api/sessions")
async def session_list(request: web.Request) -> web.Response:
    query, percent = parameters.query(request, "percent", "limit", "offset"), parameters.percent(request)
    limit, offset = parameters.limit(request), parameters.offset(request)
    rows = await ask(request, lambda one: sessions.near_their_window(one, query, percent, limit + 1, offset))
    return _page(request, rows, limit, offset)


@routes.get(f"/api/sessions/{ANY_ID}")
async def session(request: web.Request) -> web.Response:
    return answer(request, await request.app[ANSWERS].session(request[VIEWER], parameters.named_id(request)))


@routes.get("/api/budgets")
async def budgets(request: web.Request) -> web.Response:
    check_sees_costs(request[VIEWER])
    parameters.allow(request, "limit", "offset")
    limit, offset = (
        parameters.limit(request) if "limit" in request.query else None,
        parameters.offset(request),
    )
    statuses = await ask(request, lambda snapshot: request.app[ANSWERS].budgets(snapshot, limit, offset))
    return answer(request, {"rows": [spend for status in statuses for spend in status.spends]})


def _page(request: web.Request, rows: list[Row], limit: int, offset: int) -> web.Response:
    """`rows` holds one more than the page, if there is one more."""
    return answer(request, {"rows": rows[:limit], "next_offset": offset + limit if rows[limit:] else None})


def _write_json(file: IO[bytes], names: Sequence[str], batches: Iterable[list[Row]], rest: Row) -> None:
    """A batch at a time, since all of a large answer's rows would take many times its size in memory."""
    file.write(b'{"rows":[')
    for number, rows in enumerate(batches):
        shown = rows if len(names) == len(rows[0]) else [{name: row[name] for name in names} for row in rows]
        file.write(b"," * (number > 0) + msgspec.json.encode(shown)[1:-1])
    file.write(b"]," + msgspec.json.encode(rest)[1:])


def _file_name(period: Period) -> str:
    first, last = period.first_day, period.last_day
    if first and last:
        return f"usage-{first}" if first == last else f"usage-{first}-to-{last}"
    return f"usage-since-{first}" if first else f"usage-up-to-{last}" if last else "usage-all-time"


def _is_money(name: str) -> bool:
    return name.endswith("_nano_usd") and not name.startswith(LABEL)


def _without_money(value: Any) -> Any:
    """The store has blanked these fields. Leaving them out keeps anyone from reading the blanks as $0."""
    if isinstance(value, list | tuple):
        return list(map(_without_money, value))
    if not isinstance(value, dict):
        return value
    return {
        name: one if name == "labels" else _without_money(one)
        for name, one in value.items()
        if not _is_money(name)
    }
