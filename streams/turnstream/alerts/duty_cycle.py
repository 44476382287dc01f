import time
from collections.abc import Iterator
from contextlib import contextmanager


class DutyCycle:
    """Holds a job that goes through every alert to a share of the time, however many there are."""

    def __init__(self, share: float, least_period_seconds: float = 0) -> None:
        self._share, self._least_period = share, least_period_seconds
        self._due_at = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    @contextmanager
    def running(self) -> Iterator[None]:
        started = time.monotonic()
        self._due_at = started + self._least_period
        yield
        self._due_at = max(self._due_at, started + (time.monotonic() - started) / self._share)
