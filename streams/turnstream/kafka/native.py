"""Threads, locks and sleep of the operating system, even where gevent has put its own in their place.

librdkafka's calls block without yielding, so in a greenlet they would stop the whole process.
"""

import importlib
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def _is_patched() -> bool:
    """Whether the process's own threads are greenlets, which must not wait on what is here."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_anything_patched())


def _original(module: str, name: str) -> Any:
    if monkey := sys.modules.get("gevent.monkey"):
        return monkey.get_original(module, name)
    return getattr(importlib.import_module(module), name)


sleep: Callable[[float], None] = _original("time", "sleep")
new_lock: Callable[[], Any] = _original("_thread", "allocate_lock")
_start_new_thread = _original("_thread", "start_new_thread")


def start_thread(function: Callable[..., object], *arguments: object) -> None:
    """The thread does not hold up the process's exit."""
    _start_new_thread(function, arguments)


class Wakeup:
    """Wakes the one thread that waits for it. One that nobody waits for is kept for the next wait."""

    def __init__(self) -> None:
        self._silent = new_lock()
        self._silent.acquire()

    def set(self) -> None:
        if self._silent.locked():
            with suppress(RuntimeError):  # another thread has just set it
                self._silent.release()

    def wait(self, seconds: float) -> bool:
        return bool(self._silent.acquire(timeout=max(seconds, 0)))


def wait_until(condition: Callable[[], object], seconds: float, wakeup: Wakeup | None = None) -> bool:
    """For the application's threads: under gevent it yields. `wakeup` is set when the condition may hold."""
    give_up = time.monotonic() + seconds
    while not condition():
        if (left := give_up - time.monotonic()) <= 0:
            return False
        if wakeup is None or _is_patched():
            time.sleep(min(left, 0.002))
        else:
            wakeup.wait(min(left, 0.1))
    return True
