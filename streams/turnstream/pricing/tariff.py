"""What one provider charges for one model in one context, at any time."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from turnstream.model.events import NO_USAGE, Observation
from turnstream.pricing.card import USAGE_UNKNOWN, Charge, RateCard, Shortcut
from turnstream.pricing.offers import (
    DAY,
    STANDARD,
    Context,
    Listing,
    Offer,
    Rates,
    changes_around,
    without_surcharges,
)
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


@dataclass(frozen=True)
class _Terms:
    """What holds between two changes of price. With `is_bound`, the card leaves out a surcharge."""

    card: RateCard | None
    is_bound: bool = False


class RatedTariff(Tariff):
    """Its shortcut follows the period of the last call that was charged."""

    __slots__ = ("_context", "_offers", "_period", "_sources", "_terms", "_today", "_units")

    def __init__(self, provider: str, sources: Sources, context: Context, units: Units, today: int) -> None:
        super().__init__(provider)
        self.priced_as = sources.priced_as
        self._sources = sources
        self._offers = sources.offers
        self._context = context
        self._units = units
        self._today = today
        self._terms: dict[tuple[bool, ...], _Terms] = {}
        self._period: tuple[int | None, int | None, _Terms] | None = None

    def charge(self, call: Observation, at: int | None) -> Charge:
        if at is None:
            return self._charge_undated(call)
        terms = self._terms_at(at)
        if terms.card is None:
            return super().charge(call, at)
        if self.shortcut and not call.billed_units:
            cost = self.shortcut(call.usage or NO_USAGE, call.cache_write_1h_input_tokens, at)
            if cost is not None:
                return Charge(cost)
        charge = terms.card.charge(call)
        return Charge(charge.at_least, charge.unknown_reason or "no_price") if terms.is_bound else charge

    def _charge_undated(self, call: Observation) -> Charge:
        """At today's prices, as if it were sent now. But its hour is not guessed."""
        midnight = self._today - self._today % DAY
        hours = {hour for offer in self._offers for hour in offer.hours or ()}
        charges = {self.charge(call, midnight + hour) for hour in hours or {0}}
        if len(charges) == 1:
            return charges.pop()
        lacks_usage = any(one.unknown_reason == "usage_unknown" for one in charges)
        least = min(one.at_least or 0 for one in charges) or None
        return Charge(least, "usage_unknown" if lacks_usage else "no_price")

    def _terms_at(self, at: int) -> _Terms:
        if self._period:
            since, until, terms = self._period
            if (since is None or at >= since) and (until is None or at < until):
                return terms
        holding = tuple([offer.holds_at(at) for offer in self._offers])
        if holding not in self._terms:
            self._terms[holding] = self._resolve(at)
        terms = self._terms[holding]
        changes = changes_around(self._offers, at)
        place = bisect_right(changes, at)
        since, until = [None, *changes, None][place : place + 2]
        self._period = since, until, terms
        self.shortcut = terms.card.shortcut(since, until) if terms.card and not terms.is_bound else None
        return terms

    def _resolve(self, at: int) -> _Terms:
        if rates := self._sources.rates(self._context, at):
            return _Terms(RateCard(rates, self._units))
        if rates := self._sources.rates(without_surcharges(self._context), at):
            return _Terms(RateCard(rates, self._units), is_bound=True)
        return _Terms(None)
