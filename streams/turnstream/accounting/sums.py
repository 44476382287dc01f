"""Running sums of token counts, in which null never becomes zero."""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import astuple

from turnstream.model.events import ModelUsage
from turnstream.model.limits import MAX_COUNT, MAX_MODEL_ENTRIES
from turnstream.pricing.tariff import NO_PROVIDER, Tariff

_OVERFLOWED = MAX_COUNT + 1
_FIRST_SUM = 5
_SUMS = slice(_FIRST_SUM, _FIRST_SUM + 7)


class Sums(Struct, array_like=True, gc=False):
    """The calls of one model, provider, tier and convention. A sum is None until a call supplies it."""

    model: str | None
    service_tier: str | None
    input_includes_cache: bool | None
    calls: int = 0
    gaps: int = 0
    """A bit for each of the five counts, in order, set once a call has lacked it."""
    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    cache_write_1h: int | None = None
    cost: int | None = None
    """In nano-dollars: each call's cost, or its lower bound."""
    provider: str | None = None
    priced_as: str | None = None

    def add(self, usage: ModelUsage, cache_write_1h: int | None) -> None:
        # Spelled out: this runs for every call, and a loop over the fields takes three times as long.
        self.calls += 1
        if (count := usage.input_tokens) is None:
            self.gaps |= 1
        else:
            self.input = count + (self.input or 0)
        if (count := usage.output_tokens) is None:
            self.gaps |= 2
        else:
            self.output = count + (self.output or 0)
        if (count := usage.cache_read_input_tokens) is None:
            self.gaps |= 4
        else:
            self.cache_read = count + (self.cache_read or 0)
        if (count := usage.cache_write_input_tokens) is None:
            self.gaps |= 8
        else:
            self.cache_write = count + (self.cache_write or 0)
        if (count := usage.reasoning_output_tokens) is None:
            self.gaps |= 16
        else:
            self.reasoning = count + (self.reasoning or 0)
        if cache_write_1h is not None:
            self.cache_write_1h = cache_write_1h + (self.cache_write_1h or 0)

    def add_at_least(self, usage: ModelUsage, at_least: ModelUsage) -> None:
        """After `add`: what was certain of the counts that the call lacks. Their gaps stay."""
        names = self.__struct_fields__[_FIRST_SUM:]
        for name, count, least in zip(names, astuple(usage)[1:], astuple(at_least)[1:], strict=False):
            if count is None and least is not None:
                setattr(self, name, least + (getattr(self, name) or 0))

    def lower_bounds(self) -> tuple[int | None, ...]:
        """The five counts, the one-hour write and the cost. One too large to publish is None."""
        sums: tuple[int | None, ...] = astuple(self)[_SUMS]
        if sum(filter(None, sums)) <= MAX_COUNT:
            return sums
        return tuple(map(_publishable, sums))

    def capped(self) -> "Sums":
        """With every sum small enough to store. One that has overflowed stays overflowed."""
        fields = list(astuple(self))
        fields[_SUMS] = [one and min(one, _OVERFLOWED) for one in fields[_SUMS]]
        return Sums(*fields)


def sums_of(
    groups: list[Sums], model: str | None, tier: str | None, includes_cache: bool | None, tariff: Tariff
) -> Sums:
    """Adds the group if it is new. Past the limit, new ones go under a null model, provider and tier."""
    provider = tariff.provider
    for sums in groups:
        if (
            sums.model == model
            and sums.input_includes_cache is includes_cache
            and sums.service_tier == tier
            and sums.provider == provider
        ):
            return sums
    if len(groups) >= MAX_MODEL_ENTRIES and (model, tier, provider) != (None, None, None):
        return sums_of(groups, None, None, includes_cache, NO_PROVIDER)
    groups.append(sums := Sums(model, tier, includes_cache))
    sums.provider, sums.priced_as = provider, tariff.priced_as
    return sums


def totals(groups: Collection[Sums]) -> list[int | None]:
    """The five counts over all calls: None for any that a call lacked, or that is too large."""
    gaps = 0
    for group in groups:
        gaps |= group.gaps
    columns = list(zip(*map(astuple, groups), strict=True))[_FIRST_SUM : _FIRST_SUM + 5]
    return [None if gaps >> bit & 1 else _publishable(sum(column)) for bit, column in enumerate(columns)]


def _publishable(count: int | None) -> int | None:
    return None if count is None or count > MAX_COUNT else count
