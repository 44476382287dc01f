"""aiohttp, which Google's SDK, LiteLLM and aiobotocore use. These hooks are below any middleware."""

from asyncio import IncompleteReadError
from collections.abc import Callable
from functools import partialmethod
from io import BytesIO
from types import ModuleType
from typing import Any

from wrapt import ObjectProxy

from turnstream.client.capture.exchange import Described, Exchange, begin
from turnstream.client.wrapping import wrap

# An exchange goes from the request to its response under this attribute.
_EXCHANGE = "_turnstream_exchange"


def hook(aiohttp: ModuleType) -> None:
    wrap(aiohttp.BaseConnector, "connect", _connect)
    wrap(aiohttp.ClientRequest, "send", _send)
    wrap(aiohttp.ClientResponse, "start", _start)


async def _connect(
    wrapped: Callable[..., Any], _: object, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    request = args[0] if args else kwargs.get("req")
    if (exchange := begin(getattr(request, "method", None), _describe, request)) is None:
        return await wrapped(*args, **kwargs)
    try:
        with exchange:
            connection = await wrapped(*args, **kwargs)
    except BaseException:
        exchange.refuse()
        raise
    setattr(request, _EXCHANGE, exchange)
    return connection


def _describe(request: Any) -> Described:
    body = getattr(request.body, "_value", request.body)
    is_in_memory = isinstance(body, BytesIO)
    return (
        str(request.url),
        request.headers,
        body.getvalue() if is_in_memory else body,
    )


async def _send(
    wrapped: Callable[..., Any], request: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if (exchange := vars(request).pop(_EXCHANGE, None)) is None:
        return await wrapped(*args, **kwargs)
    try:
        response = await wrapped(*args, **kwargs)
    except BaseException as error:
        exchange.fail(error)
        raise
    setattr(response, _EXCHANGE, exchange)
    return response


async def _start(
    wrapped: Callable[..., Any], response: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if (exchange := vars(response).pop(_EXCHANGE, None)) is None:
        return await wrapped(*args, **kwargs)
    try:
        started = await wrapped(*args, **kwargs)
    except BaseException as error:
        exchange.fail(error)
        raise
    try:
        exchange.answered(response.status, response.headers)
        if response.content.at_eof():
            exchange.end()
        if exchange.is_open:
            response.content = _Tap(response.content, exchange)
    except Exception as fault:
        exchange.give_up(fault)
    return started


class _Tap(ObjectProxy):  # type: ignore[type-arg]
    """A `StreamReader` that shows the exchange what is read from it."""

    def __init__(self, content: Any, exchange: Exchange) -> None:
        super().__init__(content)
        self._self_exchange = exchange
        # aiohttp counts these only when it decompresses, which it does unless told not to.
        self._self_is_decoded = getattr(content, "total_compressed_bytes", 0) is not None

    def _show(self, data: bytes) -> None:
        self._self_exchange.feed(data, self._self_is_decoded)
        if self.__wrapped__.at_eof():
            self._self_exchange.end()

    async def _read(self, method: str, *args: Any, **kwargs: Any) -> Any:
        try:
            found = await getattr(self.__wrapped__, method)(*args, **kwargs)
        except IncompleteReadError as error:
            self._show(error.partial)
            raise
        except BaseException as error:
            self._self_exchange.fail(error)
            raise
        self._show(found[0] if method == "readchunk" else found)
        return found

    def _iterate(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """aiohttp's own iterator, made to read from this tap."""
        return getattr(type(self.__wrapped__), method)(self, *args, **kwargs)

    read = partialmethod(_read, "read")
    readany = partialmethod(_read, "readany")
    readchunk = partialmethod(_read, "readchunk")
    readexactly = partialmethod(_read, "readexactly")
    readline = partialmethod(_read, "readline")
    readuntil = partialmethod(_read, "readuntil")
    iter_any = partialmethod(_iterate, "iter_any")
    iter_chunked = partialmethod(_iterate, "iter_chunked")
    iter_chunks = partialmethod(_iterate, "iter_chunks")
    __aiter__ = partialmethod(_iterate, "__aiter__")

    def read_nowait(self, n: int = -1) -> Any:
        self._show(data := self.__wrapped__.read_nowait(n))
        return data

    def set_exception(self, *args: Any, **kwargs: Any) -> None:
        """A response calls this when it is closed or released."""
        self._self_exchange.close()
        self.__wrapped__.set_exception(*args, **kwargs)
