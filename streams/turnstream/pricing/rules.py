"""What a prices file says. Ours, which corrects the price table, has the same form as the user's."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Protocol

from turnstream.pricing.offers import Adjustment, Listing, NamePattern, Offer
from turnstream.pricing.units import Units


class PriceTable(Protocol):
    """Providers and models are in lower case."""

    @property
    def name(self) -> str: ...

    @property
    def units(self) -> Units: ...

    @property
    def providers(self) -> Sequence[str]: ...

    @property
    def thresholds(self) -> Collection[int]: ...

    def names(self, provider: str) -> Sequence[str]: ...

    def find(self, provider: str, model: str) -> Listing | None: ...


@dataclass(frozen=True, eq=False)
class StatedPrice:
    model: NamePattern
    offer: Offer


@dataclass(frozen=True)
class PriceRules:
    """Each mapping but `units` is by provider. Prices and adjustments have the latest first."""

    prices: Mapping[str, Sequence[StatedPrice]] = field(default_factory=dict)
    adjustments: Sequence[Adjustment] = ()
    shares_paid: Mapping[str, Fraction] = field(default_factory=dict)
    assumed_providers: Sequence[tuple[NamePattern, str]] = ()
    assumptions: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    units: Units = field(default_factory=dict)
    describe: Callable[[Offer | Adjustment], str] = repr
    """Where the file states it."""

    @property
    def thresholds(self) -> set[int]:
        offers = (one.offer for prices in self.prices.values() for one in prices)
        return {start for offer in offers for rate in offer.rates.values() for start, _ in rate.tiers}
