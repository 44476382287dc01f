"""httpx and httpx2, which OpenAI's, Anthropic's and Google's SDKs use."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from traceback import walk_tb
from types import ModuleType
from typing import Any

from wrapt import wrap_function_wrapper

from turnstream.client.capture.exchange import Described, Exchange, begin

_NOT_SENT = {
    "ConnectError",
    "ConnectTimeout",
    "PoolTimeout",
    "ProxyError",
    "UnsupportedProtocol",
    "LocalProtocolError",
}
_CONNECTING = ("_connect", "wait_for_connection")


def hook(httpx: ModuleType) -> None:
    # httpx checks a stream's class, and each of the two packages has its own.
    sync_tap = type("SyncTap", (_SyncTap, httpx.SyncByteStream), {})
    async_tap = type("AsyncTap", (_AsyncTap, httpx.AsyncByteStream), {})

    def send(wrapped: Callable[..., Any], _: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (exchange := _begin(args, kwargs)) is None:
            return wrapped(*args, **kwargs)
        try:
            with exchange:
                response = wrapped(*args, **kwargs)
        except BaseException as error:
            _fail(exchange, error)
            raise
        _follow(exchange, response, sync_tap)
        return response

    async def send_async(
        wrapped: Callable[..., Any], _: object, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if (exchange := _begin(args, kwargs)) is None:
            return await wrapped(*args, **kwargs)
        try:
            with exchange:
                response = await wrapped(*args, **kwargs)
        except BaseException as error:
            _fail(exchange, error)
            raise
        _follow(exchange, response, async_tap)
        return response

    # The stock transports see each attempt of a transport that retries around them.
    wrap_function_wrapper(httpx.HTTPTransport, "handle_request", send)
    wrap_function_wrapper(httpx.AsyncHTTPTransport, "handle_async_request", send_async)
    # These see any other transport. `send` would also count a request that its auth or an event hook stops.
    wrap_function_wrapper(httpx.Client, "_send_single_request", send)
    wrap_function_wrapper(httpx.AsyncClient, "_send_single_request", send_async)


def _begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Exchange | None:
    request = args[0] if args else kwargs.get("request")
    return begin(getattr(request, "method", None), _describe, request)


def _describe(request: Any) -> Described:
    return str(request.url), request.headers.get("content-type", ""), getattr(request, "_content", None)


def _fail(exchange: Exchange, error: BaseException) -> None:
    # A cancellation says nothing of how far the request had got, but its traceback does.
    if type(error).__name__ in _NOT_SENT or any(
        frame.f_code.co_name in _CONNECTING and frame.f_globals.get("__name__", "").startswith("httpcore")
        for frame, _ in walk_tb(error.__traceback__)
    ):
        exchange.refuse()
    else:
        exchange.fail(error)


def _follow(exchange: Exchange, response: Any, tap: type) -> None:
    if not exchange.is_open:
        return
    try:
        exchange.answered(response.status_code, response.headers)
        if hasattr(response, "_content"):  # the transport has read it
            exchange.feed(response.content, is_decoded=True)
            exchange.end()
        elif exchange.is_open:
            response.stream = tap(response.stream, exchange)
    except Exception as fault:
        exchange.give_up(fault)


class _Tap:
    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._stream, self._exchange = stream, exchange

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stream"), name)  # such as httpx2's `elapsed`


class _SyncTap(_Tap):
    def __iter__(self) -> Iterator[bytes]:
        feed = self._exchange.feed
        try:
            for data in self._stream:
                feed(data)
                yield data
        except BaseException as error:
            self._exchange.fail(error)
            raise
        self._exchange.end()

    def close(self) -> None:
        self._exchange.close()
        self._stream.close()


class _AsyncTap(_Tap):
    def __aiter__(self) -> AsyncIterator[bytes]:
        return _AsyncPieces(aiter(self._stream), self._exchange)

    async def aclose(self) -> None:
        self._exchange.close()
        await self._stream.aclose()


class _AsyncPieces(AsyncGenerator[bytes, None]):
    """No real generator: asyncio would finalise an abandoned one in a race with the one that it reads."""

    def __init__(self, pieces: AsyncIterator[bytes], exchange: Exchange) -> None:
        self._pieces, self._exchange = pieces, exchange

    async def __anext__(self) -> bytes:
        try:
            data = await anext(self._pieces)
        except StopAsyncIteration:
            self._exchange.end()
            raise
        except BaseException as error:
            self._exchange.fail(error)
            raise
        self._exchange.feed(data)
        return data

    async def asend(self, _: None, /) -> bytes:
        return await anext(self)

    async def athrow(self, error: Any, *_: Any) -> bytes:
        await self.aclose()
        raise error

    async def aclose(self) -> None:
        self._exchange.close()
        if isinstance(self._pieces, AsyncGenerator):
            await self._pieces.aclose()
