"""From an open turn's sums to the lines of its summary."""

from functools import cache

from msgspec import msgpack
from msgspec.structs import astuple

from turnstream.accounting.line_keys import LineKey, Particulars
from turnstream.accounting.state import OpenTurn
from turnstream.accounting.sums import (
    CACHE,
    CACHE_READ,
    CACHE_WRITE,
    CACHE_WRITE_1H,
    INPUT,
    OUTPUT,
    REASONING,
    CallSums,
)
from turnstream.model.limits import LINES_THAT_ALWAYS_FIT, MAX_COUNT, MAX_LINES_BYTES
from turnstream.model.lines import COUNTS, UNIT_PREFIX, Line, set_price
from turnstream.pricing.prices import Prices

_NAMES = dict(zip((INPUT, OUTPUT, CACHE_READ, CACHE_WRITE, REASONING, CACHE_WRITE_1H), COUNTS, strict=True))
# For the overflow line, and the two that a snapshot may add.
_RESERVED_BYTES = 2048
_NO_CONTEXT: dict[str, str] = {}
_NO_UNITS: dict[str, int] = {}
_pack = msgpack.Encoder().encode


def priced_lines(turn: OpenTurn, prices: Prices) -> list[Line[int]]:
    """One for each of the turn's sums, in the same order. Those that find no room are of kind `overflow`."""
    lines = []
    for key, sums in turn.lines.items():
        line = unpriced_line(key, sums)
        if turn.disputed and (key.model, key.service_tier) in turn.disputed:
            line.traits += ("disputed",)
        if key.carried_price is not None:
            _carry_price(line, key)
        elif line.kind == "calls":
            prices.price(line)
        else:
            _leave_unpriced(line)
        lines.append(line)
    if len(lines) > LINES_THAT_ALWAYS_FIT:
        _mark_overflow(lines)
    return lines


def published(lines: list[Line[int]]) -> list[Line[int]]:
    """In an order that does not depend on that of the events, with the overflow as one last line."""
    if len(lines) == 1:
        return lines
    kept = sorted([line for line in lines if line.kind != "overflow"], key=_by_time)
    if len(kept) < len(lines):
        kept.append(_as_one([line for line in lines if line.kind == "overflow"]))
    return kept


def unpriced_line(key: LineKey, sums: CallSums) -> Line[int]:
    includes_cache = key.includes_cache
    whole_input = sums.whole_input(includes_cache)
    unknown = sums.lacking | sums.too_large
    traits: tuple[str, ...] = ()
    if not (includes_cache or unknown & INPUT) and (
        unknown & CACHE or (includes_cache is None and (sums.cache_read or sums.cache_write))
    ):
        unknown |= INPUT
        traits = ("cache_unknown",)
    line: Line[int] = Line(
        "calls",
        key.period_start,
        key.provider,
        key.model,
        key.service_tier,
        _NO_CONTEXT,
        includes_cache,
        traits,
        sums.calls,
        sums.min_input,
        sums.max_input,
        whole_input,
        sums.whole_output(),
        sums.cache_read,
        sums.whole_cache_write(),
        sums.reasoning,
        sums.cache_write_1h,
        _NO_UNITS,
    )
    if unknown:
        line.unknown = _names_of(unknown)
    if key.particulars is not None:
        _add_particulars(line, key.particulars, sums)
    if whole_input > MAX_COUNT:
        _cap_counts(line)
    return line


@cache
def _names_of(counts: int) -> tuple[str, ...]:
    return tuple([name for count, name in _NAMES.items() if counts & count])


def _add_particulars(line: Line[int], particulars: Particulars, sums: CallSums) -> None:
    line.kind = particulars.kind
    line.traits = particulars.traits + line.traits
    line.price_context = dict(particulars.price_context)
    units = sums.billed_units or {}
    line.billed_units = {unit: min(count, MAX_COUNT) for unit, count in units.items()}
    for unit, is_used in particulars.is_unit_used:
        if is_used is None or units[unit] > MAX_COUNT:
            line.unknown += (UNIT_PREFIX + unit,)
    if sums.stated_cost is not None:
        line.stated_cost_nano_usd = min(sums.stated_cost, MAX_COUNT)
        if sums.stated_cost > MAX_COUNT:
            line.traits += ("disputed",)  # no cost can be given, and no other price may stand in for it


def _cap_counts(line: Line[int]) -> None:
    """A sum that is too large to publish becomes a bound."""
    line.min_input_tokens = min(line.min_input_tokens, MAX_COUNT)
    line.max_input_tokens = min(line.max_input_tokens, MAX_COUNT)
    for name in COUNTS:
        if getattr(line, name) > MAX_COUNT:
            setattr(line, name, MAX_COUNT)
            if name not in line.unknown:
                line.unknown += (name,)


def _carry_price(line: Line[int], key: LineKey) -> None:
    price = key.carried_price
    assert price is not None
    if "disputed" in line.traits:
        set_price(line, None, "usage_unknown", (), price.priced_as, None)
    else:
        set_price(line, price.at_least, price.unknown_reason, (), price.priced_as, None)


def _leave_unpriced(line: Line[int]) -> None:
    set_price(line, None, "no_price", (), None, None)


def _mark_overflow(lines: list[Line[int]]) -> None:
    room = MAX_LINES_BYTES - _RESERVED_BYTES
    for line in lines:
        room -= _most_bytes(line)
        if room < 0:
            line.kind = "overflow"
            _leave_unpriced(line)


def _most_bytes(line: Line[int]) -> int:
    """Avro takes at most two bytes more for a value than MessagePack does."""
    values = astuple(line)
    items = (
        2 * (len(line.price_context) + len(line.billed_units)) + len(line.unknown) + len(line.cost_missing)
    )
    return len(_pack(values)) + 2 * len(values) + items


def _by_time(line: Line[int]) -> tuple[bool, int, str, bytes]:
    return line.period_start is None, line.period_start or 0, line.model or "", _pack(astuple(line))


def _as_one(overflow: list[Line[int]]) -> Line[int]:
    line: Line[int] = Line("overflow", call_count=sum([one.call_count for one in overflow]))
    line.min_input_tokens = min([one.min_input_tokens for one in overflow])
    line.max_input_tokens = max([one.max_input_tokens for one in overflow])
    for name in COUNTS:
        setattr(line, name, sum([getattr(one, name) for one in overflow]))
    unknown = {name for one in overflow for name in one.unknown}
    line.unknown = tuple([name for name in COUNTS if name in unknown])
    _cap_counts(line)
    _leave_unpriced(line)
    return line
