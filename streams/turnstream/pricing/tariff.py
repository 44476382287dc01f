"""What one provider charges for one model in one context, at any time."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from turnstream.model.events import NO_USAGE, Observation
from turnstream.pricing.card import USAGE_UNKNOWN, Charge, RateCard
from turnstream.pricing.offers import (
    STANDARD,
    Context,
    Listing,
    Offer,
    Rates,
    changes_around,
    without_surcharges,
)
from turnstream.pricing.shortcut import Shortcut
from turnstream.pricing.units import Units

_WITHOUT_PROVIDER = Charge(None, "no_provider")
_WITHOUT_PRICE = Charge(None, "no_price")


@dataclass(frozen=True)
class Sources:
    """Where a model's rates come from. The user's own offers stand in the order in which they win."""

    priced_as: str
    own: Sequence[Offer]
    listing: Listing | None
    share_paid: Fraction
    """What a discount leaves of the listing's rates."""

    @property
    def offers(self) -> list[Offer]:
        return [*self.own, *((*self.listing.standard, *self.listing.variants) if self.listing else ())]

    def own_offer(self, context: Context, at: int) -> Offer | None:
        return next((one for one in self.own if one.context == context and one.holds_at(at)), None)

    def rates(self, context: Context, at: int) -> Rates | None:
        if own := self.own_offer(context, at):
            return own.rates
        # Who pays a price of their own does not pay the list price of a batch either.
        if self.listing is None or self.own_offer(STANDARD, at):
            return None
        listed = self.listing.rates(context, at)
        return listed and {name: rate.times(self.share_paid) for name, rate in listed.items()}


class Tariff:
    """This one has no rates: the provider is not known, or has no such model."""

    __slots__ = ("priced_as", "provider", "shortcut")

    def __init__(self, provider: str | None) -> None:
        self.provider = provider
        self.priced_as: str | None = None
        self.shortcut: Shortcut | None = None

    def charge(self, call: Observation, at: int | None) -> Charge:
        usage = call.usage or NO_USAGE
        if usage.input_tokens is None or usage.output_tokens is None:
            return USAGE_UNKNOWN
        return _WITHOUT_PRICE if self.provider else _WITHOUT_PROVIDER


NO_PROVIDER = Tariff(None)


class _Terms:
    """Rates that hold for some time. With `is_bound`, they leave out a surcharge."""

    def __init__(self, rates: Rates, units: Units, is_bound: bool) -> None:
        self.rates = rates
        self._card = RateCard(rates, units)
        self.is_bound = is_bound
        self._shortcut = self.shortcut(None, None)

    def shortcut(self, since: int | None, until: int | None) -> Shortcut | None:
        return None if self.is_bound else self._card.shortcut(since, until)

    def charge(self, call: Observation) -> Charge:
        # Only the card sees whether `usage_at_least` contradicts the counts.
        if self._shortcut and not (call.billed_units or call.multi_pass or call.usage_at_least):
            cost = self._shortcut.cost(call.usage or NO_USAGE, call.cache_write_1h_input_tokens, None)
            if cost is not None:
                return Charge(cost)
        charge = self._card.charge(call)
        if call.multi_pass and not (call.provider or call.billed_units):
            # It ran the provider's own tools, and nobody who saw the reply vouches that they were free.
            return Charge(charge.at_least, "usage_unknown")
        return Charge(charge.at_least, charge.unknown_reason or "no_price") if self.is_bound else charge


class RatedTariff(Tariff):
    """Its shortcut follows the period of the last call that was charged."""

    __slots__ = ("_context", "_offers", "_period", "_so_far", "_sources", "_terms", "_today", "_units")

    def __init__(self, provider: str, sources: Sources, context: Context, units: Units, today: int) -> None:
        super().__init__(provider)
        self.priced_as = sources.priced_as
        self._sources = sources
        self._offers = sources.offers
        self._context = context
        self._units = units
        self._today = today
        self._terms: dict[tuple[bool, ...], _Terms | None] = {}
        self._period: tuple[int | None, int | None, _Terms | None] | None = None
        self._so_far: list[_Terms] | None = None

    def charge(self, call: Observation, at: int | None) -> Charge:
        if at is None:
            return self._charge_undated(call)
        terms = self._follow(at)
        return terms.charge(call) if terms else super().charge(call, at)

    def _charge_undated(self, call: Observation) -> Charge:
        """Known only if every price that the call could have had, up to today, gives the same."""
        if self._so_far is None:
            self._so_far = self._terms_so_far()
        charges = {terms.charge(call) for terms in self._so_far}
        if len(charges) <= 1:
            return charges.pop() if charges else super().charge(call, None)
        lacks_usage = any(one.unknown_reason == "usage_unknown" for one in charges)
        least = min(one.at_least or 0 for one in charges) or None
        return Charge(least, "usage_unknown" if lacks_usage else "no_price")

    def _terms_so_far(self) -> list[_Terms]:
        starts = {offer.since for offer in self._offers if offer.since and offer.since <= self._today}
        hours = {hour for offer in self._offers for hour in offer.hours or ()}
        found = (self._terms_at(day + hour) for day in {0, *starts} for hour in hours or {0})
        return list(set(filter(None, found)))

    def _follow(self, at: int) -> _Terms | None:
        if self._period:
            since, until, terms = self._period
            if (since is None or at >= since) and (until is None or at < until):
                return terms
        terms = self._terms_at(at)
        changes = changes_around(self._offers, at)
        place = bisect_right(changes, at)
        since, until = [None, *changes, None][place : place + 2]
        self._period = since, until, terms
        self.shortcut = terms.shortcut(since, until) if terms else None
        return terms

    def _terms_at(self, at: int) -> _Terms | None:
        holding = tuple([offer.holds_at(at) for offer in self._offers])
        if holding not in self._terms:
            self._terms[holding] = self._resolve(at)
        return self._terms[holding]

    def _resolve(self, at: int) -> _Terms | None:
        exact = self._sources.rates(self._context, at)
        rates = exact or self._sources.rates(without_surcharges(self._context), at)
        if not rates:
            return None
        # Most changes are to another context's price, and leave these rates as they were.
        for terms in self._terms.values():
            if terms and (terms.rates, terms.is_bound) == (rates, not exact):
                return terms
        return _Terms(rates, self._units, is_bound=not exact)
