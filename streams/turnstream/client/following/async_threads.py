"""anyio's and trio's pools pass the context on by themselves. This shows whether a job outlives its turn."""

from contextlib import suppress
from types import ModuleType
from typing import Any

from turnstream.client.hooking import Wrapped
from turnstream.client.turns import current
from turnstream.client.wrapping import wrap


def hook(library: ModuleType) -> None:
    if library.__name__ == "trio":
        wrap(library.to_thread, "run_sync", _run_in_thread)
    else:
        with suppress(AttributeError):  # anyio 3
            wrap(library.AsyncIOBackend, "run_sync_in_worker_thread", _run_in_thread)


def _run_in_thread(run: Wrapped, _: object, args: Any, kwargs: Any) -> Any:
    if args and current.innermost():
        args = (current.as_job(args[0]), *args[1:])
    return run(*args, **kwargs)
