"""Puts a provider's days beside ours, model by model."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from typing import Any

from turnstream.model.money import NANO_PER_USD
from turnstream.model.times import QUARTER_MILLIS, quarter_of, to_datetime
from turnstream.pricing.offers import DAY
from turnstream.pricing.prices import Prices
from turnstream.reconcile.formats import Kind
from turnstream.reconcile.suggestions import Suggestions
from turnstream.reconcile.theirs import Amounts, Days, ProviderDay
from turnstream.reconcile.verdicts import ALL_MODELS, BOUNDS, COST, TOKENS, Leeway, ReconciledRow, judge

OurRow = Mapping[str, Any]
OurRows = Callable[[int, int], Sequence[OurRow]]
"""Our report by day, provider and model, from one time up to another."""

_NOT_OF_THE_NAME = re.compile(r"[-@]20\d\d-?\d\d-?\d\d|-latest$|(?<=\d)-0$|(?<!^ft):.*")


def compare(days: Days, our_rows: OurRows, prices: Prices, tolerance: Fraction) -> list[ReconciledRow]:
    starts = [day for _, day in days]
    ours: dict[tuple[str, str], list[OurRow]] = defaultdict(list)
    for one in our_rows(min(starts), max(starts) + DAY):
        ours[(one["provider"] or "").lower(), one["day"]].append(one)
    suggestions, found = Suggestions(prices), []
    for (provider, day), reports in sorted(days.items()):
        name = f"{to_datetime(day):%Y-%m-%d}"
        whole = {kind: one for kind, one in reports.items() if _is_whole(one, provider, day, our_rows)}
        for row, leeway in _Day(name, provider, whole or reports, ours[provider, name], prices).rows(
            tolerance
        ):
            if whole:
                row.verdict = judge(row.theirs, row.ours, leeway)
                row.suggested_prices = suggestions.lines_for(row, day, leeway)
            found.append(row)
    return found


def _is_whole(reported: ProviderDay, provider: str, day: int, our_rows: OurRows) -> bool:
    """A list of calls does not say what period it is for. It is whole if we have no call outside it."""
    gaps = reported.gaps(day)
    if not reported.is_by_call:
        return not gaps
    inside = [(quarter_of(start + QUARTER_MILLIS - 1), quarter_of(end)) for start, end in gaps]
    rows = (row for start, end in inside if start < end for row in our_rows(start, end))
    return not any(row["calls"] and (row["provider"] or "").lower() == provider for row in rows)


class _Day:
    def __init__(
        self,
        day: str,
        provider: str,
        reports: Mapping[Kind, ProviderDay],
        ours: Sequence[OurRow],
        prices: Prices,
    ) -> None:
        self._day, self._provider, self._reports, self._ours, self._prices = (
            day,
            provider,
            reports,
            ours,
            prices,
        )

    def rows(self, tolerance: Fraction) -> Iterator[tuple[ReconciledRow, Leeway]]:
        """One for each model, as far as the reports are by model, and else one for all of them."""
        by_model = {kind: one for kind, one in self._reports.items() if one.is_by_model}
        fees = by_model["cost"].by_model.get(None) if "cost" in by_model else None
        leeway = Leeway(tolerance, fees=_nano(fees.usd + fees.rounding_usd) if fees else 0)
        names: dict[object, str | None] = {}
        ours: dict[object, list[OurRow]] = defaultdict(list)
        reported: dict[tuple[object, Kind], list[Amounts]] = defaultdict(list)
        for our_row in self._ours:
            names.setdefault(key := self._key(our_row["model"]), our_row["model"])
            ours[key].append(our_row)
        for kind, one in by_model.items():
            for model in filter(None, one.by_model):
                names.setdefault(key := self._key(model), model)
                reported[key, kind].append(one.by_model[model])
        for key, name in sorted(names.items(), key=lambda pair: pair[1] or ""):
            theirs = {kind: reported[key, kind] for kind in by_model if name and self._tells_of(kind, name)}
            if theirs:
                yield self._row(name, theirs, ours[key], leeway)
        is_any_unnamed = None in names or any(None in one.by_model for one in by_model.values())
        is_idle = not (self._ours or any(one.by_model for one in self._reports.values()))
        if not is_idle and (is_any_unnamed or len(by_model) < len(self._reports)):
            theirs = {kind: list(one.by_model.values()) for kind, one in self._reports.items()}
            row, leeway = self._row(ALL_MODELS, theirs, self._ours, Leeway(tolerance))
            row.our_models = [] if "cost" in by_model else [ALL_MODELS]
            yield row, leeway

    def _row(
        self, model: str | None, parts: Mapping[Kind, list[Amounts]], rows: Sequence[OurRow], leeway: Leeway
    ) -> tuple[ReconciledRow, Leeway]:
        tokens, cost = Amounts(), Amounts()
        for kind, amounts in parts.items():
            for one in amounts:
                (cost if kind == "cost" else tokens).add(one)
        theirs: dict[str, int | None] = dict.fromkeys(["calls", *TOKENS, COST])
        if parts.keys() - {"cost"}:
            theirs |= {"input_tokens": 0, "output_tokens": 0, **tokens.figures}
        if "cost" in parts:
            theirs[COST] = _nano(cost.usd)
        counted = [
            row for row in rows if any(self._tells_of(kind, row["model"]) for kind in parts.keys() - {"cost"})
        ]
        ours = _summed(counted if parts.keys() - {"cost"} else rows, ["calls", *TOKENS])
        ours |= _summed(rows if "cost" in parts else counted, [COST])
        names = sorted({row["model"] for row in rows if row["model"]})
        row = ReconciledRow(self._day, self._provider, model, None, theirs, ours, names)
        return row, replace(leeway, rounding=_nano(cost.rounding_usd))

    def _tells_of(self, kind: Kind, model: str | None) -> bool:
        is_embedding = self._provider == "openai" and "embedding" in (model or "")
        return kind == "cost" or is_embedding == (kind == "embeddings")

    def _key(self, model: str | None) -> object:
        """The same for `Claude Haiku 3.5`, `claude-3-5-haiku-20241022` and `claude-3-5-haiku-latest`."""
        if model is None:
            return None
        name = model.lower().replace(" ", "-")
        listing = self._prices.table.find(self._provider, name)
        words = re.split(r"[-./:]", _NOT_OF_THE_NAME.sub("", listing.name.lower() if listing else name))
        return tuple(
            sorted(words, key=lambda word: "" if word.isdigit() else word)
        )  # numbers keep their order


def _summed(rows: Sequence[OurRow], names: Sequence[str]) -> dict[str, int | None]:
    """Each figure is None if that of any row is. Its bound never is."""
    fields = [field for name in names for field in (name, BOUNDS.get(name)) if field]
    return {
        field: None if any(row[field] is None for row in rows) else sum(row[field] for row in rows)
        for field in fields
    }


def _nano(usd: Decimal) -> int:
    return round(usd * NANO_PER_USD)
