"""The user's own prices, discounts and assumed providers, from a TOML file. docs/cost.md has its form."""

from collections.abc import Collection
from datetime import date
from decimal import Decimal
from difflib import get_close_matches
from fractions import Fraction
from itertools import combinations
from typing import Any

from msgspec import Struct

from turnstream.model.events import PriceContext
from turnstream.model.limits import Count, Id
from turnstream.pricing.offers import Offer, Rate, context_of, start_of
from turnstream.pricing.prices import ModelPattern, OwnPrice, OwnPrices, Table
from turnstream.pricing.units import Unit, custom_unit
from turnstream.toml_file import FieldPath, TomlFile

_MOST_USD = 10**6
_MOST_DECIMALS = 18
_THRESHOLD = "above_input_tokens"


class _Sections(Struct, forbid_unknown_fields=True):
    price: list[dict[str, Any]] = []
    discount_percent: dict[str, Any] = {}
    assume_provider: dict[str, Any] = {}


class _Price(Struct, rename={"since": "from"}):
    """Its other fields are rates."""

    provider: Id
    model: Id
    when: PriceContext = {}
    since: date | None = None
    long_context: dict[str, Any] | None = None
    each: dict[str, Any] = {}


class _LongContext(Struct):
    above_input_tokens: Count


def read_prices_file(file: TomlFile, table: Table) -> OwnPrices:
    """Raises `TurnstreamError`, with the line and the field."""
    return _Reader(file, table).read()


class _Reader:
    def __init__(self, file: TomlFile, table: Table) -> None:
        self._file = file
        self._table = table
        self._by_rate_name = {unit.rate_name: unit for unit in table.units.values() if not unit.is_remainder}
        self._custom_units: dict[str, Unit] = {}
        self._places: dict[Offer, FieldPath] = {}

    def read(self) -> OwnPrices:
        sections = self._file.convert(_Sections)
        prices: dict[str, list[OwnPrice]] = {}
        seen = set()
        for number, fields in enumerate(sections.price):
            provider, price = self._price(("price", number), fields)
            key = provider, price.model.text.lower(), price.offer.context, price.offer.since
            if key in seen:
                raise self._file.error(("price", number, "model"), "an earlier price is for the same calls")
            seen.add(key)
            prices.setdefault(provider, []).append(price)
        for own in prices.values():
            own.sort(key=lambda one: (one.offer.since is None, -(one.offer.since or 0)))

        shares = {}
        for name in sections.discount_percent:
            at = "discount_percent", name
            provider = self._known_provider(at, name, self._table.providers)
            shares[provider] = 1 - self._number(at, most=100) / 100
        assumed = []
        for model in sections.assume_provider:
            at = "assume_provider", model
            if isinstance(sections.assume_provider[model], dict):
                raise self._file.error(
                    at, "expected a provider; put a model's name in quotes if it has a dot"
                )
            named = self._file.convert(str, at)
            provider = self._known_provider(at, named, [*self._table.providers, *prices])
            assumed.append((ModelPattern(model), provider))
        assumed.sort(key=lambda pair: "*" in pair[0].text)
        return OwnPrices(prices, shares, assumed, self._custom_units, self._describe)

    def _describe(self, offer: Offer) -> str:
        return f"{self._file.path}, line {self._file.line_of(self._places[offer])}"

    def _price(self, at: FieldPath, fields: dict[str, Any]) -> tuple[str, OwnPrice]:
        base = self._amounts(at, [name for name in fields if name not in _Price.__struct_encode_fields__])
        stated = self._file.convert(_Price, at)
        self._check_spelling((*at, "provider"), stated.provider.lower())
        self._check_coverage(at, base)
        rates = {unit.name: Rate(amount) for unit, amount in base.items()}
        if stated.long_context is not None:
            inner = *at, "long_context"
            start = self._file.convert(_LongContext, inner).above_input_tokens
            dearer = self._amounts(inner, [name for name in stated.long_context if name != _THRESHOLD])
            for unit, amount in dearer.items():
                if unit not in base:
                    raise self._file.error((*at, unit.rate_name), "missing, and long_context has it")
                rates[unit.name] = Rate(base[unit], ((start, amount),))
        for name in stated.each:
            if name in self._table.units:
                problem = f"the price table knows this unit; give {self._table.units[name].rate_name} instead"
                raise self._file.error((*at, "each", name), problem)
            self._custom_units[name] = custom_unit(name)
            rates[name] = Rate(self._number((*at, "each", name)))
        if not rates:
            raise self._file.error((*at, "input_mtok"), "missing; a price needs at least one rate")
        offer = Offer(rates, context_of(None, stated.when), start_of(stated.since) if stated.since else None)
        self._places[offer] = at
        return stated.provider.lower(), OwnPrice(ModelPattern(stated.model), offer)

    def _amounts(self, at: FieldPath, names: list[str]) -> dict[Unit, Fraction]:
        for name in names:
            if name not in self._by_rate_name:
                hint = _hint(name, [*self._by_rate_name, *_Price.__struct_encode_fields__])
                raise self._file.error((*at, name), f"no such field{hint}")
        return {self._by_rate_name[name]: self._number((*at, name)) for name in names}

    def _check_spelling(self, at: FieldPath, provider: str) -> None:
        """Any name may be the user's own provider, but `xai` would leave `x-ai` at its list prices."""
        for known in self._table.providers:
            if known != provider and _letters(known) == _letters(provider):
                raise self._file.error(at, f"expected {known}, as the price table spells it")

    def _check_coverage(self, at: FieldPath, rated: Collection[Unit]) -> None:
        """Each token must have exactly one most particular rate."""
        units = self._table.units
        for unit in rated:
            for whole in sorted(unit.wholes):
                if units[whole] not in rated:
                    raise self._file.error(
                        (*at, units[whole].rate_name), f"missing; {unit.rate_name} needs it"
                    )
        for one, other in combinations(rated, 2):
            both = next((unit for unit in units.values() if unit.traits == one.traits | other.traits), None)
            if both and both not in rated:
                problem = f"missing; {one.rate_name} and {other.rate_name} together need it"
                raise self._file.error((*at, both.rate_name), problem)

    def _number(self, at: FieldPath, most: int = _MOST_USD) -> Fraction:
        value = self._file.convert(object, at)
        if isinstance(value, Decimal) or type(value) is int:
            number = Decimal(value)
            if number.is_finite() and 0 <= number <= most and number == round(number, _MOST_DECIMALS):
                return Fraction(round(number, _MOST_DECIMALS))
        problem = f"expected a number from 0 to {most:,}, with at most {_MOST_DECIMALS} decimals"
        raise self._file.error(at, problem)

    def _known_provider(self, at: FieldPath, name: str, known: Collection[str]) -> str:
        if name.lower() not in known:
            raise self._file.error(at, f"no provider of this name has prices{_hint(name.lower(), known)}")
        return name.lower()


def _hint(name: str, choices: Collection[str]) -> str:
    return "".join(f"; did you mean {close}?" for close in get_close_matches(name, choices, n=1))


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name))
