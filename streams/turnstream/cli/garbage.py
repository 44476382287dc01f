"""The garbage collector's setting for commands that work in batches."""

import gc


def collect_seldom() -> None:
    """A batch makes thousands of short-lived containers and no cycles. Call it after the imports."""
    gc.freeze()
    gc.set_threshold(100_000)
