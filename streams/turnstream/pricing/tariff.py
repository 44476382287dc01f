"""What one provider charges for one model in one context, at any time."""

from bisect import bisect_left
from fractions import Fraction

from turnstream.model.limits import MAX_COUNT
from turnstream.model.lines import COST, CostSource, Line, set_price
from turnstream.pricing import gaps
from turnstream.pricing.card import CONTRADICTORY, Charge, RateCard
from turnstream.pricing.counts import FIELDS, lacking_tokens
from turnstream.pricing.offers import Context, Rate, Rates, changes_after
from turnstream.pricing.shortcut import Shortcut
from turnstream.pricing.sources import Resolved, Sources
from turnstream.pricing.units import CACHE_READ, CACHE_WRITE, INPUT, Units

_DISPUTED = Charge(None, "usage_unknown", (gaps.DISPUTE,))
_TOO_LARGE = Charge(None, "usage_unknown", (gaps.TOO_LARGE,))
_NO_CACHE_RATE = gaps.of_unit(CACHE_READ)
_ONLY_ASSUMED = ("assumed_provider",)


class Tariff:
    """This one has no rates: the provider is not known, or has no such model."""

    __slots__ = ("priced_as", "provider", "thresholds")

    def __init__(self, provider: str | None, thresholds: tuple[int, ...]) -> None:
        self.provider = provider
        self.thresholds = thresholds
        """Calls whose inputs lie on different sides of one of these must not share a line."""
        self.priced_as: str | None = None

    def price(self, line: Line[int]) -> None:
        self._write(line, _unrated(line, (gaps.MODEL if self.provider else gaps.PROVIDER,)), None)

    def shortcut(self, line: Line[int]) -> Shortcut | None:
        """What gives the exact cost of any call that could join this line, if one thing does."""
        return None

    def _write(self, line: Line[int], charge: Charge, source: CostSource | None) -> None:
        priced_as = self.priced_as
        if "disputed" in line.traits:
            charge = _DISPUTED
        elif line.stated_cost_nano_usd is not None and source != "own":
            charge, source, priced_as = Charge(line.stated_cost_nano_usd), "stated", None
        at_least, reason, missing, saved, premium = charge
        if max(at_least or 0, abs(saved or 0), abs(premium or 0)) > MAX_COUNT:
            at_least, reason, missing, saved, premium = _TOO_LARGE
        # An own price stays the source even of no amount, so that `reprice` does not replace it unasked.
        source = None if at_least is None and source != "own" else source
        set_price(line, at_least, reason, missing[: gaps.MOST_CODES], priced_as, source)
        line.cache_saved_nano_usd = 0 if _has_none(line, CACHE_READ) else saved
        line.cache_write_premium_nano_usd = 0 if _has_none(line, CACHE_WRITE) else premium


def _has_none(line: Line[int], unit: str) -> bool:
    return not getattr(line, FIELDS[unit]) and FIELDS[unit] not in line.unknown


def _unrated(line: Line[int], missing: tuple[str, ...]) -> Charge:
    if "contradictory" in line.traits:
        return CONTRADICTORY
    if lacking := lacking_tokens(line):
        return Charge(None, "usage_unknown", (*map(gaps.of_count, lacking), *missing))
    return Charge(None, "no_provider" if gaps.PROVIDER in missing else "no_price", missing)


def _with_free_cache(rates: Rates, units: Units) -> Rates:
    """Also for cached audio and the like, where those have a rate when they are fresh."""
    parts = (one.name for one in units.values() if one.wholes - rates.keys() == {CACHE_READ})
    return dict.fromkeys((CACHE_READ, *parts), Rate(Fraction(0))) | dict(rates)


class _Terms:
    """Rates that hold for some time. With something `missing`, they are a bound, or there are none."""

    __slots__ = ("_card", "free_cache", "is_offered", "missing", "rates", "shortcuts", "source", "thresholds")

    def __init__(self, resolved: Resolved, units: Units) -> None:
        self.rates, self.missing = resolved.rates, resolved.missing
        self.is_offered = resolved.is_offered
        self.source: CostSource = "own" if resolved.own else "list"
        self._card = RateCard(self.rates, units)
        self.shortcuts, self.thresholds = self._card.shortcuts(), self._card.thresholds
        # The table lacks many a model's rate for cache reads. Only a user's own price means it that way.
        lacks_rate = not resolved.own and INPUT in self.rates and CACHE_READ not in self.rates
        self.free_cache = RateCard(_with_free_cache(self.rates, units), units) if lacks_rate else None

    def usual_amounts(self, line: Line[int]) -> tuple[int, int | None, int | None] | None:
        """By the shortcut, if this is a usual line: its cost, the cache's saving and its premium."""
        if (
            not self.shortcuts
            or (line.traits and line.traits != _ONLY_ASSUMED)
            or line.billed_units
            or line.stated_cost_nano_usd is not None
            or (self.free_cache and line.cache_read_input_tokens)
        ):
            return None
        tier = bisect_left(self.thresholds, line.max_input_tokens)
        shortcut, written = self.shortcuts[tier], line.cache_write_input_tokens
        if tier and line.min_input_tokens <= self.thresholds[tier - 1]:
            return None
        if not shortcut.has_counts(line.unknown, written > 0):
            return None
        return shortcut.amounts(
            line.input_tokens,
            line.output_tokens,
            line.cache_read_input_tokens,
            written,
            line.cache_write_1h_input_tokens,
            bool(self.missing),
        )

    def charge(self, line: Line[int], cache_ttl: str | None) -> Charge:
        if not self.missing and (amounts := self.usual_amounts(line)):
            return Charge(amounts[0], None, (), amounts[1], amounts[2])
        if not self.rates:
            return _unrated(line, self.missing)
        charge = self._card.charge(line, cache_ttl, bool(self.missing))
        if self.free_cache and line.cache_read_input_tokens and charge is not CONTRADICTORY:
            least = self.free_cache.charge(line, cache_ttl, True).at_least
            charge = Charge(least, charge.unknown_reason or "no_price", (*charge.missing, _NO_CACHE_RATE))
        if "multi_pass" in line.traits and "assumed_provider" in line.traits and not line.billed_units:
            # It ran the provider's own tools, and nobody who saw the reply vouches that they were free.
            return Charge(charge.at_least, "usage_unknown", (gaps.TOOLS, *charge.missing, *self.missing))
        return charge._replace(missing=charge.missing + self.missing) if self.missing else charge


