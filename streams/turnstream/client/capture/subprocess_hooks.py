"""The programs that a turn starts. Only their command lines can be seen."""

import os
from types import ModuleType
from typing import Any

from turnstream.client.capture import agent_runs, calls
from turnstream.client.hooking import Wrapped
from turnstream.client.signals import raise_if_from_handler
from turnstream.client.turns import current
from turnstream.client.wrapping import wrap
from turnstream.providers.programs import kind_of_command


def hook(module: ModuleType) -> None:
    if module.__name__ == "uvloop":  # asyncio's own loop uses `Popen`
        wrap(module.Loop, "subprocess_exec", _start_from_words)
        wrap(module.Loop, "subprocess_shell", _start_from_words)
    else:
        wrap(module.Popen, "_execute_child", _start)
        wrap(os, "system", _start)


def _start(start: Wrapped, _: object, args: Any, kwargs: Any) -> Any:
    _note(args[0] if args else kwargs.get("command"))
    return start(*args, **kwargs)


def _start_from_words(start: Wrapped, _: object, args: Any, kwargs: Any) -> Any:
    _note(args[1:])
    return start(*args, **kwargs)


def _note(command: Any) -> None:
    if agent_runs.is_launching.get() or not (current.innermost() or current.without_block()):
        return
    try:
        words = [command] if isinstance(command, str | bytes | os.PathLike) else command
        kind = (
            kind_of_command([os.fsdecode(word) for word in words])
            if isinstance(words, list | tuple)
            else "unknown"
        )
    except Exception as fault:  # no program starts from such a command
        raise_if_from_handler(fault)
        return
    if kind == "agent":
        calls.note_unread(calls.sign_of("a program that it started"))
    elif kind == "unknown":
        calls.note_unknown_program()
