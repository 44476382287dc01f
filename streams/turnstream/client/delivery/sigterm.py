"""Last words before SIGTERM's default action, which ends a process without running its exit hooks.

A handler of ours stands in for that default, and only for it. The application still sees `SIG_DFL`, and when
it sets `SIG_DFL` it gets the stand-in. Uvicorn, for one, does so just before it raises the signal again.
"""

import ctypes
import faulthandler
import importlib
import os
import signal
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from signal import SIG_DFL, SIGTERM
from typing import Any

from turnstream.client.lock import LOCK
from turnstream.kafka import native

# `signal`'s functions look these up at each call, so replacing them also reaches `from signal import signal`.
_signal: Any = importlib.import_module("_signal")
_python_set, _python_get = _signal.signal, _signal.getsignal
# These work on any thread, and know of handlers that C code has set. The default is None.
_system_get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_system_set = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)

_last_words: Callable[[], AbstractContextManager[object]] | None = None
_listener: "_Listener | None" = None
_python_handler: int | None = None  # the one in C, through which all of Python's are called
_is_ending = False
_forking = threading.local()


def handle(last_words: Callable[[], AbstractContextManager[object]]) -> None:
    """From now on the default action takes place inside `last_words()`. Call it with the lock held."""
    global _last_words, _listener
    _last_words = last_words
    if _signal.signal is _python_set:
        _signal.signal, _signal.getsignal = _set_for_application, _get_for_application
    if _system_get(SIGTERM) is None:
        try:
            _stand_in()
        except ValueError:  # not the main thread
            with suppress(OSError):  # out of files
                _listener = _listener or _Listener()
                _listener.start()


def stop_handling() -> None:
    """Call it with the lock held."""
    global _last_words
    _last_words = None
    if _listener:
        _listener.stop()
    if _python_get(SIGTERM) is _end and _system_get(SIGTERM) == _python_handler:
        with suppress(ValueError):  # it stays, and acts as the default does
            _python_set(SIGTERM, _signal.SIG_DFL)


def _stand_in() -> object:
    global _python_handler
    replaced, _python_handler = _python_set(SIGTERM, _end), _system_get(SIGTERM)
    return replaced


def _set_for_application(number: int, handler: object, /) -> object:
    if number != SIGTERM:
        return _python_set(number, handler)
    with LOCK:
        return _disguised(_stand_in() if _last_words and handler == SIG_DFL else _python_set(number, handler))


def _get_for_application(number: int, /) -> object:
    return _disguised(_python_get(number))


def _disguised(handler: object) -> object:
    return _signal.SIG_DFL if handler is _end else handler


def _end(*_: object) -> None:
    global _is_ending
    if _is_ending:  # a wrapper passes on a signal that its whole process group got
        return
    _is_ending = True
    try:
        with (_last_words or nullcontext)():
            ours = _system_set(SIGTERM, None)
            os.kill(os.getpid(), SIGTERM)
            _system_set(SIGTERM, ours)  # a container's first process ignores the signal, and lives on
    finally:
        _is_ending = False


class _Listener:
    """Only the main thread may set a Python handler. Any may have `faulthandler` write to a pipe instead."""

    def __init__(self) -> None:
        self._reading, self._writing = os.pipe()
        os.set_blocking(self._writing, False)
        self._handler: int | None = None
        native.start_thread(self._listen)

    def start(self) -> None:
        faulthandler.unregister(SIGTERM)  # it may not know that it was replaced
        faulthandler.register(SIGTERM, self._writing, all_threads=False)
        self._handler = _system_get(SIGTERM)

    def stop(self) -> None:
        if self._handler and _system_get(SIGTERM) == self._handler:
            faulthandler.unregister(SIGTERM)
        self._handler = None

    def close(self) -> None:
        os.close(self._reading)
        os.close(self._writing)

    def _listen(self) -> None:
        while os.read(self._reading, 1 << 16):
            _end()


def _before_fork() -> None:
    """In a child's first moments the signal would be forgotten, or taken for the parent's."""
    _forking.blocked = _last_words and SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [SIGTERM])


def _after_fork() -> None:
    if getattr(_forking, "blocked", False):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [SIGTERM])


def _in_child() -> None:
    """It has the true default until it sends something, so it can be ended even in a long call into C."""
    global _listener, _is_ending
    try:
        stop_handling()
        listener, _listener, _is_ending = _listener, None, False
        if listener:
            listener.close()
    finally:
        _after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
