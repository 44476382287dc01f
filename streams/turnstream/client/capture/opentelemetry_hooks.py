"""Marks the spans that start in a turn, so that whoever reads the traces does not count its calls again."""

from types import ModuleType
from typing import Any

from turnstream.client.hooking import Wrapped
from turnstream.client.turns import current
from turnstream.client.wrapping import wrap

_MARK = "turnstream.counted"


def hook(sdk: ModuleType) -> None:
    wrap(sdk.Span, "start", _start)


def _start(start: Wrapped, span: Any, args: Any, kwargs: Any) -> Any:
    for binding in current.chain(current.innermost()):
        writer = binding.writer
        if binding.remote_parent or (writer and writer.state.captures and writer.takes_calls()):
            span.set_attribute(_MARK, True)
            break
    return start(*args, **kwargs)