class RatedTariff(Tariff):
    __slots__ = (
        "_at",
        "_cache_ttl",
        "_context",
        "_so_far",
        "_sources",
        "_terms",
        "_today",
        "_units",
        "_usual",
    )

    def __init__(
        self,
        provider: str,
        sources: Sources,
        context: Context,
        cache_ttl: str | None,
        units: Units,
        today: int,
    ) -> None:
        rates = (rate for offer in sources.offers for rate in offer.rates.values())
        super().__init__(provider, tuple(sorted({start for rate in rates for start, _ in rate.tiers})))
        self.priced_as = sources.priced_as
        self._sources, self._context, self._cache_ttl = sources, context, cache_ttl
        self._units, self._today = units, today
        self._terms: dict[tuple[bool, ...], _Terms] = {}
        self._so_far: list[_Terms] | None = None
        # Nearly every line is of the same quarter of an hour as the one before.
        self._at, self._usual = today, self._terms_at(today)

    def price(self, line: Line[int]) -> None:
        if (at := line.period_start) != self._at:
            if at is None:
                return self._price_undated(line)
            self._at, self._usual = at, self._terms_at(at)
        terms = self._usual
        if amounts := terms.usual_amounts(line):
            cost, line.cache_saved_nano_usd, line.cache_write_premium_nano_usd = amounts
            if terms.missing:
                return self._write(line, Charge(cost or None, "no_price", terms.missing), terms.source)
            if COST in line.unknown:
                return set_price(line, cost, None, (), self.priced_as, terms.source)
            line.cost_at_least_nano_usd = cost
            line.priced_as, line.cost_source = self.priced_as, terms.source
            return None
        if line.stated_cost_nano_usd is not None and terms.source != "own":
            return super().price(line)
        return self._write(line, terms.charge(line, self._cache_ttl), terms.source)

    def shortcut(self, line: Line[int]) -> Shortcut | None:
        if (
            line.period_start is None
            or line.traits
            or line.billed_units
            or line.stated_cost_nano_usd is not None
        ):
            return None
        terms = self._terms_at(line.period_start)
        if (
            not terms.shortcuts
            or terms.missing
            or terms.free_cache
            or set(terms.thresholds) - {*self.thresholds}
        ):
            return None
        shortcut = terms.shortcuts[bisect_left(terms.thresholds, line.max_input_tokens)]
        return shortcut if shortcut.has_counts(line.unknown, True) else None

    def _price_undated(self, line: Line[int]) -> None:
        """Known only if every price that the calls could have had, up to today, gives the same."""
        if self._so_far is None:
            self._so_far = self._terms_so_far()
        charges = {terms.charge(line, self._cache_ttl) for terms in self._so_far}
        source: CostSource = "own" if all(terms.source == "own" for terms in self._so_far) else "list"
        if len(charges) == 1:
            return self._write(line, charges.pop(), source)
        least = min(one.at_least or 0 for one in charges)
        if all(one[:2] == (least, None) for one in charges):  # they differ only in what the cache saved
            return self._write(line, Charge(least), source)
        lacks_usage = any(one.unknown_reason == "usage_unknown" for one in charges)
        missing = (*sorted(set.intersection(*(set(one.missing) for one in charges))), gaps.TIME)
        return self._write(
            line, Charge(least or None, "usage_unknown" if lacks_usage else "no_price", missing), source
        )

    def _terms_so_far(self) -> list[_Terms]:
        schedules = self._sources.schedules
        starts = {0, *(one.since for one in schedules if one.since)}
        times = starts.union(*(changes_after(schedules, start) for start in starts))
        found = {self._terms_at(time) for time in times if time <= self._today}
        return [terms for terms in found if terms.is_offered] or [self._terms_at(self._today)]

    def _terms_at(self, at: int) -> _Terms:
        holding = tuple([schedule.holds_at(at) for schedule in self._sources.schedules])
        if holding not in self._terms:
            self._terms[holding] = _Terms(self._sources.resolve(self._context, at), self._units)
        return self._terms[holding]
