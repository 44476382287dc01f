"""A turn's cost, from the prices that its calls were given when they were accepted."""

from turnstream.accounting.state import OpenTurn, Sums
from turnstream.model.limits import MAX_COUNT
from turnstream.model.summary import CostUnknownReason
from turnstream.pricing.card import Charge

# Stored, so they never change.
_BITS: dict[CostUnknownReason, int] = {"usage_unknown": 1, "no_provider": 2, "no_price": 4}
NO_PROVIDER_GAP = _BITS["no_provider"]
_TABLES_NAMED = 4
_BETWEEN_TABLES = ", "


def add_charge(turn: OpenTurn, sums: Sums, charge: Charge) -> None:
    at_least, reason = charge
    if at_least is not None:
        sums.cost = at_least + (sums.cost or 0)
    if reason:
        turn.cost_gaps |= _BITS[reason]
    else:
        turn.priced_calls += 1


def doubt_cost(turn: OpenTurn) -> None:
    turn.cost_gaps |= _BITS["usage_unknown"]


def name_table(turn: OpenTurn, name: str) -> None:
    """A turn that is open while the prices change names each table that priced a call of it."""
    if turn.price_table is None:
        turn.price_table = name
    elif name not in (names := turn.price_table.split(_BETWEEN_TABLES)):
        turn.price_table = _BETWEEN_TABLES.join([*names, name][-_TABLES_NAMED:])


def cost_of(turn: OpenTurn, has_total: bool) -> tuple[int | None, int | None, CostUnknownReason | None]:
    """The cost, its lower bound, and why the cost is None."""
    at_least = None
    for sums in turn.by_model:
        if sums.cost is not None:
            at_least = sums.cost + (at_least or 0)
    if at_least is not None and at_least > MAX_COUNT:
        return None, None, "usage_unknown"
    gaps = turn.cost_gaps
    if has_total and not gaps and turn.priced_calls == turn.observations:
        return at_least, at_least, None
    if not has_total or turn.calls_without_usage or gaps & _BITS["usage_unknown"]:
        return None, at_least, "usage_unknown"
    # A worker that does not price calls leaves no gap, but keeps none of their providers either.
    if gaps & NO_PROVIDER_GAP or not gaps:
        return None, at_least, "no_provider"
    return None, at_least, "no_price"
