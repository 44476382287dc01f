"""The interpreter's settings for processes that work in batches. It imports nothing that may be compiled."""

import gc
import signal

from turnstream import compiled


def collect_seldom() -> None:
    """A batch makes thousands of short-lived containers and no cycles. Call it after the imports."""
    gc.freeze()
    gc.set_threshold(100_000)


def prepare_child() -> None:
    """For a process of a command's pool."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops the work
    compiled.prefer()
    collect_seldom()
