"""One kept-open connection to the gateway."""

import base64
import gzip
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from turnstream.errors import TurnstreamError
from turnstream.settings import PREFIX, EmitterSettings

_SECONDS = 15  # the gateway itself waits up to 6 for Kafka
_MOST_REPLY_BYTES = 64 << 20


class GatewayReply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes

    @property
    def problem(self) -> str:
        """In our words, since whatever answered may not be the gateway."""
        if self.status in (401, 403):
            return f"it answered {self.status}; check {PREFIX}GATEWAY_TOKEN"
        if self.status in (408, 429) or self.status >= 500:
            return f"it answered {self.status}: it is busy, or cannot reach Kafka"
        return f"it answered {self.status}, and not as the gateway would; check {PREFIX}URL"


class GatewayLink:
    """For one thread. It is on `http.client`, where tracing libraries make no spans of our requests."""

    def __init__(self, settings: EmitterSettings) -> None:
        self._url = urlsplit(settings.url or "")
        token = settings.gateway_token
        self._headers = {"Authorization": f"Bearer {token.get_secret_value().strip()}"} if token else {}
        self._prefix = self._url.path.rstrip("/")
        self._connection: HTTPConnection | None = None

    @property
    def address(self) -> str:
        return self._url.netloc

    def post(self, path: str, body: bytes) -> GatewayReply:
        """Raises `TurnstreamError` if no answer comes."""
        headers = {"Content-Type": "application/x-ndjson", "Content-Encoding": "gzip"}
        return self._exchange("POST", path, gzip.compress(body, 1), headers)

    def get(self, path: str, headers: dict[str, str]) -> GatewayReply:
        return self._exchange("GET", path, None, headers)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _exchange(self, method: str, path: str, body: bytes | None, headers: dict[str, str]) -> GatewayReply:
        was_open = self._connection is not None
        try:
            connection = self._connection = self._connection or self._connect()
            connection.request(method, self._prefix + path, body, self._headers | headers)
            response = connection.getresponse()
            named = {name.lower(): value for name, value in response.getheaders()}
            return GatewayReply(response.status, named, response.read(_MOST_REPLY_BYTES))
        except (OSError, HTTPException) as error:
            self.close()
            if was_open and not isinstance(error, TimeoutError):  # servers close idle connections
                return self._exchange(method, path, body, headers)
            cause = str(error) if isinstance(error, OSError) else type(error).__name__
            raise TurnstreamError(f"no answer from {self.address} ({cause})") from None

    def _connect(self) -> HTTPConnection:
        host, port = self._url.hostname or "", self._url.port
        if self._url.scheme == "http":
            return HTTPConnection(host, port or 80, timeout=_SECONDS)
        if not (named := getproxies().get("https")) or proxy_bypass(host):
            return HTTPSConnection(host, port or 443, timeout=_SECONDS)
        proxy = urlsplit(named if "//" in named else f"//{named}")
        login = base64.b64encode(unquote(f"{proxy.username}:{proxy.password}").encode()).decode()
        connection = HTTPSConnection(proxy.hostname or "", proxy.port or 80, timeout=_SECONDS)
        connection.set_tunnel(
            host, port or 443, {"Proxy-Authorization": f"Basic {login}"} if proxy.username else None
        )
        return connection
