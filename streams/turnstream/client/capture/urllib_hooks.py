"""`http.client` and urllib3's own connections, where no hooked client is above them, as with urllib."""

from types import ModuleType
from typing import Any

from turnstream.client.capture import exchange
from turnstream.client.hooking import Wrapped
from turnstream.client.wrapping import wrap


def hook(module: ModuleType) -> None:
    wrap(module.HTTPConnection, "request", _request)


def _request(request: Wrapped, connection: Any, args: Any, kwargs: Any) -> Any:
    sent = (connection, args, kwargs)
    method = args[0] if args else kwargs.get("method")
    if (unread := exchange.begin(method, _describe, sent, "urllib or urllib3")) is None:
        return request(*args, **kwargs)
    try:
        with unread:
            return request(*args, **kwargs)
    except ConnectionRefusedError:
        unread.refuse()
        raise


def _describe(sent: tuple[Any, Any, Any]) -> exchange.Described:
    connection, args, kwargs = sent
    given = dict(zip(("method", "url", "body", "headers"), args, strict=False)) | kwargs
    url = given["url"]
    if url.startswith("/"):  # a proxy is given the whole of it
        scheme = "https" if connection.default_port == 443 else "http"
        host, port = connection._tunnel_host or connection.host, connection._tunnel_port or connection.port
        url = f"{scheme}://{host}{'' if port == connection.default_port else f':{port}'}{url}"
    headers = {str(name).lower(): value for name, value in (given.get("headers") or {}).items()}
    return url, headers, given.get("body") or b""
