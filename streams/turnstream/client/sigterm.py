"""Last words before SIGTERM ends a process that has no handler of its own, and so runs no exit hooks."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from types import FrameType

_last_words: Callable[[], AbstractContextManager[object]] = nullcontext
_forking = threading.local()


def handle(last_words: Callable[[], AbstractContextManager[object]]) -> None:
    """The signal will take its usual course inside `last_words()`. Does nothing over another's handler."""
    global _last_words
    _last_words = last_words
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        _set(_on_sigterm)


def stop_handling() -> None:
    if _is_ours():
        _set(signal.SIG_DFL)


def _is_ours() -> bool:
    return signal.getsignal(signal.SIGTERM) is _on_sigterm


def _set(handler: Callable[[int, FrameType | None], None] | signal.Handlers) -> None:
    with suppress(ValueError):  # only the main thread may
        signal.signal(signal.SIGTERM, handler)


def _on_sigterm(number: int, _: FrameType | None) -> None:
    if not _is_ours():  # a later handler calls the one that it replaced, and it decides what happens
        return
    _set(signal.SIG_DFL)  # so a second signal ends the process at once
    with _last_words():
        signal.raise_signal(number)
    _set(_on_sigterm)  # a container's first process ignores the signal, and lives on


def _before_fork() -> None:
    """Python forgets a signal that reaches a child in its first moments, if it has a handler for it."""
    _forking.blocked = _is_ours() and signal.SIGTERM not in signal.pthread_sigmask(
        signal.SIG_BLOCK, [signal.SIGTERM]
    )


def _after_fork() -> None:
    if getattr(_forking, "blocked", False):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def guard_forks() -> None:
    """Call it once, after every other fork hook that the last words depend on."""
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
