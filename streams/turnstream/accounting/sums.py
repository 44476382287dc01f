"""Running sums of calls' counts, which remember what the calls did not give."""

from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from turnstream.model.events import ModelUsage
from turnstream.model.limits import MAX_COUNT

# A set of counts is a sum of these. They are stored, so they never change.
INPUT, OUTPUT, CACHE_READ, CACHE_WRITE, REASONING, CACHE_WRITE_1H = 1, 2, 4, 8, 16, 32
CACHE = CACHE_READ | CACHE_WRITE
_FIELDS = {
    INPUT: "input",
    OUTPUT: "output",
    CACHE_READ: "cache_read",
    CACHE_WRITE: "cache_write",
    REASONING: "reasoning",
    CACHE_WRITE_1H: "cache_write_1h",
}

# A sum stops here, so compiled code can add any two within 64 bits.
_MOST = MAX_COUNT


class StoredSums(Struct, array_like=True, gc=False):
    calls: int
    lacking: int
    absent: int
    too_large: int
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


class CallSums:
    """Of one call, or of several. The counts are as the producer gave them, so input may leave out the cache.

    `lacking` are the counts that some call did not give, so their sums are only bounds. `absent` are those
    of which nothing at all is known, and `too_large` those whose sums have stopped at the largest count.
    `min_input` and `max_input` are of one call, and include the cache.
    """

    __slots__ = StoredSums.__struct_fields__

    def __init__(self, usage: ModelUsage, cache_write_1h: int | None) -> None:
        _, input, output, cache_read, cache_write, reasoning = astuple(usage)
        # Spelled out: this runs for every call, and a loop over the fields takes three times as long.
        lacking = 0
        if input is None:
            input, lacking = 0, lacking | INPUT
        self.input: int = input
        if output is None:
            output, lacking = 0, lacking | OUTPUT
        self.output: int = output
        if cache_read is None:
            cache_read, lacking = 0, lacking | CACHE_READ
        self.cache_read: int = cache_read
        if cache_write is None:
            cache_write, lacking = 0, lacking | CACHE_WRITE
        self.cache_write: int = cache_write
        if reasoning is None:
            reasoning, lacking = 0, lacking | REASONING
        self.reasoning: int = reasoning
        if cache_write_1h is None:
            cache_write_1h, lacking = 0, lacking | CACHE_WRITE_1H
        self.cache_write_1h: int = cache_write_1h
        self.calls = 1
        self.lacking = self.absent = lacking
        self.too_large = self.min_input = self.max_input = 0
        self.stated_cost: int | None = None
        self.billed_units: dict[str, int] | None = None

    def fill_in(self, certain: "CallSums") -> None:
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

    def add(self, other: "CallSums") -> None:
        self.calls += other.calls
        self.lacking |= other.lacking
        self.absent &= other.absent
        self.too_large |= other.too_large
        self.input += other.input
        self.output += other.output
        self.cache_read += other.cache_read
        self.cache_write += other.cache_write
        self.reasoning += other.reasoning
        self.cache_write_1h += other.cache_write_1h
        tokens = self.input | self.output | self.reasoning
        if tokens | self.cache_read | self.cache_write | self.cache_write_1h > _MOST:
            self.cap()
        if other.min_input < self.min_input:
            self.min_input = other.min_input
        if other.max_input > self.max_input:
            self.max_input = other.max_input
        if other.stated_cost is not None:
            self.stated_cost = min((self.stated_cost or 0) + other.stated_cost, MAX_COUNT + 1)
        if other.billed_units:
            units = self.billed_units = dict(self.billed_units or {})
            for unit, count in other.billed_units.items():
                units[unit] = min(units.get(unit, 0) + count, MAX_COUNT + 1)

    def cap(self) -> None:
        for count, field in _FIELDS.items():
            if getattr(self, field) > MAX_COUNT:
                setattr(self, field, MAX_COUNT)
                self.too_large |= count

    def whole_output(self) -> int:
        """A whole that was not given is at least its parts."""
        return self.reasoning if self.reasoning > self.output and self.lacking & OUTPUT else self.output

    def whole_cache_write(self) -> int:
        is_below_part = self.cache_write_1h > self.cache_write and self.lacking & CACHE_WRITE
        return self.cache_write_1h if is_below_part else self.cache_write

    def whole_input(self, includes_cache: bool | None) -> int:
        """With the cache. It may pass the largest count, by one."""
        if includes_cache and not self.lacking & INPUT:
            return self.input
        cached = min(self.cache_read + self.whole_cache_write(), _MOST + 1)
        return min(self.input + cached, _MOST + 1) if includes_cache is False else max(self.input, cached)

    def has_part_above_whole(self, whole_input: int) -> bool:
        written = self.whole_cache_write()
        return (
            self.cache_read + written > whole_input
            or self.cache_write_1h > written
            or (self.reasoning > self.output and not self.lacking & OUTPUT)
        )

    def usage(self, includes_cache: bool | None, left_out: int) -> ModelUsage:
        """None for the counts that are `left_out`, and for any that is too large."""
        left_out |= self.too_large
        return ModelUsage(
            includes_cache,
            None if left_out & INPUT else self.input,
            None if left_out & OUTPUT else self.output,
            None if left_out & CACHE_READ else self.cache_read,
            None if left_out & CACHE_WRITE else self.cache_write,
            None if left_out & REASONING else self.reasoning,
        )

    def stored(self) -> StoredSums:
        return StoredSums(
            self.calls,
            self.lacking,
            self.absent,
            self.too_large,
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


def restored(stored: StoredSums) -> CallSums:
    sums: Any = CallSums.__new__(CallSums)
    sums.calls = stored.calls
    sums.lacking = stored.lacking
    sums.absent = stored.absent
    sums.too_large = stored.too_large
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


def added_up(parts: list[CallSums]) -> CallSums:
    """Leaves them as they are."""
    if len(parts) == 1:
        return parts[0]
    total = restored(parts[0].stored())
    for part in parts[1:]:
        total.add(part)
    return total
