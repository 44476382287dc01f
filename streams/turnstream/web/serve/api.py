"""The JSON API."""

import io

import msgspec
from aiohttp import web

from turnstream.reports import exports, turns
from turnstream.reports.overview import overview
from turnstream.reports.sums import Row, Sums
from turnstream.store.database import Snapshot
from turnstream.web.serve import parameters
from turnstream.web.serve.answers import ANSWERS

routes = web.RouteTableDef()

ANY_ID = r"{id:[\s\S]+}"

_FILES = {
    "csv": (exports.write_csv, "text/csv; charset=utf-8"),
    "parquet": (exports.write_parquet, "application/vnd.apache.parquet"),
}


def as_json(body: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


def _answer(request: web.Request, body: Row) -> web.Response:
    return as_json(body | {"freshness": request.app[ANSWERS].freshness()})


def _page(request: web.Request, rows: list[Row], limit: int, offset: int) -> web.Response:
    """`rows` holds one more than the page, if there is one more."""
    return _answer(request, {"rows": rows[:limit], "next_offset": offset + limit if rows[limit:] else None})


@routes.get("/api/usage")
async def usage(request: web.Request) -> web.Response:
    query = parameters.query(request, "by", "format")
    format = parameters.choice(request, "format", "json", *_FILES)
    if format == "json":
        rows = await request.app[ANSWERS].ask(lambda snapshot: Sums(snapshot, query).rows())
        return _answer(request, {"rows": rows})
    write, content_type = _FILES[format]

    def exported(snapshot: Snapshot) -> bytes:
        write(file := io.BytesIO(), query.by, [Sums(snapshot, query).rows()])
        return file.getvalue()

    headers = {"Content-Type": content_type, "Content-Disposition": f'attachment; filename="usage.{format}"'}
    return web.Response(body=await request.app[ANSWERS].ask(exported), headers=headers)


@routes.get("/api/overview")
async def first_page(request: web.Request) -> web.Response:
    query = parameters.query(request, "by")
    found = await request.app[ANSWERS].ask(lambda snapshot: overview(snapshot, query))
    failures = [{"failure_cause": cause, "turns": count} for cause, count in found.failures.items()]
    return _answer(request, vars(found) | {"failures": failures})


@routes.get("/api/turns")
async def turn_list(request: web.Request) -> web.Response:
    query = parameters.query(request, "sort", "limit", "offset")
    order = parameters.choice(request, "sort", *turns.ORDERS)
    limit, offset = parameters.limit(request), parameters.offset(request)
    rows = await request.app[ANSWERS].ask(lambda one: turns.listed(one, query, order, limit + 1, offset))
    return _page(request, rows, limit, offset)


@routes.get(f"/api/turns/{ANY_ID}")
async def turn(request: web.Request) -> web.Response:
    return _answer(request, await request.app[ANSWERS].turn(parameters.named_id(request)))


@routes.get("/api/sessions")
async def sessions(request: web.Request) -> web.Response:
    query = parameters.query(request, "percent", "limit", "offset")
    percent, limit, offset = (
        parameters.percent(request),
        parameters.limit(request),
        parameters.offset(request),
    )
    rows = await request.app[ANSWERS].ask(
        lambda snapshot: turns.near_their_window(snapshot, query, percent, limit + 1, offset)
    )
    return _page(request, rows, limit, offset)


@routes.get(f"/api/sessions/{ANY_ID}")
async def session(request: web.Request) -> web.Response:
    return _answer(request, await request.app[ANSWERS].session(parameters.named_id(request)))


@routes.get("/api/budgets")
async def budgets(request: web.Request) -> web.Response:
    parameters.allow(request)
    standings = await request.app[ANSWERS].budgets()
    return _answer(request, {"rows": [spend for standing in standings for spend in standing.spends]})
