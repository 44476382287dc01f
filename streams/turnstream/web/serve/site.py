"""The routes, behind one guard and one way of reporting errors."""

from importlib.resources import files
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from turnstream.errors import BadQuery, TurnstreamError
from turnstream.http_server import probes
from turnstream.web.serve import api, forms, pages, statements
from turnstream.web.serve.answers import ANSWERS, Answers, Forbidden, NotFound
from turnstream.web.serve.gauges import GAUGES, Gauges
from turnstream.web.serve.overload import SENDER, AnswerSender, Busy
from turnstream.web.serve.parameters import is_api
from turnstream.web.serve.rendering import render
from turnstream.web.serve.sign_in import SIGN_IN, VIEWER, SignIn
from turnstream.web.serve.view import FILTERED_VIEWS

ROUTES = [*api.routes, *pages.routes, *forms.routes, *statements.routes]

_STATIC = {f"/static/{file.name}": file for file in Path(__file__).with_name("static").iterdir()} | {
    "/static/plotly.min.js": Path(str(files("plotly") / "package_data" / "plotly.min.js"))
}
_NEEDS_NO_TOKEN = {"/metrics", "/healthz", "/readyz", "/sign-in", *_STATIC}
_HEADERS = {
    # Plotly styles its charts inline.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
_STATUSES: dict[type, int] = {BadQuery: 400, Forbidden: 403, NotFound: 404, Busy: 503}
_TITLES = {
    400: "That cannot be answered",
    403: "Not for this token",
    404: "Not found",
    405: "Not a page",
    503: "No answer just now",
}


def site(answers: Answers, sign_in: SignIn) -> web.Application:
    application = web.Application(middlewares=[_guarded, _with_errors], client_max_size=16 << 10)
    application[ANSWERS], application[SIGN_IN] = answers, sign_in
    application[GAUGES], application[SENDER] = Gauges(answers), AnswerSender()
    application.add_routes([*ROUTES, *(web.get(path, _static) for path in _STATIC)])
    # Old data is still an answer, so only a store that has never been complete is not ready.
    application.add_routes(
        probes(lambda: None, lambda: None if answers.store.freshness().complete_at else "reading the topic")
    )
    application.on_response_prepare.append(_add_headers)
    return application


@web.middleware
async def _guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
    sign_in = request.app[SIGN_IN]
    status, reason = sign_in.access.refusal(request) or (None, "")
    if status == 403:
        return api.as_json({"error": reason}, status)
    viewer = sign_in.viewer(request)
    if viewer:
        request[VIEWER] = viewer
    if request.path == "/metrics":
        await request.app[GAUGES].update(with_names=viewer is not None and not viewer.is_customer)
    if viewer or request.path in _NEEDS_NO_TOKEN:
        return await handler(request)
    if _is_for_programs(request):
        return api.as_json({"error": f"{reason}, or a customer's token that has not expired"}, 401)
    destination = request.raw_path if request.method == "GET" else "/"
    return render(request, "sign_in", status=401, destination=destination, is_wrong=False)


@web.middleware
async def _with_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    is_customer = VIEWER in request and request[VIEWER].is_customer
    try:
        return await request.app[SENDER].send(request, await handler(request))
    except web.HTTPNotFound:
        status, reason = 404, "there is nothing at this address"
    except web.HTTPMethodNotAllowed as error:
        if is_api(request):
            raise
        status, reason = 405, f"this address takes only {' or '.join(sorted(error.allowed_methods))}"
    except TurnstreamError as error:
        status, reason = _STATUSES.get(type(error), 503), str(error)
        if type(error) not in _STATUSES and is_customer:  # it may quote a path or the budgets file
            reason = "the server cannot answer just now"
    if _is_for_programs(request):
        return api.as_json({"error": reason}, status)
    if status == 400 and request.path in FILTERED_VIEWS:  # with its form, so that the slip can be corrected
        names = (
            [request[VIEWER].label or ""] if is_customer else request.app[ANSWERS].store.contents.label_names
        )
        title = FILTERED_VIEWS[request.path]
        return render(request, "bad_question", status=400, label_names=names, title=title, reason=reason)
    return render(request, "error", status=status, title=_TITLES[status], reason=reason)


async def _static(request: web.Request) -> web.FileResponse:
    return web.FileResponse(_STATIC[request.path], headers={"Cache-Control": "no-cache"})


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    if response.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    if response.status == 503:
        response.headers["Retry-After"] = "2"


def _is_for_programs(request: web.Request) -> bool:
    """A person who follows a link to a download gets a page, too."""
    return is_api(request) and "text/html" not in request.headers.get("Accept", "")
