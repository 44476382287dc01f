"""Judging a call, and adding it to the line of those that are like it."""

from bisect import bisect_left

from msgspec import msgpack
from msgspec.structs import replace

from turnstream.accounting.line_keys import LineKey, Particulars, shared
from turnstream.accounting.line_matchers import LineMatcher
from turnstream.accounting.lines import unpriced_line
from turnstream.accounting.state import OpenTurn
from turnstream.accounting.sums import INPUT, OUTPUT, CallSums
from turnstream.model.events import NO_USAGE, Observation
from turnstream.model.limits import LINES_THAT_ALWAYS_FIT, MAX_LINES_BYTES
from turnstream.model.lines import Line, Trait
from turnstream.model.times import QUARTER_MILLIS
from turnstream.pricing.prices import Prices
from turnstream.pricing.tariff import Tariff

_SUMS_BYTES = 100
_pack = msgpack.Encoder().encode

LineMatchers = dict[str | None, LineMatcher]
"""By model, that of the latest ordinary call that fitted no other. They hold for one set of prices."""


def sums_of(call: Observation) -> CallSums:
    return CallSums(call.usage or NO_USAGE, call.cache_write_1h_input_tokens)


def add_call(turn: OpenTurn, matcher: LineMatcher, sums: CallSums) -> None:
    """The turn may keep the `sums`, and change them."""
    if sums.lacking & (INPUT | OUTPUT):
        turn.calls_without_usage += 1
    if matcher is turn.latest_matcher:
        turn.latest_sums.add(sums)
    else:
        _add_to_its_line(turn, matcher, sums)


def matcher_of(
    call: Observation,
    sums: CallSums,
    at: int | None,
    prices: Prices,
    matchers: LineMatchers,
    likely: LineMatcher | None,
) -> LineMatcher:
    """Of the line that the call belongs in. Completes the call's `sums`.

    Most calls are like the one before, whose matcher is the `likely` one, or else like one of another turn.
    """
    includes_cache = (call.usage or NO_USAGE).input_includes_cache
    sums.min_input = sums.max_input = whole_input = sums.whole_input(includes_cache)
    if _is_ordinary(call) and not sums.has_part_above_whole(whole_input):
        if likely is not None and likely.fits(call, includes_cache, sums, at):
            return likely
        if (matcher := matchers.get(call.model)) is not None and matcher.fits(call, includes_cache, sums, at):
            return matcher
    tariff = prices.tariff(call)
    matcher = LineMatcher(shared(_judge(call, sums, at, tariff, prices)), tariff.thresholds)
    if matcher.is_ordinary:
        matchers[call.model] = matcher
    return matcher


def _add_to_its_line(turn: OpenTurn, matcher: LineMatcher, sums: CallSums) -> None:
    key = matcher.key
    if (alike := turn.lines.get(key)) is not None:
        alike.add(sums)
    elif len(turn.lines) < LINES_THAT_ALWAYS_FIT or _take_room(turn, key, sums):
        alike = turn.lines[key] = sums
    else:
        _add_to_overflow(turn, key, sums)
        return
    if matcher.is_ordinary:
        turn.latest_matcher, turn.latest_sums = matcher, alike


def line_of_call(call: Observation, at: int | None, prices: Prices) -> Line[int]:
    """The priced line that it would have alone."""
    sums = sums_of(call)
    line = unpriced_line(matcher_of(call, sums, at, prices, {}, None).key, sums)
    prices.price(line)
    return line


def _is_ordinary(call: Observation) -> bool:
    return not (
        call.usage_at_least
        or call.multi_pass
        or call.price_context
        or call.billed_units
        or call.uncounted
        or call.stated_cost_nano_usd is not None
    )


def _judge(call: Observation, sums: CallSums, at: int | None, tariff: Tariff, prices: Prices) -> LineKey:
    """Completes the call's `sums`, which so far hold only the counts that it gave."""
    includes_cache = (call.usage or NO_USAGE).input_includes_cache
    if certain := call.usage_at_least:
        sums.fill_in(CallSums(certain, None))
        if sums.lacking & INPUT and certain.input_tokens is not None:
            includes_cache = certain.input_includes_cache
    if call.uncounted and call.scope != "per_call" and call.sequence is None:
        sums.calls = 0
    sums.min_input = sums.max_input = whole_input = sums.whole_input(includes_cache)
    period_start = None if at is None else at - at % QUARTER_MILLIS
    provider, passed = tariff.provider, bisect_left(tariff.thresholds, whole_input)
    key = LineKey(period_start, provider, call.model, call.service_tier, includes_cache, sums.lacking, passed)
    is_contradictory = sums.has_part_above_whole(whole_input)
    if is_contradictory or includes_cache is None or provider != call.provider or not _is_ordinary(call):
        key = _with_particulars(key, sums, call, is_contradictory)
        if call.billed_units and not is_contradictory and prices.contradicts(unpriced_line(key, sums)):
            key = _with_particulars(key, sums, call, True)
    return key


def _with_particulars(key: LineKey, sums: CallSums, call: Observation, is_contradictory: bool) -> LineKey:
    units = sorted((call.billed_units or {}).items())
    sums.billed_units = {unit: count or 0 for unit, count in units}
    sums.stated_cost = call.stated_cost_nano_usd
    traits: dict[Trait, object] = {
        "multi_pass": call.multi_pass,
        "cut_off": call.usage_at_least is not None,
        "contradictory": is_contradictory,
        "assumed_provider": key.provider and not call.provider,
    }
    particulars = Particulars(
        traits=tuple([trait for trait, holds in traits.items() if holds]),
        price_context=tuple(sorted((call.price_context or {}).items())),
        is_unit_used=tuple([(unit, None if count is None else count > 0) for unit, count in units]),
        has_stated_cost=sums.stated_cost is not None,
        absent=sums.absent,
        comparisons=_comparisons(sums, key.includes_cache),
    )
    return replace(key, particulars=particulars)


def _comparisons(sums: CallSums, includes_cache: bool | None) -> tuple[bool, ...]:
    answers, cached = [], sum((sums.cache_read, sums.whole_cache_write()))
    if sums.lacking != sums.absent:  # a bound is the larger of what was certain and its parts
        answers += [sums.whole_output() > sums.output, sums.whole_cache_write() > sums.cache_write]
    if includes_cache is None or sums.lacking & INPUT:
        answers += [cached > sums.input, cached > 0]
    if sums.billed_units:  # audio and cache in one call may overlap, and in two calls they cannot
        answers += [sums.cache_read > 0, sums.whole_cache_write() > 0, sums.reasoning > 0]
    return tuple(answers)


def _take_room(turn: OpenTurn, key: LineKey, sums: CallSums) -> bool:
    """This bounds the stored turn. The summary's lines are measured again, once they have their prices."""
    size = len(_pack((key, sums.billed_units))) + _SUMS_BYTES
    if turn.lines_bytes + size > MAX_LINES_BYTES:
        return False
    turn.lines_bytes += size
    return True


def _add_to_overflow(turn: OpenTurn, key: LineKey, sums: CallSums) -> None:
    """Apart by convention, so that the turn's totals keep their meaning. The summary has them as one line."""
    sums.stated_cost = sums.billed_units = None
    overflow = LineKey(None, None, None, None, key.includes_cache, 0, 0, Particulars("overflow"))
    if overflow in turn.lines:
        turn.lines[overflow].add(sums)
    else:
        turn.lines[overflow] = sums
