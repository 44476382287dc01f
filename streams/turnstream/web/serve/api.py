"""The JSON API."""

from collections.abc import Iterable, Iterator
from typing import IO

import msgspec
from aiohttp import web

from turnstream.errors import BadQuery
from turnstream.reports import exports, turns
from turnstream.reports.overview import overview
from turnstream.reports.sums import MAX_ROWS, Row, Sums
from turnstream.store.database import Snapshot
from turnstream.web.serve import parameters
from turnstream.web.serve.answers import ANSWERS
from turnstream.web.serve.overload import FileAnswer, spool

routes = web.RouteTableDef()

ANY_ID = r"{id:[\s\S]+}"

_MEDIA_TYPES = {
    "json": "application/json",
    "csv": "text/csv; charset=utf-8",
    "parquet": "application/vnd.apache.parquet",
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
    format = parameters.choice(request, "format", *_MEDIA_TYPES)
    answers = request.app[ANSWERS]

    def written(snapshot: Snapshot) -> IO[bytes]:
        file, batches = spool(), _within_limit(Sums(snapshot, query).batches())
        if format == "json":
            _write_json(file, batches, answers.freshness())
        else:
            exports.WRITERS[format](file, query.by, batches)
        return file

    headers = {"Content-Type": _MEDIA_TYPES[format]}
    if format != "json":
        headers["Content-Disposition"] = f'attachment; filename="usage.{format}"'
    return FileAnswer(await answers.ask(written), headers)


def _within_limit(batches: Iterable[list[Row]]) -> Iterator[list[Row]]:
    count = 0
    for rows in batches:
        if (count := count + len(rows)) > MAX_ROWS:
            raise BadQuery(f"the answer has over {MAX_ROWS:,} rows")
        yield rows


def _write_json(file: IO[bytes], batches: Iterable[list[Row]], freshness: object) -> None:
    """A batch at a time, since all of a large answer's rows would take many times its size in memory."""
    file.write(b'{"rows":[')
    for number, rows in enumerate(batches):
        file.write(b"," * (number > 0) + msgspec.json.encode(rows)[1:-1])
    file.write(b'],"freshness":%s}' % msgspec.json.encode(freshness))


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
