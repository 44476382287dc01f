"""What an open turn remembers of its events, and what a repeat says against their prices.

What sets a price is mostly no part of an event's meaning, so a repeat can leave the tokens alone and still
contradict the cost. The lines that may hold the call are then disputed, whichever version came first.
"""

from msgspec.structs import replace

from turnstream.accounting import digests
from turnstream.accounting.chunks import Chunks
from turnstream.accounting.state import ModelAndTier, OpenTurn
from turnstream.model.events import Observation
from turnstream.model.limits import MAX_MODEL_ENTRIES
from turnstream.pricing.prices import Prices


def remember_pricing(
    chunks: Chunks, key: bytes, turn: OpenTurn, call: Observation, provider: str | None
) -> None:
    """The usual call needs nothing remembered."""
    if call.billed_units or call.price_context:
        chunks.keep(key, turn, *digests.of_extras(call))
    if call.stated_cost_nano_usd is not None:
        chunks.keep(key, turn, *digests.of_stated_cost(call))
    if provider != turn.first_provider:
        chunks.keep(key, turn, *digests.of_provider(call, provider))


def disputed_by_repeat(
    chunks: Chunks, key: bytes, turn: OpenTurn, call: Observation, prices: Prices
) -> set[ModelAndTier]:
    """The repeat has the same meaning. A field that it lacks may have been dropped by an older gateway."""
    disputed = {(call.model, call.service_tier)}
    if call.stated_cost_nano_usd is not None:
        identity, meaning = digests.of_stated_cost(call)
        if meaning != chunks.meaning_of(key, turn, identity):
            return disputed
    if not call.provider:
        return set()
    identity, meaning = digests.of_provider(call, prices.tariff(call).provider)
    earlier = chunks.meaning_of(key, turn, identity) or digests.of_provider(call, turn.first_provider)[1]
    if earlier == digests.of_provider(call, None)[1]:
        return set()  # it was given no price
    if meaning != earlier and not _was_carried_over(turn, call):
        return disputed
    identity, meaning = digests.of_extras(call)
    has_extras = call.billed_units or call.price_context
    return set() if chunks.meaning_of(key, turn, identity) == (meaning if has_extras else None) else disputed


def disputed_by_conflict(turn: OpenTurn, call: Observation, earlier_meaning: bytes) -> set[ModelAndTier]:
    """The repeat has another meaning. The first one's tokens stand, but its model and tier may be wrong."""
    served = {(key.model, key.service_tier) for key in turn.lines}
    if len(served) > MAX_MODEL_ENTRIES:
        return served  # too many to try
    for model, tier in served:
        if digests.meaning_of_call(replace(call, model=model, service_tier=tier)) == earlier_meaning:
            return {(model, tier)}
    return set() if (call.model, call.service_tier) in served else served


def _was_carried_over(turn: OpenTurn, call: Observation) -> bool:
    """Version 0.2 kept no call's provider, only those of each model."""
    return any(
        key.carried_price is not None
        and (key.model, key.provider) in ((call.model, call.provider), (None, None))
        for key in turn.lines
    )
