"""Where the page's forms go. Each leads on to a view with a tidy URL."""

from aiohttp import web

from turnstream.reports import turns
from turnstream.reports.query import Query, checked_name, filter_text
from turnstream.store.database import Snapshot
from turnstream.web.serve import parameters
from turnstream.web.serve.answers import NotFound
from turnstream.web.serve.api import ask
from turnstream.web.serve.periods import bounds_of_days
from turnstream.web.serve.rendering import render
from turnstream.web.serve.sign_in import SIGN_IN, see_other
from turnstream.web.serve.view import FILTERED_VIEWS, View

routes = web.RouteTableDef()


@routes.get("/filter")
async def filtered(request: web.Request) -> web.Response:
    view, given = View(request), request.query
    view.path = parameters.choice(request, "view", *FILTERED_VIEWS, "/statements")
    value = given.get("value", "").strip()
    added = [filter_text(key, value) for key in Query.parse([given.get("key", "")]).by if value]
    changes: dict[str, object] = {
        "by": ",".join(filter(None, dict.fromkeys(given.getall("by", ())))),
        "where": list(dict.fromkeys(view.filters + added)),
        "zone": given.get("zone", "").strip(),
    }
    if "first" in given:
        changes |= bounds_of_days(given["first"], given.get("last", ""))
    return see_other(view.again(**changes))


@routes.get("/find")
async def find(request: web.Request) -> web.Response:
    parameters.allow(request, "id")
    typed = request.query.get("id", "")
    ids = [checked_name(one, "id") for one in dict.fromkeys([typed, typed.strip()]) if one]

    def question(snapshot: Snapshot) -> tuple[str, str] | None:
        places = ((kind, key, id) for id in ids for kind, key in (("turns", "job"), ("sessions", "session")))
        return next(
            ((kind, id) for kind, key, id in places if turns.exists(snapshot, Query(where={key: (id,)}))),
            None,
        )

    if found := await ask(request, question):
        return see_other(View(request).of(*found))
    raise NotFound("no turn or session has that id")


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
