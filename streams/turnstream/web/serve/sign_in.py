"""Who is asking: by the header, or by the cookie that the sign-in form sets."""

import json
import time

from aiohttp import web
from msgspec.structs import replace

from turnstream.settings import PREFIX, Settings
from turnstream.web.access import Access, bearer_token
from turnstream.web.serve.tokens import Signer, Viewer, claims_a_customer

_SIGNED_IN_SECONDS = 7 * 86400
_CANNOT_CHECK = json.dumps({"error": f"this server needs {PREFIX}SERVE_TOKEN to check a customer's token"})


class SignIn:
    """Raises `TurnstreamError` for a server that others could reach without a token."""

    def __init__(self, settings: Settings) -> None:
        self.access = Access(settings.web_host, settings.serve_token, "SERVE_TOKEN", settings.allowed_hosts)
        self._signer = Signer(self.access.token or "")
        # A browser shares cookies between ports, so each page on a host needs a name of its own.
        self.cookie = "turnstream_" + self._signer.signature(f"{settings.app_id}:{settings.serve_port}")[:8]

    def viewer(self, request: web.Request) -> Viewer | None:
        if self.access.token is None:
            if claims_a_customer(bearer_token(request)):  # it must not be answered with everyone's turns
                raise web.HTTPUnauthorized(text=_CANNOT_CHECK, content_type="application/json")
            return Viewer()
        return self.viewer_of(bearer_token(request) or request.cookies.get(self.cookie, ""))

    def viewer_of(self, token: str) -> Viewer | None:
        if self.access.token is None:
            return None
        return Viewer() if self.access.accepts(token) else self._signer.viewer_of(token)

    def begin(self, request: web.Request, viewer: Viewer, destination: str) -> web.Response:
        latest = int(time.time()) + _SIGNED_IN_SECONDS
        response = see_other(destination)
        response.set_cookie(
            self.cookie,
            self._signer.token_of(replace(viewer, expires_at=min(viewer.expires_at or latest, latest))),
            max_age=_SIGNED_IN_SECONDS,
            httponly=True,
            samesite="Lax",
            secure=request.secure or request.headers.get("X-Forwarded-Proto") == "https",
        )
        return response

    def end(self) -> web.Response:
        response = see_other("/")
        response.del_cookie(self.cookie)
        return response


def see_other(destination: str) -> web.Response:
    """Only ever to one of our own pages."""
    is_ours = destination.startswith("/") and destination[1:2] not in ("/", "\\")
    is_plain = destination.isascii() and destination.isprintable()
    return web.Response(status=303, headers={"Location": destination if is_ours and is_plain else "/"})


SIGN_IN = web.AppKey("sign_in", SignIn)
VIEWER = web.RequestKey("viewer", Viewer)
