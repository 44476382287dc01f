"""Threads and thread pools. The program's own context variables are left alone.

A pool's threads serve many turns, so there it is each job that is bound, never the thread.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from types import MethodType, ModuleType
from typing import Any

from turnstream.client.hooking import Wrapped
from turnstream.client.turns import current, forks
from turnstream.client.wrapping import wrap

# Their threads are a pool's.
_POOLS = ("anyio.", "trio.")


def hook(threading: ModuleType) -> None:
    wrap(threading.Thread, "start", _start)
    wrap(ThreadPoolExecutor, "submit", _submit)
    wrap(Future, "add_done_callback", _add_callback)


def starting_pool(start: Wrapped, _: object, args: Any, kwargs: Any) -> Any:
    """Wraps what starts a pool's threads or processes, so that they belong to no turn."""
    before, forks.starting.a_pool = forks.starting.a_pool, True
    try:
        return start(*args, **kwargs)
    finally:
        forks.starting.a_pool = before


def _start(start: Wrapped, thread: Any, args: Any, kwargs: Any) -> Any:
    if (
        forks.starting.a_pool
        or thread.ident is not None
        or current.innermost() is None
        or _is_a_pools(thread)
    ):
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


def _is_a_pools(thread: Any) -> bool:
    target = getattr(thread, "_target", None)
    return any(str(getattr(one, "__module__", "")).startswith(_POOLS) for one in (type(thread), target))


def _submit(submit: Wrapped, pool: Any, args: Any, kwargs: Any) -> Any:
    # A job for another interpreter is pickled.
    if not args or current.innermost() is None or type(pool).__name__ == "InterpreterPoolExecutor":
        return submit(*args, **kwargs)
    return starting_pool(submit, pool, (current.as_job(args[0]), *args[1:]), kwargs)


def _add_callback(add: Wrapped, _: object, args: Any, kwargs: Any) -> Any:
    if not args or current.innermost() is None:
        return add(*args, **kwargs)
    return add(current.as_job(args[0]), *args[1:], **kwargs)
