"""What a fork means for the turns that are open."""

import mmap
import os
import threading
from contextlib import suppress
from typing import Protocol
from weakref import WeakSet

from turnstream.client.lock import LOCK


class _Starting(threading.local):
    # This thread is starting a pool's threads or processes, which work for whoever gives them a job.
    a_pool = False


starting = _Starting()


class Fork:
    """Lets a parent tell whether a child has added to a turn, or still could."""

    def __init__(self, turns: int) -> None:
        self._parent = os.getpid()
        self._is_of_pool = starting.a_pool
        self._reading: int | None = None
        # A byte for each open turn, which both processes see.
        self._used = mmap.mmap(-1, turns)
        # Nothing is written to it. The child's end closes when it exits or runs another program.
        self._reading, self.writing = os.pipe()
        os.set_blocking(self._reading, False)

    def __del__(self) -> None:
        self._close()

    def mark_used(self, turn: int) -> None:
        self._used[turn] = 1

    def may_have_added_to(self, turn: int) -> bool:
        """Or may yet. A pool's process does not, unless a job goes out of its way to."""
        return bool(self._used[turn]) if self._is_of_pool else not self.has_left_alone(turn)

    def has_left_alone(self, turn: int) -> bool:
        """Whether the child is gone, without having added to the turn."""
        if self._reading is not None:
            with suppress(OSError):
                os.read(self._reading, 1)
                self._close()
        return self._reading is None and not self._used[turn]

    def _close(self) -> None:
        reading, self._reading = self._reading, None
        # A child may have closed its files and opened others under the same numbers.
        if reading is not None and os.getpid() == self._parent:
            with suppress(OSError):
                os.close(reading)


class Forkable(Protocol):
    def forking(self, fork: Fork | None, number: int) -> None:
        """In the parent, just before. With no `fork`, the child cannot be watched."""

    def forked(self) -> None:
        """In the child."""


open_turns = WeakSet[Forkable]()

_latest: list[Fork] = []


def _before() -> None:
    LOCK.acquire()
    if turns := list(open_turns):
        with suppress(OSError):  # out of files
            _latest.append(Fork(len(turns)))
        for number, turn in enumerate(turns):
            turn.forking(_latest[0] if _latest else None, number)


def _in_parent() -> None:
    try:
        if _latest:
            os.close(_latest.pop().writing)
    finally:
        LOCK.release()


def _in_child() -> None:
    try:
        _latest.clear()
        for turn in list(open_turns):
            turn.forked()
    finally:
        LOCK.release()


os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
