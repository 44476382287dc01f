"""LiteLLM sends some requests from Rust, where they cannot be read, or even counted: it may cache or loop."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from wrapt import wrap_function_wrapper

from turnstream.client import captured, current

_UNSEEN = "LiteLLM sent a request from Rust, which capture cannot see; declare it with `turn.call`"
_FREE_ROUTES = ("token_counter", "tokenizer")


def hook(runtime: ModuleType) -> None:
    for function in ("attempt", "aattempt"):
        wrap_function_wrapper(runtime, function, _attempt)


def _attempt(wrapped: Callable[..., Any], _: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    is_declared = all(declared for _, declared in current.turns_of(current.innermost()))
    if not is_declared and getattr(kwargs.get("context"), "route", None) not in _FREE_ROUTES:
        captured.doubt(_UNSEEN)
    return wrapped(*args, **kwargs)
