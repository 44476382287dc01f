"""Running sums of token counts, in which null never becomes zero."""

from msgspec.structs import astuple

from turnstream.accounting.state import SUMS, Sums
from turnstream.model.events import ModelUsage
from turnstream.model.limits import MAX_COUNT, MAX_MODEL_ENTRIES
from turnstream.pricing.tariff import NO_PROVIDER, Tariff


def add_usage(sums: Sums, usage: ModelUsage, cache_write_1h: int | None) -> None:
    # Spelled out: this runs for every call, and a loop over the fields takes three times as long.
    sums.calls += 1
    if (count := usage.input_tokens) is None:
        sums.gaps |= 1
    else:
        sums.input = count + (sums.input or 0)
    if (count := usage.output_tokens) is None:
        sums.gaps |= 2
    else:
        sums.output = count + (sums.output or 0)
    if (count := usage.cache_read_input_tokens) is None:
        sums.gaps |= 4
    else:
        sums.cache_read = count + (sums.cache_read or 0)
    if (count := usage.cache_write_input_tokens) is None:
        sums.gaps |= 8
    else:
        sums.cache_write = count + (sums.cache_write or 0)
    if (count := usage.reasoning_output_tokens) is None:
        sums.gaps |= 16
    else:
        sums.reasoning = count + (sums.reasoning or 0)
    if cache_write_1h is not None:
        sums.cache_write_1h = cache_write_1h + (sums.cache_write_1h or 0)


def add_at_least(sums: Sums, usage: ModelUsage, at_least: ModelUsage) -> None:
    """After `add_usage`: what was certain of the counts that the call lacks. Their gaps stay."""
    names = sums.__struct_fields__[SUMS]
    for name, count, least in zip(names, astuple(usage)[1:], astuple(at_least)[1:], strict=False):
        if count is None and least is not None:
            setattr(sums, name, least + (getattr(sums, name) or 0))


def lower_bounds(sums: Sums) -> tuple[int | None, ...]:
    """The five counts, the one-hour write and the cost. One too large to publish is None."""
    bounds: tuple[int | None, ...] = astuple(sums)[SUMS]
    for bound in bounds:
        if bound is not None and bound > MAX_COUNT:
            return tuple(map(_publishable, bounds))
    return bounds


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


def totals(groups: list[Sums]) -> list[int | None]:
    """The five counts over all calls: None for any that a call lacked, or that is too large."""
    gaps = 0
    for group in groups:
        gaps |= group.gaps
    columns = list(zip(*map(astuple, groups), strict=True))[SUMS][:5]
    return [None if gaps >> bit & 1 else _publishable(sum(column)) for bit, column in enumerate(columns)]


def _publishable(count: int | None) -> int | None:
    return None if count is None or count > MAX_COUNT else count
