"""gRPC, which xAI's SDK and Google's older ones use. A method's name shows whether it is a model's."""

from types import ModuleType
from typing import Any

from turnstream.client.capture import calls
from turnstream.client.hooking import Wrapped
from turnstream.client.wrapping import wrap
from turnstream.providers.http.unread import is_model_method


def hook(channel: ModuleType) -> None:
    for kind in ("UnaryUnary", "UnaryStream", "StreamUnary", "StreamStream"):
        name = f"{kind}MultiCallable"
        stub = getattr(channel, name, None) or getattr(channel, f"_{name}")
        for method in {"__call__", "with_call", "future"} & vars(stub).keys():
            wrap(stub, method, _call)


def _call(call: Wrapped, stub: Any, args: Any, kwargs: Any) -> Any:
    if is_model_method(getattr(stub, "_method", b"")):
        calls.note_unread(calls.sign_of("gRPC"))
    return call(*args, **kwargs)
