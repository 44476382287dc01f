"""The client's side of a WebSocket, in websockets and aiohttp. The server's side is left alone."""

import re
from functools import partial
from types import ModuleType
from typing import Any

from turnstream.client.capture import calls
from turnstream.client.hooking import Wrapped
from turnstream.client.signals import raise_if_from_handler
from turnstream.client.wrapping import wrap
from turnstream.providers.http.unread import socket_use

# A quote within JSON's text is escaped, so content cannot look like this.
_MODEL = re.compile(r'"model": ?"([^"]{1,256})"')


def hook(module: ModuleType) -> None:
    if socket := getattr(module, "ClientWebSocketResponse", None):
        for method in ("send_str", "send_bytes"):
            wrap(socket, method, partial(_send, _url_in_aiohttp))
    else:
        socket = getattr(module, "ClientConnection", None) or module.WebSocketClientProtocol
        wrap(socket, "send", partial(_send, _url_in_websockets))


def _send(url_of: Wrapped, send: Wrapped, socket: Any, args: Any, kwargs: Any) -> Any:
    try:
        message = next(iter(args or kwargs.values()))
        use = calls.wanted() and socket_use(url_of(socket), message)
    except Exception as fault:  # it is not connected, which the library will say
        raise_if_from_handler(fault)
        use = None
    if use:
        named = _MODEL.findall(message) if use == "request" and isinstance(message, str) else []
        sign = calls.sign_of("a WebSocket", named[0] if len(named) == 1 else None)
        calls.note_unread(sign, id(socket) if use == "stream" else None)
    return send(*args, **kwargs)


def _url_in_aiohttp(socket: Any) -> str:
    url = socket._response.url
    return f"https://{url.host}{url.path}"


def _url_in_websockets(socket: Any) -> str:
    request = getattr(socket, "request", None)
    path, headers = (request.path, request.headers) if request else (socket.path, socket.request_headers)
    return f"https://{headers['Host']}{path.partition('?')[0]}"
