"""One stage's part of a gauge that shows the whole worker."""

from prometheus_client import Gauge


class GaugePart:
    def __init__(self, gauge: Gauge) -> None:
        self._gauge = gauge
        self._value = 0

    def set(self, value: int) -> None:
        self._gauge.inc(value - self._value)
        self._value = value
