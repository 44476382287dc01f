"""One call as a line, for the accounting until it keeps lines itself."""

from turnstream.model.events import NO_USAGE, Observation
from turnstream.model.lines import COUNTS, TOKEN_COUNTS, UNIT_PREFIX, Line


def line_of(call: Observation, at: int | None, provider: str | None) -> Line[int]:
    usage, floor = call.usage or NO_USAGE, call.usage_at_least or NO_USAGE
    given = {name: getattr(usage, name) for name in TOKEN_COUNTS} | {
        COUNTS[5]: call.cache_write_1h_input_tokens
    }
    unknown = [name for name, count in given.items() if count is None]
    fresh, out, read, write, reasoning, hourly = (
        (getattr(floor, name, 0) if count is None else count) or 0 for name, count in given.items()
    )
    traits = ["multi_pass"] * bool(call.multi_pass) + ["assumed_provider"] * bool(
        provider and not call.provider
    )
    convention = (floor if COUNTS[0] in unknown else usage).input_includes_cache
    write = max(write, hourly) if COUNTS[3] in unknown else write
    out = max(out, reasoning) if COUNTS[1] in unknown else out
    total = fresh + (read + write if convention is False else 0)
    lacks_cache = COUNTS[2] in unknown or COUNTS[3] in unknown
    if COUNTS[0] not in unknown and not convention and (lacks_cache or (convention is None and read + write)):
        unknown.append(COUNTS[0])
        traits.append("cache_unknown")
    total = max(total, read + write) if COUNTS[0] in unknown else total
    if read + write > total or hourly > write or reasoning > out:
        traits.append("contradictory")
    units = call.billed_units or {}
    unknown += [UNIT_PREFIX + name for name, count in units.items() if count is None]
    return Line(
        "calls", at, provider, call.model, call.service_tier, call.price_context or {}, convention,
        tuple(traits), 1, total, total, total, out, read, write, reasoning, hourly,
        {name: count or 0 for name, count in units.items()}, call.stated_cost_nano_usd, tuple(unknown),
    )  # fmt: skip
