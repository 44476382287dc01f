"""Counts the model requests that pass through the process's HTTP clients, and reads their replies' counts.

`asks` says what a request is, `exchange` follows it to its end, `framing` cuts its reply into records, and
each `*_hooks` module connects one client to those.
"""

import logging
from functools import cache, partial
from importlib import import_module
from types import ModuleType

_HOOKS = {
    "httpx": "httpx_hooks",
    "httpx2": "httpx_hooks",
    "aiohttp": "aiohttp_hooks",
    "requests": "requests_hooks",
    "botocore.httpsession": "botocore_hooks",
    "litellm.rust_bridge.runtime": "litellm_hooks",
}


@cache
def install() -> None:
    """Hooks each client now, or as soon as it is imported. Imports none of them."""
    from wrapt import register_post_import_hook

    for client, hooks in _HOOKS.items():
        register_post_import_hook(partial(_hook, hooks), client)


@cache  # `httpx` may be another name for `httpx2`
def _hook(hooks: str, client: ModuleType) -> None:
    try:
        import_module(client.__name__)  # waits, if another thread is still importing it
        import_module(f"{__name__}.{hooks}").hook(client)
    except Exception as error:  # this runs inside the application's own import
        logging.getLogger("turnstream").warning(
            "cannot capture requests made with this version of %s: %r", client.__name__, error
        )
