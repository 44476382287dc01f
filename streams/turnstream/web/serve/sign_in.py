"""The sign-in form's cookie. It is signed with the token, so a new token signs everybody out."""

import hmac
import time

from aiohttp import web

from turnstream.web.access import Access

ACCESS = web.AppKey("access", Access)

_COOKIE = "turnstream_sign_in"
_SECONDS = 7 * 86400


def is_signed_in(request: web.Request) -> bool:
    token, cookie = request.app[ACCESS].token, request.cookies.get(_COOKIE, "")
    expiry = cookie.partition(".")[0]
    return (
        token is not None
        and hmac.compare_digest(
            cookie.encode(errors="replace"), _signed(token, expiry).encode(errors="replace")
        )
        and int(expiry) > time.time()
    )


def sign_in(request: web.Request, token: str, destination: str) -> web.Response:
    is_ours = destination.startswith("/") and destination[1:2] not in ("/", "\\")
    is_plain = destination.isascii() and destination.isprintable()
    response = web.Response(status=303, headers={"Location": destination if is_ours and is_plain else "/"})
    response.set_cookie(
        _COOKIE,
        _signed(token, str(int(time.time()) + _SECONDS)),
        max_age=_SECONDS,
        httponly=True,
        samesite="Lax",
        secure=request.secure or request.headers.get("X-Forwarded-Proto") == "https",
    )
    return response


def sign_out() -> web.Response:
    response = web.Response(status=303, headers={"Location": "/"})
    response.del_cookie(_COOKIE)
    return response


def _signed(token: str, expiry: str) -> str:
    return f"{expiry}.{hmac.digest(token.encode(), expiry.encode(errors='replace'), 'sha256').hex()}"
