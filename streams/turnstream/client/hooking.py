"""Hooking a library as soon as the application imports it."""

import logging
from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

Wrapped = Callable[..., Any]
"""What wrapt gives a wrapper first. Then come the instance, the arguments and the keyword arguments."""

failures: list[str] = []
"""Why calls may pass unseen in this process."""


def install(package: str, files: Mapping[str, str]) -> None:
    """`files` has, for a library's module, the file of `package` whose `hook` takes it. Imports neither."""
    from wrapt import register_post_import_hook

    for library, file in files.items():
        register_post_import_hook(partial(_hook, f"{package}.{file}"), library)


@cache  # `httpx` may be another name for `httpx2`
def _hook(file: str, library: ModuleType) -> None:
    try:
        import_module(library.__name__)  # waits, if another thread is still importing it
        import_module(file).hook(library)
    except Exception as error:  # this runs inside the application's own import
        problem = f"cannot hook this version of {library.__name__}"
        failures.append(f"it {problem}; upgrade Turnstream, or use capture=False and report each call")
        logging.getLogger("turnstream").warning("turnstream %s: %r", problem, error)
