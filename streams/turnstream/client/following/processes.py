"""Process pools, and processes that start afresh. They need no Emitter of their own."""

import multiprocessing
import os
import pickle
from collections.abc import Callable, Mapping
from functools import cache, partial
from types import ModuleType
from typing import Any

from turnstream.client.following.handover import Handover, to_hand_over
from turnstream.client.following.threads import starting_pool
from turnstream.client.hooking import Wrapped
from turnstream.client.turns import current, forks, state
from turnstream.client.wrapping import wrap
from turnstream.errors import TurnstreamError

_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")


def hook(module: ModuleType) -> None:
    if module.__name__ == "concurrent.futures.process":
        wrap(module.ProcessPoolExecutor, "submit", _submit)
    elif module.__name__ == "multiprocessing.pool":
        wrap(module.Pool, "__init__", starting_pool)
        wrap(module.Pool, "_repopulate_pool_static", starting_pool)
        for method in _POOL_METHODS:
            wrap(module.Pool, method, partial(_give, module.ThreadPool))
    else:
        wrap(module.BaseProcess, "start", _start)
        os.register_at_fork(after_in_child=_leave_turns_to_parent)


class _Carried:
    """A function that works for a turn in whichever process unpickles it."""

    def __init__(
        self, function: Callable[..., Any], carrier: Mapping[str, str], recipe: bytes | None
    ) -> None:
        self._function, self._carrier, self._recipe = function, carrier, recipe

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._recipe:
            _prepared(self._recipe)
        with Handover(self._carrier, self._emitter):
            return self._function(*args, **kwargs)

    def _emitter(self) -> state.EmitterState | None:
        """The one that a fork inherited or the program has made again, else a new one like the parent's."""
        if self._recipe and all(one.recipe != self._recipe for one in state.capturing):
            return _prepared(self._recipe)()
        alike = (one for one in reversed(state.capturing) if self._recipe in (None, one.recipe))
        return next(alike, None)


@cache
def _prepared(recipe: bytes) -> Callable[[], state.EmitterState | None]:
    install_hooks, make_emitter = pickle.loads(recipe)
    install_hooks()

    @cache
    def emitter() -> state.EmitterState | None:
        try:
            return make_emitter()._state  # type: ignore[no-any-return]
        except TurnstreamError:  # this process has other settings, and the job must run all the same
            return None

    return emitter


def _carried(function: Any) -> Any:
    if (handed := to_hand_over()) is None:
        return function
    carrier, emitter = handed
    emitter = emitter or next(reversed(state.capturing), None)
    return _Carried(function, carrier, emitter.recipe if emitter else None)


def _submit(submit: Wrapped, pool: Any, args: Any, kwargs: Any) -> Any:
    return starting_pool(submit, pool, (*map(_carried, args[:1]), *args[1:]), kwargs)


def _give(thread_pool: type, give: Wrapped, pool: Any, args: Any, kwargs: Any) -> Any:
    # Even outside any turn, since a pool that is older than the hooks may have threads that are bound.
    bind = current.as_job if isinstance(pool, thread_pool) else _carried
    for name, how in (("func", bind), ("callback", current.as_job), ("error_callback", current.as_job)):
        if kwargs.get(name):
            kwargs = kwargs | {name: how(kwargs[name])}
    return give(*map(bind, args[:1]), *args[1:], **kwargs)


def _start(start: Wrapped, process: Any, args: Any, kwargs: Any) -> Any:
    """A forked child has the turn itself."""
    if forks.starting.a_pool or current.innermost() is None or "run" in vars(process):
        return start(*args, **kwargs)
    if (getattr(process, "_start_method", None) or multiprocessing.get_start_method()) == "fork":
        return start(*args, **kwargs)
    process.run = _carried(process.run)
    try:
        return start(*args, **kwargs)
    finally:
        del process.run


def _leave_turns_to_parent() -> None:
    if forks.starting.a_pool:
        forks.starting.a_pool = False
        current.forget()
