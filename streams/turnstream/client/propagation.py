"""Carries the current turn into threads and pools. The program's own context variables are left alone.

A pool's threads serve many turns, so there it is each job that is bound, never the thread.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, wraps
from types import MethodType
from typing import Any

import wrapt

from turnstream.client import current

_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")


class _Submitting(threading.local):
    now = False


_submitting = _Submitting()


@cache
def install() -> None:
    wrapt.wrap_function_wrapper(threading.Thread, "start", _start)
    wrapt.wrap_function_wrapper(ThreadPoolExecutor, "submit", _submit)
    wrapt.wrap_function_wrapper(Future, "add_done_callback", _add_callback)
    for module, patch in {
        "multiprocessing.pool": lambda module: _patch_pool(module.ThreadPool),
        "anyio._backends._asyncio": _patch_anyio,
        "asyncio.base_events": lambda module: _patch_loop(module.BaseEventLoop),
        "uvloop": lambda module: _patch_loop(module.Loop),
    }.items():
        wrapt.register_post_import_hook(_tolerant(patch), module)


def _tolerant(patch: Callable[[Any], None]) -> Callable[[Any], None]:
    def apply(module: Any) -> None:
        with suppress(AttributeError, TypeError):  # another version, whose import must still succeed
            patch(module)

    return apply


def _start(start: Any, thread: Any, args: Any, kwargs: Any) -> Any:
    is_pools = _submitting.now or type(thread).__module__.startswith("anyio.")
    if is_pools or thread.ident is not None or current.innermost() is None:
        return start(*args, **kwargs)
    own, job = vars(thread).get("run"), current.as_job(thread.run)

    def run(_: object) -> None:
        if own:
            thread.run = own
        else:
            del thread.run
        job()

    thread.run = MethodType(run, thread)  # Sentry, which wraps it too, calls it as a method's function
    return start(*args, **kwargs)


def _submit(submit: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    # A job for another interpreter is pickled.
    if not args or current.innermost() is None or type(pool).__name__ == "InterpreterPoolExecutor":
        return submit(*args, **kwargs)
    _submitting.now = True
    try:
        return submit(current.as_job(args[0]), *args[1:], **kwargs)
    finally:
        _submitting.now = False


def _add_callback(add: Any, future: Any, args: Any, kwargs: Any) -> Any:
    if not args or current.innermost() is None:
        return add(*args, **kwargs)
    return add(current.as_job(args[0]), *args[1:], **kwargs)


def _patch_pool(pool: type) -> None:
    def bind(method: Any) -> Any:
        # Even outside any turn, since the pool's threads may have been started in one.
        return wraps(method)(
            lambda self, func, *rest, **named: method(self, current.as_job(func), *rest, **named)
        )

    for name in _POOL_METHODS:
        setattr(pool, name, bind(getattr(pool, name)))


def _patch_anyio(backend: Any) -> None:
    """Its pool passes the context on by itself. This only shows whether a job outlives its turn."""

    def run_in_thread(run: Any, _: Any, args: Any, kwargs: Any) -> Any:
        if args and current.innermost():
            args = (current.as_job(args[0]), *args[1:])
        return run(*args, **kwargs)

    wrapt.wrap_function_wrapper(backend.AsyncIOBackend, "run_sync_in_worker_thread", run_in_thread)


def _patch_loop(loop: Any) -> None:
    """A task copies the variable, which does not say which task made it, and is out of date where
    generators with open blocks take turns."""
    create, variable = loop.create_task, current.variable

    @wraps(create)
    def create_task(self: Any, *args: Any, **kwargs: Any) -> Any:
        held = variable.get()
        if not (held or current.in_generators) or (binding := current.handed_on()) is held:
            return create(self, *args, **kwargs)
        if (context := kwargs.get("context")) is not None:
            if context.get(variable) is held:
                with suppress(RuntimeError):  # the task is to share a context that is in use
                    context.run(variable.set, binding)
            return create(self, *args, **kwargs)
        token = variable.set(binding)  # an older task factory takes no context
        try:
            return create(self, *args, **kwargs)
        finally:
            variable.reset(token)

    loop.create_task = create_task
