"""Telling quickly that a call belongs in the same line as an earlier one."""

from turnstream.accounting.line_keys import LineKey
from turnstream.accounting.sums import CallSums
from turnstream.model.events import Observation
from turnstream.model.limits import MAX_COUNT
from turnstream.model.times import QUARTER_MILLIS
from turnstream.pricing.shortcut import Shortcut


class LineMatcher:
    """A line's key, laid out for comparing calls with it. That costs a fraction of what a new key does."""

    __slots__ = (
        *("key", "is_ordinary", "provider", "_model", "_service_tier", "_includes_cache", "_lacking"),
        *("_period_start", "_period_end", "_floor", "_ceiling"),
        *("is_priced", "priced_as", "shortcut"),
    )

    def __init__(self, key: LineKey, thresholds: tuple[int, ...]) -> None:
        self.key = key
        self.is_ordinary = key.particulars is None
        self.provider = key.provider
        self._model = key.model
        self._service_tier = key.service_tier
        self._includes_cache = key.includes_cache
        self._lacking = key.lacking
        self._period_start = start = key.period_start
        self._period_end = (start or 0) + QUARTER_MILLIS
        passed = key.thresholds_passed
        self._floor = thresholds[passed - 1] + 1 if passed else 0
        self._ceiling = thresholds[passed] if passed < len(thresholds) else MAX_COUNT
        # The feed prices each call by itself, and keeps here what the first one taught it.
        self.is_priced = False
        self.priced_as: str | None = None
        self.shortcut: Shortcut | None = None

    def fits(self, call: Observation, includes_cache: bool | None, sums: CallSums, at: int | None) -> bool:
        """For an ordinary key, and an ordinary call with these `sums`."""
        start = self._period_start
        return (
            sums.lacking == self._lacking
            and includes_cache is self._includes_cache
            and self._floor <= sums.max_input <= self._ceiling
            and (at is start if at is None or start is None else start <= at < self._period_end)
            and call.model == self._model
            and call.provider == self.provider
            and call.service_tier == self._service_tier
        )
