"""Who may use a server: whoever has its token or, if it has none, programs on this machine."""

import hmac
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web

from turnstream.errors import TurnstreamError
from turnstream.settings import PREFIX, Secret


class Access:
    """Raises `TurnstreamError` for a server that others could reach without a token.

    `setting` names the token's variable, such as `SERVE_TOKEN`.
    """

    def __init__(self, host: str, token: Secret | None, setting: str) -> None:
        # A token that comes from a file often ends in a newline, which no header can hold.
        self.token = (token.get_secret_value().strip() or None) if token else None
        self._variable = PREFIX + setting
        if self.token is None and not _is_loopback(host):
            raise TurnstreamError(
                f"refusing to listen on {host} without a token: set {self._variable}, "
                f"or {PREFIX}WEB_HOST=127.0.0.1"
            )

    def accepts(self, offered: str) -> bool:
        """Whether this is the token."""
        return self.token is not None and hmac.compare_digest(
            offered.strip().encode(errors="replace"), self.token.encode()
        )

    def refusal(self, request: web.BaseRequest) -> tuple[int, str] | None:
        """The status and the reason to refuse this request with, or None if it may go on."""
        if self.token is not None:
            scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
            if scheme.lower() == "bearer" and self.accepts(offered):
                return None
            return 401, f"expected the header Authorization: Bearer, with the value of {self._variable}"
        # Any web site can make a browser send requests to loopback, or point a name of its own there.
        origin = request.headers.get("Origin")
        if _names_loopback(f"//{request.headers.get('Host', '')}") and (
            not origin or _names_loopback(origin)
        ):
            return None
        return 403, f"expected a Host and an Origin on loopback; to allow others, set {self._variable}"


def _names_loopback(url: str) -> bool:
    try:
        return _is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
