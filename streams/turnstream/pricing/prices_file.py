"""Prices, adjustments, discounts and assumptions, from a TOML file. docs/reference/cost.md has its form."""

import re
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
from turnstream.pricing.gaps import ASSUMED_KEYS
from turnstream.pricing.offers import (
    WEEKDAYS,
    Adjustment,
    Change,
    NamePattern,
    Offer,
    Rate,
    Schedule,
    context_of,
    start_of,
)
from turnstream.pricing.rules import PriceRules, PriceTable, StatedPrice
from turnstream.pricing.units import Unit, custom_unit
from turnstream.toml_file import FieldPath, TomlFile

_MOST_USD = 10**6
_MOST_DECIMALS = 18
_THRESHOLD = "above_input_tokens"
_MOST_PERCENT = 10**6
_QUARTER = r"([01]\d|2[0-3]):(00|15|30|45)"  # a line's calls share a quarter of an hour
_HOURS = re.compile(f"{_QUARTER}-{_QUARTER}")
_CONTEXT_KEYS = (
    "service_tier",
    "requested_tier",
    "processing",
    "speed",
    "latency",
    "inference_geo",
    "region",
)
_CHOICES = {"cache_ttl": ("5m", "1h"), "profile": ("global", "regional"), "refusal": ("unbilled", "billable")}


class _Sections(Struct, forbid_unknown_fields=True):
    price: list[dict[str, Any]] = []
    adjust: list[dict[str, Any]] = []
    assume: dict[str, dict[str, Any]] = {}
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
    source: str = ""


class _Adjust(Struct, rename={"since": "from"}, forbid_unknown_fields=True):
    provider: Id | list[Id]
    model: Id | list[Id]
    percent: Any
    when: dict[Id, Id | list[Id]] = {}
    since: date | None = None
    hours: list[str] = []
    days: list[Any] = []
    source: str = ""


class _LongContext(Struct):
    above_input_tokens: Count


def read_prices_file(file: TomlFile, table: PriceTable) -> PriceRules:
    """Raises `TurnstreamError`, with the line and the field."""
    return _Reader(file, table).read()


