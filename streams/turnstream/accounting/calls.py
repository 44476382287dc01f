"""Adding an accepted observation to its turn: its counts, its price, and whether it is the last."""

from datetime import datetime

from turnstream.accounting.costs import NO_PROVIDER_GAP, add_charge, name_table
from turnstream.accounting.state import OpenTurn
from turnstream.accounting.sums import sums_of
from turnstream.model.events import NO_USAGE, Observation
from turnstream.pricing.prices import Prices
from turnstream.pricing.tariff import NO_PROVIDER


def add_call(
    turn: OpenTurn,
    call: Observation,
    packed: bytes,
    at: int | None,
    occurred_at: datetime | None,
    prices: Prices,
) -> None:
    # One function, with the usual call's price inline: each further call costs a hundredth of a worker.
    turn.observations += 1
    if call.scope == "per_call":
        model, tier, written_1h = call.model, call.service_tier, call.cache_write_1h_input_tokens
        tariff = prices.tariffs.get((call.provider, model, tier))
        if tariff is None or call.price_context:
            tariff = prices.tariff(call)
        usage, at_least = call.usage or NO_USAGE, call.usage_at_least
        includes_cache = usage.input_includes_cache
        if at_least and usage.input_tokens is None and at_least.input_tokens is not None:
            includes_cache = at_least.input_includes_cache
        sums = sums_of(turn.by_model, model, tier, includes_cache, tariff)
        sums.add(usage, written_1h)
        if at_least:
            sums.add_at_least(usage, at_least)
        shortcut = tariff.shortcut
        if not call.billed_units and shortcut and (cost := shortcut(usage, written_1h, at)) is not None:
            sums.cost = cost + (sums.cost or 0)
            turn.priced_calls += 1
        else:
            if tariff is NO_PROVIDER:
                turn.cost_gaps |= NO_PROVIDER_GAP
            else:
                add_charge(turn, sums, tariff.charge(call, at))
            if usage.input_tokens is None or usage.output_tokens is None:
                turn.calls_without_usage += 1
        if turn.price_table is None:
            turn.price_table = prices.name
        elif turn.price_table != prices.name:
            name_table(turn, prices.name)
    else:
        turn.has_snapshot = True
    if call.auxiliary:
        return
    # The fraction of its millisecond may decide which call is last.
    finer = at if occurred_at is None or at is None else at + occurred_at.microsecond % 1000 / 1000
    mine: float | None = call.sequence
    theirs: float | None = turn.last_sequence
    if mine == theirs:
        mine, theirs = finer, turn.last_at
    if theirs is not None and (mine is None or mine < theirs):
        return
    turn.last = packed
    turn.last_sequence = call.sequence
    turn.last_at = finer
