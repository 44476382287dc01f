"""The usual call's cost in a few multiplications. A worker asks for it for every call that it accepts.

Compiled, its numbers are 64 bits wide, and one that does not fit raises `OverflowError`.
"""

from collections.abc import Mapping
from typing import Any

from turnstream.model.events import ModelUsage
from turnstream.pricing.units import CACHE_READ, CACHE_WRITE, CACHE_WRITE_1H, INPUT, OUTPUT


class Shortcut:
    """For a call with token counts alone and at most `most` of input, made from `since` to before `until`."""

    def __init__(
        self, rates: Mapping[str, int], scale: int, most: int | None, since: int | None, until: int | None
    ) -> None:
        self._fresh_rate, self._output_rate = rates[INPUT], rates[OUTPUT]
        self._read_rate = rates.get(CACHE_READ, self._fresh_rate)
        self._write_rate = rates.get(CACHE_WRITE, self._fresh_rate)
        self._hour_extra = rates.get(CACHE_WRITE_1H, self._write_rate) - self._write_rate
        # What a missing count may be taken as. None makes the arithmetic fail, as it should.
        self._no_read = None if CACHE_READ in rates else 0
        self._no_write = None if CACHE_WRITE in rates else 0
        self._no_hour = None if CACHE_WRITE_1H in rates else 0
        self._scale, self._most, self._since, self._until = scale, most, since, until

    def cost(self, usage: ModelUsage, written_1h: Any, at: Any) -> int | None:
        """None says: ask the rate card, which takes any call and any size of number."""
        tokens: Any
        output: Any
        read: Any
        written: Any
        try:
            if (self._since is not None and at < self._since) or (
                self._until is not None and at >= self._until
            ):
                return None
            tokens, output = usage.input_tokens, usage.output_tokens
            stated_read, stated_written = usage.cache_read_input_tokens, usage.cache_write_input_tokens
            if usage.input_includes_cache:
                read = self._no_read if stated_read is None else stated_read
                written = self._no_write if stated_written is None else stated_written
                fresh = tokens - read - written
            elif usage.input_includes_cache is None:
                return None
            else:
                fresh, read, written = tokens, stated_read, stated_written
                tokens = fresh + read + written
            reasoning = usage.reasoning_output_tokens or 0
            if fresh < 0 or (self._most is not None and tokens > self._most) or reasoning > output:
                return None
            scaled: int = fresh * self._fresh_rate + output * self._output_rate + read * self._read_rate
            if written or written_1h:
                hour: Any = self._no_hour if written_1h is None else written_1h
                if hour > written:
                    return None
                scaled = scaled + written * self._write_rate + hour * self._hour_extra
        except (TypeError, OverflowError):
            return None
        return scaled if self._scale == 1 else rounded(scaled, self._scale)


def rounded(scaled: int, scale: int) -> int:
    """A half goes to the even neighbour, so that many calls do not drift upwards."""
    whole, rest = divmod(scaled, scale)
    return whole + (2 * rest + (whole & 1) > scale)
