"""The routes, behind one guard and one way of reporting errors."""

from importlib.resources import files
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from turnstream import metrics
from turnstream.errors import BadQuery, TurnstreamError
from turnstream.http_server import probes
from turnstream.web.access import Access
from turnstream.web.serve import api, pages
from turnstream.web.serve.answers import ANSWERS, Answers, NotFound
from turnstream.web.serve.rendering import render
from turnstream.web.serve.sign_in import ACCESS, is_signed_in

_STATIC = {f"/static/{file.name}": file for file in Path(__file__).with_name("static").iterdir()} | {
    "/static/plotly.min.js": Path(str(files("plotly") / "package_data" / "plotly.min.js"))
}
_NEEDS_NO_TOKEN = {"/metrics", "/healthz", "/readyz", "/sign-in", *_STATIC}
_HEADERS = {
    # Plotly styles its charts inline.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
_TITLES = {400: "That cannot be answered", 404: "Not found", 503: "No answer just now"}


def site(answers: Answers, access: Access) -> web.Application:
    application = web.Application(middlewares=[_guarded, _with_errors], client_max_size=16 << 10)
    application[ANSWERS], application[ACCESS] = answers, access
    application.add_routes([*api.routes, *pages.routes, *(web.get(path, _static) for path in _STATIC)])
    metrics.REGISTRY.register(metrics.STORE_COMPLETE)
    metrics.REGISTRY.register(metrics.BUDGETS_CHECKED)
    # Old data is still an answer, so only a store that has never been complete is not ready.
    application.add_routes(
        probes(lambda: None, lambda: None if answers.freshness().complete_at else "reading the topic")
    )
    application.on_response_prepare.append(_add_headers)
    return application


@web.middleware
async def _guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
    status, reason = request.app[ACCESS].refusal(request) or (None, "")
    if status is None or (status == 401 and (request.path in _NEEDS_NO_TOKEN or is_signed_in(request))):
        return await handler(request)
    if status == 401 and not _is_for_programs(request):
        destination = request.raw_path if request.method == "GET" else "/"
        return render(request, "sign_in", status=401, destination=destination, is_wrong=False)
    return api.as_json({"error": reason}, status)


@web.middleware
async def _with_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        if request.path == "/metrics":
            await request.app[ANSWERS].update_gauges()
        return await handler(request)
    except web.HTTPNotFound:
        status, reason = 404, "there is nothing at this address"
    except TurnstreamError as error:
        status = 400 if isinstance(error, BadQuery) else 404 if isinstance(error, NotFound) else 503
        reason = str(error)
    if _is_for_programs(request):
        return api.as_json({"error": reason}, status)
    return render(request, "error", status=status, title=_TITLES[status], reason=reason)


async def _static(request: web.Request) -> web.FileResponse:
    return web.FileResponse(_STATIC[request.path], headers={"Cache-Control": "no-cache"})


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    if response.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"


def _is_for_programs(request: web.Request) -> bool:
    return request.path.startswith("/api/")
