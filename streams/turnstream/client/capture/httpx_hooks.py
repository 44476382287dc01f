"""httpx and httpx2, which OpenAI's, Anthropic's and Google's SDKs use."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from functools import partial
from inspect import iscoroutinefunction
from traceback import walk_tb
from types import ModuleType
from typing import Any

from turnstream.client.capture import long_bodies
from turnstream.client.capture.exchange import Described, Exchange, begin
from turnstream.client.capture.long_bodies import SOURCE
from turnstream.client.hooking import Wrapped
from turnstream.client.wrapping import method_of, stand_in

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
    _wrap(httpx.Client, httpx.HTTPTransport, "handle_request", partial(_watched, sync_tap))
    _wrap(httpx.AsyncClient, httpx.AsyncHTTPTransport, "handle_async_request", partial(_awaited, async_tap))
    long_bodies.hook_httpx(httpx)


def _watched(tap: type, send: Wrapped) -> Wrapped:
    def watched(self: object, request: Any, *args: Any, **kwargs: Any) -> Any:
        if (exchange := begin(getattr(request, "method", None), _describe, request)) is None:
            return send(self, request, *args, **kwargs)
        try:
            with exchange:
                response = send(self, request, *args, **kwargs)
        except BaseException as error:
            _fail(exchange, error)
            raise
        _follow(exchange, response, tap)
        return response

    return watched


def _awaited(tap: type, send: Wrapped) -> Wrapped:
    async def watched(self: object, request: Any, *args: Any, **kwargs: Any) -> Any:
        if (exchange := begin(getattr(request, "method", None), _describe, request)) is None:
            return await send(self, request, *args, **kwargs)
        try:
            with exchange:
                response = await send(self, request, *args, **kwargs)
        except BaseException as error:
            _fail(exchange, error)
            raise
        _follow(exchange, response, tap)
        return response

    return watched


def _wrap(client_class: type, stock: type, method: str, watch: Callable[[Wrapped], Wrapped]) -> None:
    """Hooks the stock transport, which sees each attempt of one that retries around it, and the client,
    which sees any other. The client's `send` would also count what its auth or an event hook stops."""
    hooked = stand_in(stock, method, watch(method_of(stock, method)))
    send = method_of(client_class, "_send_single_request")
    watched, members, stock_or_none = watch(send), vars(stock), {stock, type(None)}

    def watch_unless_stock(client: Any, *args: Any, **kwargs: Any) -> Any:
        is_stock = type(getattr(client, "_transport", None)) is stock and members.get(method) is hooked
        # A proxy in the environment mounts further stock transports.
        if is_stock and (mounts := getattr(client, "_mounts", None)):
            is_stock = stock_or_none.issuperset(map(type, mounts.values()))
        return (send if is_stock else watched)(client, *args, **kwargs)

    # Mocks and other libraries' hooks choose their own kind by that of the method.
    async def awaited(client: Any, *args: Any, **kwargs: Any) -> Any:
        return await watch_unless_stock(client, *args, **kwargs)

    is_async = iscoroutinefunction(hooked)
    stand_in(client_class, "_send_single_request", awaited if is_async else watch_unless_stock)


def _describe(request: Any) -> Described:
    body, source = getattr(request, "_content", None), getattr(request.stream, SOURCE, None)
    return str(request.url), request.headers, source if source and source.content is body else body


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
    try:
        if not exchange.answered(response.status_code, _headers_of_use(response)):
            return
        if hasattr(response, "_content"):  # the transport has read it
            exchange.feed(response.content, is_decoded=True)
            exchange.end()
        else:
            response.stream = tap(response.stream, exchange)
    except Exception as fault:
        exchange.give_up(fault)


def _headers_of_use(response: Any) -> dict[str, str]:
    """One pass, where each of httpx's look-ups makes its own."""
    return {
        name.decode("latin-1").lower(): value.decode("latin-1")
        for name, value in response.headers.raw
        if name[:6].lower() in (b"conten", b"x-amzn")
    }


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
