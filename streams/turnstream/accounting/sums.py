"""Running sums of calls' counts, which remember what the calls did not give."""

from typing import Any

from msgspec import Struct

from turnstream.model.events import ModelUsage
from turnstream.model.limits import MAX_COUNT

# A set of counts is a sum of these. They are stored, so they never change.
INPUT, OUTPUT, CACHE_READ, CACHE_WRITE, REASONING, CACHE_WRITE_1H = 1, 2, 4, 8, 16, 32
CACHE = CACHE_READ | CACHE_WRITE

# A sum stops here, so compiled code can add any count to it within 64 bits.
_TOO_LARGE = MAX_COUNT + 1


class StoredSums(Struct, array_like=True, gc=False):
    calls: int
    lacking: int
    absent: int
    input: int
    output: int
    cache_read: int
    cache_write: int
    reasoning: int
    cache_write_1h: int
    min_input: int = 0
    max_input: int = 0
    stated_cost: int | None = None
    billed_units: dict[str, int] | None = None


class Sums:
    """Of one call, or of several. The counts are as the producer gave them, so input may leave out the cache.

    `lacking` are the counts that some call did not give, so their sums are only bounds. `absent` are those
    of which nothing at all is known. `min_input` and `max_input` are of one call, and include the cache.
    """

    __slots__ = StoredSums.__struct_fields__

    def __init__(self, usage: ModelUsage, cache_write_1h: int | None) -> None:
        # Spelled out: this runs for every call, and a loop over the fields takes three times as long.
        lacking = 0
        if (count := usage.input_tokens) is None:
            count, lacking = 0, lacking | INPUT
        self.input = count
        if (count := usage.output_tokens) is None:
            count, lacking = 0, lacking | OUTPUT
        self.output = count
        if (count := usage.cache_read_input_tokens) is None:
            count, lacking = 0, lacking | CACHE_READ
        self.cache_read = count
        if (count := usage.cache_write_input_tokens) is None:
            count, lacking = 0, lacking | CACHE_WRITE
        self.cache_write = count
        if (count := usage.reasoning_output_tokens) is None:
            count, lacking = 0, lacking | REASONING
        self.reasoning = count
        if (count := cache_write_1h) is None:
            count, lacking = 0, lacking | CACHE_WRITE_1H
        self.cache_write_1h = count
        self.calls = 1
        self.lacking = self.absent = lacking
        self.min_input = self.max_input = 0
        self.stated_cost: int | None = None
        self.billed_units: dict[str, int] | None = None

    def fill_in(self, certain: "Sums") -> None:
        """Takes what was certain of the counts that the call lacks. They stay bounds."""
        if self.lacking & INPUT:
            self.input = certain.input
        if self.lacking & OUTPUT:
            self.output = certain.output
        if self.lacking & CACHE_READ:
            self.cache_read = certain.cache_read
        if self.lacking & CACHE_WRITE:
            self.cache_write = certain.cache_write
        if self.lacking & REASONING:
            self.reasoning = certain.reasoning
        self.absent &= certain.absent

    def add(self, other: "Sums") -> None:
        self.calls += other.calls
        self.lacking |= other.lacking
        self.absent &= other.absent
        self.input = _plus(self.input, other.input)
        self.output = _plus(self.output, other.output)
        self.cache_read = _plus(self.cache_read, other.cache_read)
        self.cache_write = _plus(self.cache_write, other.cache_write)
        self.reasoning = _plus(self.reasoning, other.reasoning)
        self.cache_write_1h = _plus(self.cache_write_1h, other.cache_write_1h)
        if other.min_input < self.min_input:
            self.min_input = other.min_input
        if other.max_input > self.max_input:
            self.max_input = other.max_input
        if other.stated_cost is not None:
            self.stated_cost = _plus(self.stated_cost or 0, other.stated_cost)
        if other.billed_units:
            so_far = self.billed_units or {}
            self.billed_units = dict(so_far)
            for unit, count in other.billed_units.items():
                self.billed_units[unit] = _plus(so_far.get(unit, 0), count)

    def whole_output(self) -> int:
        """A whole that was not given is at least its parts."""
        return max(self.output, self.reasoning) if self.lacking & OUTPUT else self.output

    def whole_cache_write(self) -> int:
        return max(self.cache_write, self.cache_write_1h) if self.lacking & CACHE_WRITE else self.cache_write

    def whole_cache(self) -> int:
        return _plus(self.cache_read, self.whole_cache_write())

    def whole_input(self, includes_cache: bool | None) -> int:
        """With the cache."""
        if includes_cache is False:
            return _plus(self.input, self.whole_cache())
        if includes_cache is None or self.lacking & INPUT:
            return max(self.input, self.whole_cache())
        return self.input

    def has_part_above_whole(self, whole_input: int) -> bool:
        return (
            self.whole_cache() > whole_input
            or self.reasoning > self.whole_output()
            or self.cache_write_1h > self.whole_cache_write()
        )

    def is_too_large(self) -> bool:
        """Whether any count is."""
        return (
            self.input
            | self.output
            | self.cache_read
            | self.cache_write
            | self.reasoning
            | self.cache_write_1h
        ) >= _TOO_LARGE

    def usage(self, includes_cache: bool | None, left_out: int) -> ModelUsage:
        """None for the counts that are `left_out`, and for any that is too large."""
        return ModelUsage(
            includes_cache,
            None if left_out & INPUT or self.input == _TOO_LARGE else self.input,
            None if left_out & OUTPUT or self.output == _TOO_LARGE else self.output,
            None if left_out & CACHE_READ or self.cache_read == _TOO_LARGE else self.cache_read,
            None if left_out & CACHE_WRITE or self.cache_write == _TOO_LARGE else self.cache_write,
            None if left_out & REASONING or self.reasoning == _TOO_LARGE else self.reasoning,
        )

    def stored(self) -> StoredSums:
        return StoredSums(
            self.calls,
            self.lacking,
            self.absent,
            self.input,
            self.output,
            self.cache_read,
            self.cache_write,
            self.reasoning,
            self.cache_write_1h,
            self.min_input,
            self.max_input,
            self.stated_cost,
            self.billed_units,
        )


def restored(stored: StoredSums) -> Sums:
    sums: Any = Sums.__new__(Sums)
    sums.calls = stored.calls
    sums.lacking = stored.lacking
    sums.absent = stored.absent
    sums.input = stored.input
    sums.output = stored.output
    sums.cache_read = stored.cache_read
    sums.cache_write = stored.cache_write
    sums.reasoning = stored.reasoning
    sums.cache_write_1h = stored.cache_write_1h
    sums.min_input = stored.min_input
    sums.max_input = stored.max_input
    sums.stated_cost = stored.stated_cost
    sums.billed_units = stored.billed_units
    return sums  # type: ignore[no-any-return]


def added_up(parts: list[Sums]) -> Sums:
    """Leaves them as they are."""
    if len(parts) == 1:
        return parts[0]
    total = restored(parts[0].stored())
    for part in parts[1:]:
        total.add(part)
    return total


def _plus(one: int, other: int) -> int:
    return one + other if one < _TOO_LARGE - other else _TOO_LARGE
