"""The usual line's cost in a few multiplications. A worker asks for it at the close of every turn."""

from collections.abc import Mapping

from turnstream.model.limits import MAX_COUNT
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

    def has_counts(self, unknown: tuple[str, ...], has_writes: bool) -> bool:
        """Whether a line that lacks the `unknown` counts has all that these rates ask for."""
        return self._needed.isdisjoint(unknown) and not (
            has_writes and self._has_hourly_rate and _HOURLY in unknown
        )

    def amounts(
        self, input: int, output: int, read: int, written: int, written_1h: int, is_bound: bool
    ) -> tuple[int, int, int] | None:
        """The cost, what the cache's reads saved, and what its writes added. None if they are too large."""
        saved = read * self._read_saving
        premium = written * self._write_extra + written_1h * self._hour_extra if written else 0
        cost = input * self._input_rate + output * self._output_rate + premium - saved
        if (scale := self._scale) != 1:
            cost = cost // scale if is_bound else rounded(cost, scale)
            saved, premium = rounded(saved, scale), rounded(premium, scale)
        return (cost, saved, premium) if cost + abs(saved) <= MAX_COUNT else None


def rounded(scaled: int, scale: int) -> int:
    """A half goes to the even neighbour, so that many lines do not drift upwards."""
    whole, rest = divmod(scaled, scale)
    return whole + (2 * rest + (whole & 1) > scale)
