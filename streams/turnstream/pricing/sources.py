"""Which rates hold for one model in a context and at a time, and what keeps them from being exact."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from turnstream.pricing import gaps
from turnstream.pricing.offers import (
    ALWAYS,
    PLACE_KEYS,
    UNKNOWN,
    Adjustment,
    Change,
    Context,
    Listing,
    Offer,
    Rates,
    Schedule,
)

_Pair = tuple[str, str]
_UNCHANGED = Fraction(1)


class Resolved(NamedTuple):
    """With something `missing`, the rates are only the least that the call can have paid."""

    rates: Rates
    missing: tuple[str, ...] = ()
    own: Offer | None = None
    adjustments: tuple[Adjustment, ...] = ()
    is_offered: bool = False
    """Some price was for such calls at that time, though an adjustment may have left no rates of it."""


@dataclass(frozen=True)
class Sources:
    """Where a model's rates come from. Offers and adjustments stand in the order in which they win."""

    priced_as: str
    own: Sequence[Offer]
    listing: Listing | None
    share_paid: Fraction
    """What a discount leaves of the listing's rates."""
    own_adjustments: Sequence[Adjustment]
    corrections: Sequence[Adjustment]

    @property
    def offers(self) -> list[Offer]:
        return [*self.own, *((*self.listing.standard, *self.listing.variants) if self.listing else ())]

    @cached_property
    def schedules(self) -> list[Schedule]:
        rules: list[Offer | Adjustment] = [*self.offers, *self.own_adjustments, *self.corrections]
        return list({one.schedule for one in rules} - {ALWAYS})

    def resolve(self, context: Context, at: int) -> Resolved:
        """Takes the price that names most of the context, and adjusts it for the rest."""
        adjustments = [*self.own_adjustments, *self.corrections]
        rules = {pair: first_to_hold(adjustments, pair, at) for pair in context}
        must_name = {pair for pair, rule in rules.items() if rule is None and pair[0] not in PLACE_KEYS}
        own = [one for one in self.own if one.context <= context and one.schedule.holds_at(at)]
        if fitting := [one for one in own if must_name <= one.context]:
            offer = max(fitting, key=lambda one: len(one.context))
            return self._adjusted(
                offer.rates, offer, {pair: rules[pair] for pair in context - offer.context}, at
            )
        # Who pays a price of their own does not pay the list price of a batch either.
        listing = None if any(one.is_standard for one in own) else self.listing
        if listing and (listed := [one for one in listing.contexts(at) if must_name <= one <= context]):
            named = max(listed, key=len)
            rates = _times(listing.rates(named, at), self.share_paid)
            return self._adjusted(rates, None, {pair: rules[pair] for pair in context - named}, at)
        return Resolved({}, tuple(map(gaps.of_context, sorted(must_name))) or (gaps.MODEL,))

    def _adjusted(
        self, rates: Rates, own: Offer | None, rules: dict[_Pair, Adjustment | None], at: int
    ) -> Resolved:
        if not rates:
            return Resolved({}, (gaps.MODEL,))
        missing, used = [], []
        for pair, rule, change in self._changes(own is not None, rules, at):
            if isinstance(change, str):
                missing.append(gaps.of_context(pair) if pair else gaps.APPROXIMATE)
                rates = rates if change == "more" else {}
            elif rule and change != 1:
                # A region or a tier changes what tokens cost, and not what a search costs.
                rates = _times(rates, change, "_tokens" if pair else "")
                used.append(rule)
        return Resolved(rates, tuple(missing), own, tuple(used), is_offered=True)

    def _changes(
        self, is_own: bool, rules: dict[_Pair, Adjustment | None], at: int
    ) -> Iterator[tuple[_Pair | None, Adjustment | None, Change]]:
        for pair in sorted(rules):
            yield pair, rules[pair], self._change(is_own, pair, rules[pair])
        for adjustments in (self.own_adjustments, () if is_own else self.corrections):
            if rule := first_to_hold(adjustments, None, at):
                yield None, rule, rule.change

    def _change(self, is_own: bool, pair: _Pair, rule: Adjustment | None) -> Change:
        key, value = pair
        is_users = rule in self.own_adjustments
        if key in PLACE_KEYS:
            if value == UNKNOWN and self._user_prices_by(key):
                return "unknown"
            if not is_users and (is_own or value == "global"):
                return _UNCHANGED
        change = rule.change if rule else "more"
        # A surcharge of the price list may not be one of the user's contract.
        if not isinstance(change, str) and change > 1 and (value == UNKNOWN or (is_own and not is_users)):
            return "more"
        return change

    def _user_prices_by(self, key: str) -> bool:
        return any(key in dict(one.context) for one in self.own) or any(
            one.key == key for one in self.own_adjustments
        )


def first_to_hold(adjustments: Iterable[Adjustment], pair: _Pair | None, at: int) -> Adjustment | None:
    """For one part of a context or, with None, for all calls."""
    key, value = pair or (None, "")
    for one in adjustments:
        has_value = key is None or any(pattern.matches(value) for pattern in one.values)
        if one.key == key and has_value and one.schedule.holds_at(at):
            return one
    return None


def _times(rates: Rates, factor: Fraction, ending: str = "") -> Rates:
    return {name: rate.times(factor) if name.endswith(ending) else rate for name, rate in rates.items()}
