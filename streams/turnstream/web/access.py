"""Who may use a server: whoever has its token or, if it has none, programs on this machine."""

import hmac
from collections.abc import Iterable
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web

from turnstream.errors import TurnstreamError
from turnstream.settings import PREFIX, Secret

LONG_TOKEN = 16
"""The characters of a token that cannot be guessed."""

# Nobody can register these, so no web site can point one at this server.
_PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".svc")


class Access:
    """Raises `TurnstreamError` for a server that others could reach without a token.

    `setting` names the token's variable, such as `SERVE_TOKEN`.
    """

    def __init__(
        self, host: str, token: Secret | None, setting: str, allowed_hosts: Iterable[str] = ()
    ) -> None:
        self.token = text_of(token)
        self._variable = PREFIX + setting
        if self.token is None and not _is_loopback(host):
            raise TurnstreamError(
                f"refusing to listen on {host} without a token: set {self._variable}, "
                f"or {PREFIX}WEB_HOST=127.0.0.1"
            )
        self._allowed_hosts = {_host_of(name if "//" in name else f"//{name}") for name in allowed_hosts}
        # A server that was opened to the network, behind a token that cannot be guessed, may have any name.
        self._has_any_name = not (
            self._allowed_hosts or _is_loopback(host) or len(self.token or "") < LONG_TOKEN
        )

    def accepts(self, offered: str) -> bool:
        """Whether this is the token."""
        return self.token is not None and hmac.compare_digest(
            offered.strip().encode(errors="replace"), self.token.encode()
        )

    def refusal(self, request: web.BaseRequest) -> tuple[int, str] | None:
        """The status and the reason to refuse this request with, or None if it may go on."""
        if reason := self._why_not_for_us(request):
            return 403, reason
        if self.token is None or self.accepts(bearer_token(request)):
            return None
        return 401, f"expected the header Authorization: Bearer, with the value of {self._variable}"

    def _why_not_for_us(self, request: web.BaseRequest) -> str | None:
        """Any web site can make a browser send requests to this address, or point a name of its own here."""
        host, origin = _host_of(f"//{request.headers.get('Host', '')}"), request.headers.get("Origin")
        if self.token is None:
            if _is_loopback(host) and (not origin or _is_loopback(_host_of(origin))):
                return None
            return f"expected a Host and an Origin on loopback; to allow others, set {self._variable}"
        if self._has_any_name or host in self._allowed_hosts or _is_private(host):
            return None
        return f"this server does not answer to that Host; add its name to {PREFIX}ALLOWED_HOSTS"


def text_of(token: Secret | None) -> str | None:
    """A token that comes from a file often ends in a newline, which no header can hold."""
    return (token.get_secret_value().strip() or None) if token else None


def bearer_token(request: web.BaseRequest) -> str:
    scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
    return offered.strip() if scheme.lower() == "bearer" else ""


def _host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _is_private(host: str) -> bool:
    """An address, or a name that only a local network can give out."""
    try:
        return bool(ip_address(host))
    except ValueError:
        return "." not in host or host.removesuffix(".").endswith(_PRIVATE_DOMAINS)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
