"""Telling our own faults from what a signal handler raised while our code happened to be running."""

import signal
from types import FrameType


def raise_if_from_handler(error: Exception) -> None:
    """Such an exception, as an alarm's timeout, is the program's own, and must reach it."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    entry, interrupted = error.__traceback__, None
    while entry:
        frame = entry.tb_frame
        if interrupted and (frame.f_code in codes or _was_given(frame, interrupted)):
            raise error
        entry, interrupted = entry.tb_next, frame


def _was_given(frame: FrameType, interrupted: FrameType) -> bool:
    """A handler is passed the frame that it interrupts. This finds one that is no longer installed."""
    for value in list(frame.f_locals.values()):
        if value is interrupted or (type(value) is tuple and len(value) >= 2 and value[-1] is interrupted):
            return True
    return False
