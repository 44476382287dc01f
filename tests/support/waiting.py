"""Waiting for a condition, never for a fixed time."""

import time


def wait_for(condition, what, timeout=60):
    """Return the first truthy value of `condition()`; fail, naming `what`, after `timeout` seconds."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout:g} s for {what}; last saw {value!r}")
        time.sleep(0.05)
    return value
