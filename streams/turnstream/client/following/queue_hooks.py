"""The queues of `queue`, asyncio and anyio.

`_put` and `_get` are hooked as well as `get`, since a consumer may have been waiting before the hooks came.
"""

import sys
from abc import ABC
from queue import Full, Queue
from types import ModuleType
from typing import Any

from turnstream.client.following.queues import QueueWatch
from turnstream.client.hooking import Wrapped
from turnstream.client.wrapping import wrap

_WATCH = "_turnstream_watch"
_KINDS = ("Queue", "LifoQueue", "PriorityQueue")
# Their queues feed pools, whose jobs are bound one by one.
_POOLS = ("concurrent.futures.", "multiprocessing.")


def hook(module: ModuleType) -> None:
    if module.__name__.startswith("anyio."):
        # In a version whose streams differ this fails here, and not in the application.
        state = getattr(module, "_MemoryObjectStreamState", None) or module.MemoryObjectStreamState
        with module.MemoryObjectSendStream(state(1)) as stream:
            _watch_of(stream._state)
        wrap(module.MemoryObjectSendStream, "send_nowait", _send)
        wrap(module.MemoryObjectReceiveStream, "receive", _receive)
        wrap(module.MemoryObjectReceiveStream, "receive_nowait", _receive_nowait)
        return
    if module.__name__ == "queue":
        is_gevents = module.Queue.__module__.startswith("gevent")
        for name in ("SimpleQueue", *(_KINDS if is_gevents else ())):
            setattr(module, name, _followed(getattr(module, name), name))
        if is_gevents:
            wrap(module.Queue, "task_done", _acknowledge)
            return
    else:
        wrap(module.Queue, "get_nowait", _try)
    for kind in (getattr(module, name) for name in _KINDS):
        wrap(kind, "_put", _put)
        wrap(kind, "_get", _take)
    wrap(module.Queue, "get", _ask)
    wrap(module.Queue, "task_done", _acknowledge)


def ask_for(function: Any) -> bool:
    """If `function` is a queue's `get`, which a thread is about to run in the place of the running task."""
    queue = getattr(function, "__self__", None)
    is_get = isinstance(queue, Queue) and getattr(function, "__name__", None) == "get"
    return is_get and hasattr(queue, "__dict__") and _watch_of(queue).asking() is not None


def _watch_of(queue: Any) -> QueueWatch:
    watch: QueueWatch = queue.__dict__.get(_WATCH) or queue.__dict__.setdefault(_WATCH, QueueWatch())
    return watch


def _put(put: Wrapped, queue: Any, args: Any, kwargs: Any) -> Any:
    if args and not (watch := _watch_of(queue)).lends_connections:
        # `queue`'s own `qsize` would wait for the lock that this thread has.
        watch.putting(args[0], was_empty=not getattr(queue, "_qsize", queue.qsize)())
    return put(*args, **kwargs)


def _take(take: Wrapped, queue: Any, args: Any, kwargs: Any) -> Any:
    _watch_of(queue).taken(item := take(*args, **kwargs))
    return item


def _ask(get: Wrapped, queue: Any, args: Any, kwargs: Any) -> Any:
    if not (watch := _watch_of(queue)).lends_connections:
        watch.asking()
    return get(*args, **kwargs)


def _try(get: Wrapped, queue: Any, args: Any, kwargs: Any) -> Any:
    _watch_of(queue).trying()
    return get(*args, **kwargs)


def _acknowledge(task_done: Wrapped, queue: Any, args: Any, kwargs: Any) -> Any:
    _watch_of(queue).acknowledged()
    return task_done(*args, **kwargs)


def _send(send: Wrapped, stream: Any, args: Any, kwargs: Any) -> Any:
    if not args:
        return send(**kwargs)
    (watch := _watch_of(stream._state)).putting(args[0])
    try:
        return send(*args, **kwargs)
    except Exception:
        if sys._getframe(1).f_code.co_name != "send":  # which tries this first, and then waits with its item
            watch.refused(args[0])
        raise


def _receive(receive: Wrapped, stream: Any, args: Any, kwargs: Any) -> Any:
    (watch := _watch_of(stream._state)).asking()

    async def received() -> Any:
        watch.taken(item := await receive(*args, **kwargs))
        return item

    return received()


def _receive_nowait(receive: Wrapped, stream: Any, args: Any, kwargs: Any) -> Any:
    item = receive(*args, **kwargs)
    if sys._getframe(1).f_code.co_name != "receive":
        _watch_of(stream._state).taken(item)
    return item


def _followed(kind: Any, name: str) -> type:
    """`SimpleQueue` and gevent's queues are written in C, so only a subclass can be hooked."""

    class Followed(kind, ABC):  # type: ignore[misc]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            is_pools = str(sys._getframe(1).f_globals.get("__name__")).startswith(_POOLS)
            self._turnstream_watch = None if is_pools else QueueWatch()

        @classmethod
        def __subclasshook__(cls, other: type) -> Any:
            """A queue that is older than the hooks is still an instance."""
            return issubclass(other, kind) if cls is Followed else NotImplemented

        def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
            if watch := getattr(self, _WATCH, None):
                watch.putting(item)
            try:
                super().put(item, block, timeout)
            except Full:
                if watch:
                    watch.refused(item)
                raise

        def get(self, block: bool = True, timeout: float | None = None) -> Any:
            if not (watch := getattr(self, _WATCH, None)) or watch.lends_connections:
                return super().get(block, timeout)
            watch.asking()
            watch.taken(item := super().get(block, timeout))
            return item

        def put_nowait(self, item: Any) -> None:
            self.put(item, False)

        def get_nowait(self) -> Any:
            return self.get(False)

    Followed.__module__, Followed.__name__, Followed.__qualname__ = "queue", name, name  # for pickle
    return Followed
