"""Watching a stream while its owner reads it. Items and errors pass through unchanged."""

from collections.abc import AsyncIterable, Iterable, Mapping
from typing import Any, Protocol

_TAPPED_IN_PLACE = ("openai", "anthropic")


class Watcher(Protocol):
    def item(self, item: object) -> None: ...

    def end(self, error: BaseException | None) -> None:
        """May be called more than once."""


def is_stream(value: object) -> bool:
    """Also true of a context manager, as the SDKs' `stream()` helpers give, which opens one."""
    kind = type(value)
    if kind is dict or hasattr(value, "__pydantic_extra__") or hasattr(kind, "__config__"):
        return False  # a pydantic model iterates over its fields
    if isinstance(value, Mapping | str | bytes | bytearray):
        return False
    return (
        isinstance(value, Iterable | AsyncIterable)
        or hasattr(kind, "__enter__")
        or hasattr(kind, "__aenter__")
    )


def watch(stream: Any, watcher: Watcher) -> Any:
    """What the caller should read in place of `stream`."""
    if isinstance(stream, list | tuple):
        for item in stream:
            watcher.item(item)
        watcher.end(None)
        return stream
    # These SDKs' streams have many ways out (`text_stream`, `get_final_message`), all fed by one iterator.
    if type(stream).__module__.partition(".")[0] in _TAPPED_IN_PLACE:
        raw = getattr(stream, "_raw_stream", stream)
        if hasattr(raw, "_iterator"):
            raw._iterator = watch(raw._iterator, watcher)
            return stream
    is_async = isinstance(stream, AsyncIterable) or hasattr(stream, "__aenter__")
    if is_async and (isinstance(stream, Iterable) or hasattr(stream, "__enter__")):
        return _EitherTap(stream, watcher)
    return (_AsyncTap if is_async else _SyncTap)(stream, watcher)


class _Tap:
    """Stands in for a stream, whose other attributes it passes on."""

    def __init__(self, stream: Any, watcher: Watcher) -> None:
        self._stream = stream
        self._watcher = watcher
        self._items: Any = None

    def __getattr__(self, attribute: str) -> Any:
        return getattr(object.__getattribute__(self, "_stream"), attribute)

    def _opened(self, opened: Any) -> Any:
        return self if opened is self._stream else watch(opened, self._watcher)


class _SyncTap(_Tap):
    def __iter__(self) -> "_SyncTap":
        return self

    def __next__(self) -> Any:
        try:
            if self._items is None:
                self._items = iter(self._stream)
            item = next(self._items)
        except BaseException as error:
            self._watcher.end(None if isinstance(error, StopIteration) else error)
            raise
        self._watcher.item(item)
        return item

    def __enter__(self) -> Any:
        try:
            return self._opened(self._stream.__enter__())
        except BaseException as error:
            self._watcher.end(error)
            raise

    def __exit__(self, *details: object) -> Any:
        return self._stream.__exit__(*details)


class _AsyncTap(_Tap):
    def __aiter__(self) -> "_AsyncTap":
        return self

    async def __anext__(self) -> Any:
        try:
            if self._items is None:
                self._items = aiter(self._stream)
            item = await anext(self._items)
        except BaseException as error:
            self._watcher.end(None if isinstance(error, StopAsyncIteration) else error)
            raise
        self._watcher.item(item)
        return item

    async def __aenter__(self) -> Any:
        try:
            return self._opened(await self._stream.__aenter__())
        except BaseException as error:
            self._watcher.end(error)
            raise

    async def __aexit__(self, *details: object) -> Any:
        return await self._stream.__aexit__(*details)


class _EitherTap(_SyncTap, _AsyncTap):
    """For a stream that can be read both ways."""
