"""Counts the model requests of the process, and reads their replies' counts where it can.

Each `*_hooks` file connects one library. Those of HTTP clients drive an `exchange`, which follows a request
to its end. The others can only notice that a model was reached. All of them tell `calls`.
"""

from contextlib import suppress
from functools import cache

from turnstream.client import following, hooking
from turnstream.client.turns import state

_HOOKS = {
    "httpx": "httpx_hooks",
    "httpx2": "httpx_hooks",
    "aiohttp": "aiohttp_hooks",
    "requests": "requests_hooks",
    "botocore.httpsession": "botocore_hooks",
    "openai._base_client": "long_bodies",
    "anthropic._base_client": "long_bodies",
    "http.client": "urllib_hooks",
    "urllib3.connection": "urllib_hooks",
    "aiohttp.client_ws": "websocket_hooks",
    "websockets.asyncio.client": "websocket_hooks",
    "websockets.sync.client": "websocket_hooks",
    "websockets.legacy.client": "websocket_hooks",
    "grpc._channel": "grpc_hooks",
    "grpc.aio._channel": "grpc_hooks",
    "litellm.rust_bridge.runtime": "litellm_hooks",
    "subprocess": "subprocess_hooks",
    "uvloop": "subprocess_hooks",
    "claude_agent_sdk": "claude_sdk_hooks",
    "openai_codex": "codex_hooks",
    "opentelemetry.sdk.trace": "opentelemetry_hooks",
}


def install(for_handed_work: bool = False) -> None:
    """`for_handed_work` in a pool's process, which has no Emitter until a job makes a call."""
    state.expects_handed_work |= for_handed_work
    _install_once()


@cache
def _install_once() -> None:
    # These take a while to import, and only an Emitter that captures needs them.
    import prometheus_client

    from turnstream.metrics import EMITTER_CALLS_OUTSIDE_TURNS

    with suppress(ValueError):  # two threads may get here at once
        prometheus_client.REGISTRY.register(EMITTER_CALLS_OUTSIDE_TURNS)
    following.install()
    hooking.install(__name__, _HOOKS)
