"""LiteLLM sends some requests from Rust, where they cannot be read, or even counted: it may cache or loop."""

from types import ModuleType
from typing import Any

from turnstream.client.capture import calls
from turnstream.client.hooking import Wrapped
from turnstream.client.wrapping import wrap

_FREE_ROUTES = ("token_counter", "tokenizer")


def hook(runtime: ModuleType) -> None:
    for function in ("attempt", "aattempt"):
        wrap(runtime, function, _attempt)


def _attempt(attempt: Wrapped, _: object, args: Any, kwargs: Any) -> Any:
    if getattr(kwargs.get("context"), "route", None) not in _FREE_ROUTES:
        calls.note_unread(calls.sign_of("LiteLLM's Rust client"))
    return attempt(*args, **kwargs)
