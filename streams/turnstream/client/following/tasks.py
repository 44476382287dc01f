"""The tasks of asyncio's and uvloop's event loops."""

from contextlib import suppress
from contextvars import Context
from functools import wraps
from types import ModuleType
from typing import Any

from turnstream.client.following.queue_hooks import ask_for
from turnstream.client.hooking import Wrapped
from turnstream.client.turns import current
from turnstream.client.wrapping import wrap


def hook(module: ModuleType) -> None:
    loop = getattr(module, "BaseEventLoop", None) or module.Loop
    _hook_tasks(loop)
    wrap(loop, "run_in_executor", _run_in_executor)


def _run_in_executor(run: Wrapped, _: object, args: Any, kwargs: Any) -> Any:
    # `to_thread` passes `partial(context.run, function)`, with a copy of the context as it was.
    for function in args[1:2]:
        if (
            type(context := getattr(getattr(function, "func", None), "__self__", None)) is Context
            and function.args
        ):
            if ask_for(function.args[0]):
                context.run(current.variable.set, current.variable.get())
        else:
            ask_for(function)
    return run(*args, **kwargs)


def _hook_tasks(loop: Any) -> None:
    """A task copies the variable, which does not say which task made it, and is out of date where
    generators with open blocks take turns."""
    create, variable = loop.create_task, current.variable

    @wraps(create)
    def create_task(self: Any, *args: Any, **kwargs: Any) -> Any:
        held = variable.get()
        if not (held or current.in_generators) or (binding := current.handed_on()) is held:
            return create(self, *args, **kwargs)
        if (context := kwargs.get("context")) is not None:
            if context.get(variable) is held:
                with suppress(RuntimeError):  # the task is to share a context that is in use
                    context.run(variable.set, binding)
            return create(self, *args, **kwargs)
        token = variable.set(binding)  # an older task factory takes no context
        try:
            return create(self, *args, **kwargs)
        finally:
            variable.reset(token)

    loop.create_task = create_task
