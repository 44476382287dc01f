"""The page's views. Each has a URL of its own, and works without scripts apart from its charts."""

from collections.abc import Callable
from dataclasses import replace

from aiohttp import web

from turnstream.reports import sessions, turns
from turnstream.reports.budgets import BudgetStatus
from turnstream.reports.hints import hints
from turnstream.reports.overview import main_key, overview
from turnstream.reports.query import GRAINS, LABEL, Query
from turnstream.reports.reporting import ANSWERS as ABOUT_COSTS
from turnstream.reports.sums import ReportSums, Row
from turnstream.store.database import Snapshot
from turnstream.web.serve import parameters
from turnstream.web.serve.answers import ANSWERS, check_sees_costs
from turnstream.web.serve.api import ANY_ABOUT_COSTS, ANY_ID, ask, order_of_turns
from turnstream.web.serve.parameters import PAGE_ROWS
from turnstream.web.serve.rendering import render
from turnstream.web.serve.sign_in import VIEWER

routes = web.RouteTableDef()

_BUDGET_ROWS = 6


async def _view(
    request: web.Request, template: str, query: Query, question: Callable[[Snapshot], Row]
) -> web.Response:
    """A view with filters also shows which there are to choose from, and any that no turn meets."""
    values: Row = await ask(
        request, lambda one: question(one) | {"label_names": one.label_names, "hints": hints(one, query)}
    )
    return render(request, template, **values)


@routes.get("/")
async def first_page(request: web.Request) -> web.Response:
    query = parameters.query(request, "by")
    return await _view(request, "overview", query, lambda snapshot: {"overview": overview(snapshot, query)})


@routes.get(f"/{ANY_ABOUT_COSTS}")
async def about_costs(request: web.Request) -> web.Response:
    check_sees_costs(request[VIEWER])
    query, name = parameters.query(request, "by"), request.match_info["question"]
    if name == "changes" and query.by:
        query = replace(query, by=tuple(dict.fromkeys([*query.by, "model"])))
    template = name.replace("-", "_")
    return await _view(request, template, query, lambda one: {"answer": ABOUT_COSTS[name](one, query)})


@routes.get("/usage")
async def usage(request: web.Request) -> web.Response:
    query, offset = parameters.query(request, "by", "offset"), parameters.offset(request)

    def question(snapshot: Snapshot) -> Row:
        keys = query.by or (main_key(snapshot),)
        sums = ReportSums(snapshot, replace(query, by=keys), ("input", "output", "cache_read", "cost"))
        rows = (sums.latest if keys[0] in GRAINS else sums.most_expensive)(PAGE_ROWS + 1, offset)
        return {"keys": keys, "rows": rows, "total": sums.total(), "offset": offset}

    return await _view(request, "usage", query, question)


@routes.get("/turns")
async def turn_list(request: web.Request) -> web.Response:
    query, order = parameters.query(request, "sort", "offset"), order_of_turns(request)
    offset = parameters.offset(request)

    def question(snapshot: Snapshot) -> Row:
        return {
            "rows": turns.listed(snapshot, query, order, PAGE_ROWS + 1, offset),
            "order": order,
            "offset": offset,
        }

    return await _view(request, "turns", query, question)


@routes.get("/running")
async def running(request: web.Request) -> web.Response:
    given, offset = parameters.query(request, "offset"), parameters.offset(request)
    query = Query(where={**given.where, "status": ("open",)}, zone=given.zone)

    def question(snapshot: Snapshot) -> Row:
        rows = turns.listed(
            snapshot, query, "time" if snapshot.hides_costs else "cost", PAGE_ROWS + 1, offset
        )
        return {"rows": rows, "total": ReportSums(snapshot, query, only="is_open").total(), "offset": offset}

    return await _view(request, "running", query, question)


@routes.get(f"/turns/{ANY_ID}")
async def turn(request: web.Request) -> web.Response:
    found = await request.app[ANSWERS].turn(request[VIEWER], parameters.named_id(request))
    return render(request, "turn", turn=found)


@routes.get("/sessions")
async def session_list(request: web.Request) -> web.Response:
    query, percent = parameters.query(request, "percent", "offset"), parameters.percent(request)
    offset = parameters.offset(request)

    def question(snapshot: Snapshot) -> Row:
        rows = sessions.near_their_window(snapshot, query, percent, PAGE_ROWS + 1, offset)
        lacks = None if rows else sessions.what_is_lacking(snapshot, query)
        return {"rows": rows, "lacks": lacks, "percent": percent, "offset": offset}

    return await _view(request, "sessions", query, question)


@routes.get(f"/sessions/{ANY_ID}")
async def session(request: web.Request) -> web.Response:
    found = await request.app[ANSWERS].session(request[VIEWER], parameters.named_id(request))
    return render(request, "session", session=found)


@routes.get("/budgets")
async def budgets(request: web.Request) -> web.Response:
    check_sees_costs(request[VIEWER])
    parameters.allow(request, "name", "offset")
    name, offset = request.query.get("name"), parameters.offset(request)
    size = _BUDGET_ROWS if name is None else PAGE_ROWS

    def question(snapshot: Snapshot) -> Row:
        found = request.app[ANSWERS].budgets(snapshot, size + 1, 0 if name is None else offset)
        statuses = [one for one in found if name in (None, one.budget.title)]
        suggestions = {
            one.budget.title: _suggestion(snapshot, one) for one in statuses if one.states["unmatched"]
        }
        return {"statuses": statuses, "suggestions": suggestions}

    return render(
        request,
        "budgets",
        is_single=name is not None,
        size=size,
        offset=offset,
        **await ask(request, question),
    )


def _suggestion(snapshot: Snapshot, status: BudgetStatus) -> str | None:
    """The label or the value that was probably meant."""
    key, value = f"{LABEL}{status.budget.label}", status.budget.value
    found = hints(snapshot, Query(where={key: (value,)}) if value else Query((key,)))
    return found[0].better if found else None
