"""The usual line's cost in a few multiplications. A worker asks for it at the close of every turn."""

from collections.abc import Mapping

from turnstream.model.lines import Line
from turnstream.pricing.counts import FIELDS
from turnstream.pricing.units import CACHE_READ, CACHE_WRITE, CACHE_WRITE_1H, INPUT, OUTPUT

_HOURLY = FIELDS[CACHE_WRITE_1H]


class Shortcut:
    """For a line with token counts alone, in one tier. Its rates are in nano-dollars times `scale`."""

    __slots__ = (
        "_has_hourly_rate",
        "_hour_extra",
        "_input_rate",
        "_needed",
        "_output_rate",
        "_read_saving",
        "_scale",
        "_write_extra",
    )

    def __init__(self, rates: Mapping[str, int], scale: int) -> None:
        self._input_rate, self._output_rate = rates[INPUT], rates[OUTPUT]
        write_rate = rates.get(CACHE_WRITE, self._input_rate)
        self._read_saving = self._input_rate - rates.get(CACHE_READ, self._input_rate)
        self._write_extra = write_rate - self._input_rate
        self._hour_extra = rates.get(CACHE_WRITE_1H, write_rate) - write_rate
        self._has_hourly_rate = CACHE_WRITE_1H in rates
        self._needed = frozenset(
            FIELDS[name] for name in (INPUT, OUTPUT, CACHE_READ, CACHE_WRITE) if name in rates
        )
        self._scale = scale

    def fill(self, line: Line[int], is_bound: bool) -> bool:
        """Sets the line's cost and what the cache did to it. False says: ask the rate card."""
        if not self._needed.isdisjoint(line.unknown):
            return False
        saved = line.cache_read_input_tokens * self._read_saving
        premium = 0
        if written := line.cache_write_input_tokens:
            if self._has_hourly_rate and _HOURLY in line.unknown:
                return False
            premium = written * self._write_extra + line.cache_write_1h_input_tokens * self._hour_extra
        cost = line.input_tokens * self._input_rate + line.output_tokens * self._output_rate + premium - saved
        if (scale := self._scale) != 1:
            cost = cost // scale if is_bound else rounded(cost, scale)
            saved, premium = rounded(saved, scale), rounded(premium, scale)
        line.cost_at_least_nano_usd = cost
        line.cache_saved_nano_usd = saved
        line.cache_write_premium_nano_usd = premium
        return True


def rounded(scaled: int, scale: int) -> int:
    """A half goes to the even neighbour, so that many lines do not drift upwards."""
    whole, rest = divmod(scaled, scale)
    return whole + (2 * rest + (whole & 1) > scale)
