"""botocore, through which boto3 reaches Bedrock."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from turnstream.client.capture.exchange import Described, Exchange, begin
from turnstream.client.capture.urllib3_tap import Tap, is_not_connected
from turnstream.client.wrapping import wrap


def hook(httpsession: ModuleType) -> None:
    wrap(httpsession.URLLib3Session, "send", _send)


def _send(wrapped: Callable[..., Any], _: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    request = args[0] if args else kwargs.get("request")
    if (exchange := begin(getattr(request, "method", None), _describe, request)) is None:
        return wrapped(*args, **kwargs)
    try:
        with exchange:
            response = wrapped(*args, **kwargs)
    except BaseException as error:
        if is_not_connected(error):
            exchange.refuse()
        else:
            exchange.fail(error)
        raise
    _follow(exchange, request, response)
    return response


def _describe(request: Any) -> Described:
    return request.url, request.headers, request.body


def _follow(exchange: Exchange, request: Any, response: Any) -> None:
    try:
        exchange.answered(response.status_code, response.headers)
        if not request.stream_output:  # it has been read
            exchange.feed(response.content)
            exchange.end()
        elif exchange.is_open:
            response.raw = Tap(response.raw, exchange)
    except Exception as fault:
        exchange.give_up(fault)
