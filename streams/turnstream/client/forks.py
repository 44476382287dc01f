"""The one lock over the Emitter's state, and what a fork does to it."""

import os
import threading

# Held for microseconds, and never around I/O or a user's code. There is only one, so that a fork can
# take it and no child starts with state half changed. It is re-entrant for the sake of signal handlers.
LOCK = threading.RLock()

_forks = 0


def count() -> int:
    """How often this process and its ancestors have forked. Parent and child both see a fork."""
    return _forks


def _before() -> None:
    global _forks
    LOCK.acquire()
    _forks += 1


os.register_at_fork(before=_before, after_in_parent=LOCK.release, after_in_child=LOCK.release)
