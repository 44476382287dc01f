"""Adding an accepted observation to its turn: its counts, its price, and whether it is the last."""

from datetime import datetime

from turnstream.accounting.costs import NO_PROVIDER_GAP, add_charge, name_table
from turnstream.accounting.state import OpenTurn
from turnstream.accounting.sums import add_at_least, add_usage, sums_of
from turnstream.model.events import NO_USAGE, Observation
from turnstream.model.summary import CostUnknownReason
from turnstream.pricing.prices import Prices
from turnstream.pricing.tariff import NO_PROVIDER

Price = tuple[str | None, int | None, CostUnknownReason | None]
"""What a call was priced as, its cost or a lower bound of it, and why that is only a bound."""


def add_call(
    turn: OpenTurn,
    call: Observation,
    packed: bytes,
    at: int | None,
    occurred_at: datetime | None,
    prices: Prices,
) -> Price | None:
    """Returns its price, if adding it took working that out."""
    # The usual call's price is inline: each further call costs a hundredth of a worker in pure Python.
    turn.observations += 1
    price: Price | None = None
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
        add_usage(sums, usage, written_1h)
        if at_least:
            add_at_least(sums, usage, at_least)
        shortcut = tariff.shortcut
        is_plain = not (call.billed_units or call.multi_pass or at_least)
        if is_plain and shortcut is not None and (cost := shortcut.cost(usage, written_1h, at)) is not None:
            sums.cost = cost + (sums.cost or 0)
            turn.priced_calls += 1
            price = tariff.priced_as, cost, None
        else:
            if tariff is NO_PROVIDER:
                turn.cost_gaps |= NO_PROVIDER_GAP
            else:
                add_charge(turn, sums, charge := tariff.charge(call, at))
                price = tariff.priced_as, *charge
            if usage.input_tokens is None or usage.output_tokens is None:
                turn.calls_without_usage += 1
        if turn.price_table != prices.name:
            name_table(turn, prices.name)
    else:
        turn.has_snapshot = True
    if call.auxiliary:
        return price
    # The fraction of its millisecond may decide which call is last.
    finer = at if occurred_at is None or at is None else at + occurred_at.microsecond % 1000 / 1000
    mine: float | None = call.sequence
    theirs: float | None = turn.last_sequence
    if mine == theirs:
        mine, theirs = finer, turn.last_at
    if theirs is None or (mine is not None and mine >= theirs):
        turn.last = packed
        turn.last_sequence = call.sequence
        turn.last_at = finer
    return price
