"""requests, which Google's SDK uses on Vertex."""

from collections.abc import Callable
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import Any

from turnstream.client.capture.exchange import Described, Exchange, begin
from turnstream.client.capture.urllib3_tap import Tap, is_not_connected
from turnstream.client.wrapping import wrap


class _Attempts:
    """A request that urllib3 may send again by itself, and the exchange of its latest attempt."""

    def __init__(self, request: Any, exchange: Exchange) -> None:
        self.request, self.latest = request, exchange


_ATTEMPTS: ContextVar[_Attempts | None] = ContextVar("turnstream_attempts", default=None)


def hook(requests: ModuleType) -> None:
    wrap(requests.adapters.HTTPAdapter, "send", _send)
    wrap(requests.Session, "send", _send)  # for any other adapter
    wrap(import_module("urllib3").Retry, "increment", _retry)


def _send(wrapped: Callable[..., Any], _: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    request = args[0] if args else kwargs.get("request")
    if (exchange := begin(getattr(request, "method", None), _describe, request)) is None:
        return wrapped(*args, **kwargs)
    token = _ATTEMPTS.set(attempts := _Attempts(request, exchange))
    try:
        with exchange:
            response = wrapped(*args, **kwargs)
    except BaseException as error:
        _fail(attempts.latest, error)
        raise
    finally:
        _ATTEMPTS.reset(token)
    if attempts.latest.is_open:
        _follow(attempts.latest, response)
    return response


def _describe(request: Any) -> Described:
    return request.url, request.headers, request.body


def _fail(exchange: Exchange, error: BaseException) -> None:
    if is_not_connected(error) or type(error).__name__ == "InvalidSchema":
        exchange.refuse()
    else:
        exchange.fail(error)


def _follow(exchange: Exchange, response: Any) -> None:
    try:
        exchange.answered(response.status_code, response.headers)
        if response._content is not False:  # it has been read
            exchange.feed(response.content, is_decoded=True)
            exchange.end()
        elif exchange.is_open and hasattr(response.raw, "stream"):
            response.raw = Tap(response.raw, exchange)
    except Exception as fault:
        exchange.give_up(fault)


def _retry(wrapped: Callable[..., Any], _: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    retries = wrapped(*args, **kwargs)  # raises unless there will be another attempt
    if (attempts := _ATTEMPTS.get()) and attempts.latest.is_open:
        if (response := kwargs.get("response")) is not None:
            attempts.latest.answered(response.status, response.headers)
            attempts.latest.close()
        elif (error := kwargs.get("error")) is not None:
            _fail(attempts.latest, error)
        attempts.latest = begin(attempts.request.method, _describe, attempts.request) or attempts.latest
    return retries
