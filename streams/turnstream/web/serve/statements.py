"""Statements, on the page and in the API. They come from the archive, and not from the store."""

import asyncio
from typing import TYPE_CHECKING

from aiohttp import web

from turnstream.web.serve import parameters
from turnstream.web.serve.answers import ANSWERS, NotFound, check_sees_costs
from turnstream.web.serve.api import answer, download_headers
from turnstream.web.serve.overload import FileAnswer, spool
from turnstream.web.serve.rendering import render
from turnstream.web.serve.sign_in import VIEWER

if TYPE_CHECKING:  # the books need the `archive` extra, so they are imported only where one is set
    from turnstream.books.statements import Statement

routes = web.RouteTableDef()


@routes.get("/statements")
async def view(request: web.Request) -> web.Response:
    """The latest closed month, unless another is asked for."""
    check_sees_costs(request[VIEWER])
    parameters.allow(request, "month", "by", "offset")
    months = await _months(request) if request.app[ANSWERS].has_archive else []
    usual = next((month for month, is_closed in months if is_closed), months[0][0] if months else None)
    month = months and (request.query.get("month") or usual)
    found = await _statement(request, month) if month else None
    return render(request, "statements", months=months, statement=found, offset=parameters.offset(request))


@routes.get("/api/statements")
async def month_list(request: web.Request) -> web.Response:
    _check(request)
    parameters.allow(request)
    rows = [{"month": month, "is_closed": is_closed} for month, is_closed in await _months(request)]
    return answer(request, {"rows": rows})


@routes.get("/api/statements/{month}")
async def one_month(request: web.Request) -> web.StreamResponse:
    _check(request)
    parameters.allow(request, "by", "zone", "format")
    format = parameters.choice(request, "format", "json", "csv")
    found = await _statement(request, request.match_info["month"], request.query.get("zone"))
    if format == "json":
        return answer(request, {name: getattr(found, name) for name in found.__struct_fields__})
    from turnstream.books.statements import write_csv

    await asyncio.to_thread(write_csv, file := spool(), found)
    return FileAnswer(file, download_headers(f"statement-{found.month}", format))


def _check(request: web.Request) -> None:
    check_sees_costs(request[VIEWER])
    if not request.app[ANSWERS].has_archive:
        raise NotFound("statements need the archive; set TURNSTREAM_ARCHIVE_URL for `serve`")


async def _months(request: web.Request) -> list[tuple[str, bool]]:
    from turnstream.books.statements import months

    answers = request.app[ANSWERS]
    return await answers.archive_thread.run(lambda: months(answers.settings))


async def _statement(request: web.Request, month: str, zone: str | None = None) -> "Statement":
    from turnstream.books.statements import statement

    answers, viewer, by = request.app[ANSWERS], request[VIEWER], request.query.getall("by", ())
    scope = None if viewer.label is None else (viewer.label, viewer.value)
    found = await answers.archive_thread.run(lambda: statement(answers.settings, month, by, zone, scope))
    if found.warning and viewer.is_customer:  # it may quote a broker's or a bucket's address
        found.warning = "some recent turns may be missing"
    return found