class _Reader:
    def __init__(self, file: TomlFile, table: PriceTable) -> None:
        self._file = file
        self._table = table
        self._by_rate_name = {unit.rate_name: unit for unit in table.units.values() if not unit.is_remainder}
        self._custom_units: dict[str, Unit] = {}
        self._places: dict[Offer | Adjustment, FieldPath] = {}

    def read(self) -> PriceRules:
        self._check_placement()
        sections = self._file.convert(_Sections)
        prices: dict[str, list[StatedPrice]] = {}
        seen = set()
        for number, fields in enumerate(sections.price):
            provider, price = self._price(("price", number), fields)
            key = provider, price.model.text.lower(), price.offer.context, price.offer.schedule
            if key in seen:
                raise self._file.error(("price", number, "model"), "an earlier price is for the same calls")
            seen.add(key)
            prices.setdefault(provider, []).append(price)
        for own in prices.values():
            own.sort(key=lambda one: _latest_first(one.offer.schedule))

        providers = [*self._table.providers, *prices]
        adjustments = self._adjustments(len(sections.adjust), providers)
        assumptions = {
            self._known_provider(("assume", name), name, providers): self._assumptions(("assume", name), keys)
            for name, keys in sections.assume.items()
        }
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
            provider = self._known_provider(at, named, providers)
            self._check_spaces(at, model)
            assumed.append((NamePattern(model), provider))
        assumed.sort(key=lambda pair: "*" in pair[0].text)
        return PriceRules(
            prices, adjustments, shares, assumed, assumptions, self._custom_units, self._describe
        )

    def _check_placement(self) -> None:
        """A line that is added at the end of a TOML file joins the last table."""
        for section, tables in self._file.document.items():
            for number, table in enumerate(tables) if isinstance(tables, list) else [(None, tables)]:
                if isinstance(table, dict) and isinstance(table.get("assume"), dict):
                    at = (section, "assume") if number is None else (section, number, "assume")
                    raise self._file.error(at, "move this line to the top of the file, before any [heading]")

    def _assumptions(self, at: FieldPath, keys: Collection[str]) -> dict[str, str]:
        assumed = {}
        for key in keys:
            if key not in ASSUMED_KEYS:
                raise self._file.error((*at, key), f"expected one of {', '.join(ASSUMED_KEYS)}")
            assumed[key] = value = self._file.convert(str, (*at, key)).lower()
            self._check_spaces((*at, key), value)
            if value not in _CHOICES.get(key, [value]):
                raise self._file.error((*at, key), f"expected {' or '.join(_CHOICES[key])}")
        return assumed

    def _adjustments(self, count: int, providers: Collection[str]) -> list[Adjustment]:
        adjustments, seen = [], set()
        for number in range(count):
            one = self._adjustment(("adjust", number), providers)
            names = (*one.providers, *one.models, *one.values)
            key = one.key, one.schedule, *(name.text.lower() for name in names)
            if key in seen:
                raise self._file.error(("adjust", number, "model"), "an earlier one is for the same calls")
            seen.add(key)
            self._places[one] = "adjust", number
            adjustments.append(one)
        return sorted(adjustments, key=lambda one: _latest_first(one.schedule))

    def _adjustment(self, at: FieldPath, known: Collection[str]) -> Adjustment:
        stated = self._file.convert(_Adjust, at)
        providers, models = _listed(stated.provider), _listed(stated.model)
        for provider in providers:
            if "*" not in provider:
                self._known_provider((*at, "provider"), provider, known)
            for model in models:
                self._check_model((*at, "model"), provider.lower(), model)
        if len(stated.when) > 1:
            raise self._file.error((*at, "when"), "expected one key; the adjustments of several multiply")
        key, values = next(iter(stated.when.items()), (None, []))
        for value in _listed(values):
            self._check_context((*at, "when"), key or "", value)
        if key == "service_tier" and values == "batch":
            key = "processing"
        since = start_of(stated.since) if stated.since else None
        schedule = Schedule(since, self._hours(at, stated.hours), self._days(at, stated.days))
        patterns = [[NamePattern(text) for text in texts] for texts in (providers, models, _listed(values))]
        return Adjustment(
            patterns[0], patterns[1], key, patterns[2], schedule, self._change(at, stated.percent)
        )

    def _change(self, at: FieldPath, percent: object) -> Change:
        if percent in ("more", "unknown"):
            return "more" if percent == "more" else "unknown"
        return 1 + self._number((*at, "percent"), least=-100, most=_MOST_PERCENT) / 100

    def _hours(self, at: FieldPath, texts: list[str]) -> tuple[tuple[int, int], ...]:
        windows = []
        for text in texts:
            if not (found := _HOURS.fullmatch(text)) or found.groups()[:2] == found.groups()[2:]:
                raise self._file.error((*at, "hours"), 'expected quarters of an hour, such as "08:00-17:30"')
            start, end = ((int(found[n]) * 60 + int(found[n + 1])) * 60_000 for n in (1, 3))
            windows.append((start, end))
        return tuple(windows)

    def _days(self, at: FieldPath, days: list[object]) -> frozenset[str | int]:
        if not all(type(day) is date or day in WEEKDAYS for day in days):
            raise self._file.error((*at, "days"), f"expected dates, or some of {', '.join(WEEKDAYS)}")
        return frozenset(start_of(day) if isinstance(day, date) else str(day) for day in days)

    def _describe(self, rule: Offer | Adjustment) -> str:
        return f"{self._file.path}, line {self._file.line_of(self._places[rule])}"

    def _price(self, at: FieldPath, fields: dict[str, Any]) -> tuple[str, StatedPrice]:
        base = self._amounts(at, [name for name in fields if name not in _Price.__struct_encode_fields__])
        stated = self._file.convert(_Price, at)
        self._check_spelling((*at, "provider"), stated.provider.lower())
        self._check_model((*at, "model"), stated.provider.lower(), stated.model)
        for key, value in stated.when.items():
            self._check_context((*at, "when"), key, value)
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
        schedule = Schedule(start_of(stated.since) if stated.since else None)
        offer = Offer(rates, context_of(None, stated.when), schedule)
        self._places[offer] = at
        return stated.provider.lower(), StatedPrice(NamePattern(stated.model), offer)

    def _amounts(self, at: FieldPath, names: list[str]) -> dict[Unit, Fraction]:
        for name in names:
            if name not in self._by_rate_name:
                hint = _hint(name, [*self._by_rate_name, *_Price.__struct_encode_fields__])
                raise self._file.error((*at, name), f"no such field{hint}")
        return {self._by_rate_name[name]: self._number((*at, name)) for name in names}

    def _check_spelling(self, at: FieldPath, provider: str) -> None:
        """Any name may be the user's own provider, but `xai` would leave `x-ai` at its list prices."""
        self._check_spaces(at, provider)
        for known in self._table.providers:
            if known != provider and _letters(known) == _letters(provider):
                raise self._file.error(at, f"expected {known}, as the price table spells it")

    def _check_model(self, at: FieldPath, provider: str, written: str) -> None:
        """Any name may be a new model's, but `gpt4o` would leave `gpt-4o` at its list price."""
        self._check_spaces(at, written)
        model = written.lower()
        if "*" in model or self._table.find(provider, model):
            return
        bare = model.partition("/")[2] if _letters(model.partition("/")[0]) == _letters(provider) else model
        alike = (
            one for one in self._table.names(provider) if _letters(one) == _letters(bare) and one != model
        )
        if meant := bare if self._table.find(provider, bare) else next(alike, None):
            problem = f'expected "{meant}"; if your calls do name it so, write "{written}*"'
            raise self._file.error(at, problem)

    def _check_context(self, at: FieldPath, key: str, value: str) -> None:
        self._check_spaces(at, value)
        if key not in _CONTEXT_KEYS and (close := get_close_matches(key.lower(), _CONTEXT_KEYS, 1, 0.85)):
            raise self._file.error(at, f"no call has {key}; did you mean {close[0]}?")
        if key == "tier":
            raise self._file.error(at, "no call has tier; did you mean service_tier?")

    def _check_spaces(self, at: FieldPath, name: str) -> None:
        if name != name.strip() or not name.isprintable():
            raise self._file.error(at, f"{name!a} has a space at an end, or a character that does not show")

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

    def _number(self, at: FieldPath, least: int = 0, most: int = _MOST_USD) -> Fraction:
        value = self._file.convert(object, at)
        if isinstance(value, Decimal) or type(value) is int:
            number = Decimal(value)
            if number.is_finite() and least <= number <= most and number == round(number, _MOST_DECIMALS):
                return Fraction(round(number, _MOST_DECIMALS))
        problem = f"expected a number from {least} to {most:,}, with at most {_MOST_DECIMALS} decimals"
        raise self._file.error(at, problem)

    def _known_provider(self, at: FieldPath, name: str, known: Collection[str]) -> str:
        if name.lower() not in known:
            raise self._file.error(at, f"no provider of this name has prices{_hint(name.lower(), known)}")
        return name.lower()


def _listed(names: str | list[str]) -> list[str]:
    return [names] if isinstance(names, str) else names


def _latest_first(schedule: Schedule) -> tuple[bool, int]:
    return schedule.since is None, -(schedule.since or 0)


def _hint(name: str, choices: Collection[str]) -> str:
    return "".join(f"; did you mean {close}?" for close in get_close_matches(name, choices, n=1))


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name))
