"""The page's views. Each has a URL of its own, and works without scripts apart from its charts."""

from dataclasses import replace
from datetime import UTC

from aiohttp import web

from turnstream.reports import turns
from turnstream.reports.overview import main_key, overview
from turnstream.reports.query import GRAINS, parse_zone
from turnstream.reports.sums import Row, Sums
from turnstream.store.database import Snapshot
from turnstream.web.serve import parameters
from turnstream.web.serve.answers import ANSWERS
from turnstream.web.serve.api import ANY_ID
from turnstream.web.serve.parameters import PAGE_ROWS
from turnstream.web.serve.rendering import View, render
from turnstream.web.serve.sign_in import SIGN_IN, see_other

routes = web.RouteTableDef()

_FILTERED_VIEWS = ("/", "/usage", "/turns", "/sessions")


@routes.get("/")
async def first_page(request: web.Request) -> web.Response:
    query = parameters.query(request, "by")
    found = await request.app[ANSWERS].ask(lambda snapshot: overview(snapshot, query))
    return render(request, "overview", zone=query.zone, overview=found)


@routes.get("/usage")
async def usage(request: web.Request) -> web.Response:
    query, offset = parameters.query(request, "by", "offset"), parameters.offset(request)

    def answer(snapshot: Snapshot) -> tuple[tuple[str, ...], list[Row]]:
        keys = query.by or (main_key(snapshot),)
        sums = Sums(snapshot, replace(query, by=keys), ("input", "output", "cache_read", "cost"))
        if keys[0] in GRAINS:
            return keys, sums.latest(PAGE_ROWS + 1, offset)
        return keys, sums.dearest(PAGE_ROWS + 1, offset)

    keys, rows = await request.app[ANSWERS].ask(answer)
    return render(request, "usage", zone=query.zone, keys=keys, rows=rows, offset=offset)


@routes.get("/turns")
async def turn_list(request: web.Request) -> web.Response:
    query, offset = parameters.query(request, "sort", "offset"), parameters.offset(request)
    order = parameters.choice(request, "sort", *turns.ORDERS)
    rows = await request.app[ANSWERS].ask(lambda one: turns.listed(one, query, order, PAGE_ROWS + 1, offset))
    return render(request, "turns", zone=query.zone, rows=rows, order=order, offset=offset)


@routes.get(f"/turns/{ANY_ID}")
async def turn(request: web.Request) -> web.Response:
    zone = parse_zone(request.query.get("zone"))
    found = await request.app[ANSWERS].turn(parameters.named_id(request, "zone"))
    return render(request, "turn", zone=zone, turn=found, most_steps=turns.MAX_STEPS)


@routes.get("/sessions")
async def sessions(request: web.Request) -> web.Response:
    query, offset = parameters.query(request, "percent", "offset"), parameters.offset(request)
    percent = parameters.percent(request)
    rows = await request.app[ANSWERS].ask(
        lambda snapshot: turns.near_their_window(snapshot, query, percent, PAGE_ROWS + 1, offset)
    )
    return render(request, "sessions", zone=query.zone, rows=rows, percent=percent, offset=offset)


@routes.get(f"/sessions/{ANY_ID}")
async def session(request: web.Request) -> web.Response:
    zone = parse_zone(request.query.get("zone"))
    found = await request.app[ANSWERS].session(parameters.named_id(request, "zone"))
    return render(request, "session", zone=zone, session=found)


@routes.get("/budgets")
async def budgets(request: web.Request) -> web.Response:
    parameters.allow(request, "name", "offset")
    name, offset = request.query.get("name"), parameters.offset(request)
    standings = [one for one in await request.app[ANSWERS].budgets() if name in (None, one.budget.title)]
    return render(request, "budgets", standings=standings, is_single=name is not None, offset=offset)


@routes.get("/filter")
async def filtered(request: web.Request) -> web.Response:
    """Where the form of filters goes, so that the view itself gets a tidy URL."""
    view, given = View(request, UTC), request.query
    view.path = parameters.choice(request, "view", *_FILTERED_VIEWS)
    added = [f"{given.get('key')}:{given['value']}"] if given.get("value") else []
    blank = {name: None for name, value in given.items() if not value}
    location = view.again(**blank | {"view": None, "key": None, "value": None, "where": view.filters + added})
    return web.Response(status=303, headers={"Location": location})


@routes.get("/sign-in")
async def sign_in_form(request: web.Request) -> web.Response:
    if request.app[SIGN_IN].access.token is None:
        return see_other("/")
    return render(request, "sign_in", destination=request.query.get("next", "/"), is_wrong=False)


@routes.post("/sign-in")
async def signing_in(request: web.Request) -> web.Response:
    try:
        form = await request.post()
    except (ValueError, LookupError):
        raise web.HTTPBadRequest from None
    sign_in, destination = request.app[SIGN_IN], str(form.get("next", "/"))
    if viewer := sign_in.viewer_of(str(form.get("token", ""))):
        return sign_in.begin(request, viewer, destination)
    return render(request, "sign_in", status=401, destination=destination, is_wrong=True)


@routes.post("/sign-out")
async def signing_out(request: web.Request) -> web.Response:
    return request.app[SIGN_IN].end()
