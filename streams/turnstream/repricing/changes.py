"""What today's prices change in a turn's lines, and the sum of those changes by model."""

from collections.abc import Collection, Iterator, Sequence
from itertools import count
from typing import Any

from msgspec import Struct

from turnstream.model.figures import current_lines
from turnstream.model.lines import COST, Line
from turnstream.model.revision import Revision, repriced_id
from turnstream.pricing.loading import had_prices_file
from turnstream.pricing.prices import Prices

_MOST_MODELS = 10_000


class PricedTurn(Struct, gc=False):
    """What repricing needs of a summary. Reading the rest would take longer than pricing it."""

    id: str
    runtime_job_id: str
    lines: list[Line[int]]
    price_table: str | None = None
    revisions: Sequence[Revision[int]] = ()
    selected: Collection[int] | None = None
    """The places, among its lines and then those of its late calls, of the lines to price. None is all."""


class ModelChange(Struct, eq=False):
    """The lines of one model that change. Costs are lower bounds, and exact where no line is unknown."""

    provider: str | None
    model: str | None
    turns: int = 0
    calls: int = 0
    old_cost_at_least_nano_usd: int = 0
    new_cost_at_least_nano_usd: int = 0
    old_unknown_lines: int = 0
    new_unknown_lines: int = 0
    kept_lines: int = 0
    """Lines that only `force` would change. They are in none of the other figures."""


class Repricer:
    def __init__(self, prices: Prices, force: bool) -> None:
        self.turns = self.changed_turns = self.unrepriceable_turns = 0
        self._prices, self._force = prices, force
        self._has_file = had_prices_file(prices.name)
        self._by_model: dict[tuple[str | None, str | None], ModelChange] = {}

    @property
    def by_model(self) -> list[ModelChange]:
        return sorted(self._by_model.values(), key=lambda one: (one.provider or "", one.model or ""))

    def revise(self, turn: PricedTurn) -> Iterator[Revision[int]]:
        by_target = {turn.id: turn.lines}
        numbers: dict[str, int] = {}
        tables = {turn.id: turn.price_table}
        if turn.revisions:
            summary: Any = turn
            by_target = current_lines(summary, turn.revisions)
            for one in turn.revisions:
                if one.number >= numbers.get(one.target, 0):
                    numbers[one.target], tables[one.target] = one.number, one.price_table
        is_stuck, places = False, count()
        models: list[ModelChange] = []
        for target, old_lines in by_target.items():
            lines = old_lines
            # A line does not show its discount, so a run that forgot the file would drop that unnoticed.
            lacks_file = not self._has_file and had_prices_file(tables.get(target, turn.price_table))
            for place, old in enumerate(old_lines):
                if turn.selected is not None and next(places) not in turn.selected:
                    continue
                if old.kind != "calls":
                    is_stuck |= old.kind != "empty"
                elif (new := self._prices.priced_again(old)) != old and self._note(
                    old, new, models, lacks_file
                ):
                    lines = old_lines.copy() if lines is old_lines else lines
                    lines[place] = new
            if lines is not old_lines:
                number = numbers.get(target, 0) + 1
                yield Revision(
                    id=repriced_id(target, number),
                    kind="repriced",
                    runtime_job_id=turn.runtime_job_id,
                    target=target,
                    number=number,
                    revised_at=self._prices.today,
                    lines=lines,
                    old_lines=old_lines,
                    price_table=self._prices.name,
                )
        self.turns += 1
        self.changed_turns += bool(models)
        self.unrepriceable_turns += is_stuck

    def _note(self, old: Line[int], new: Line[int], models: list[ModelChange], lacks_file: bool) -> bool:
        """Whether the change is made. `models` are those that have counted this turn."""
        key = new.provider, new.model
        if key not in self._by_model:
            key = key if len(self._by_model) < _MOST_MODELS else (None, None)
            self._by_model.setdefault(key, ModelChange(*key))
        change = self._by_model[key]
        was_unknown, is_unknown = COST in old.unknown, COST in new.unknown
        loses_own_price = lacks_file or (old.cost_source == "own" and new.cost_source != "own")
        if not self._force and (loses_own_price or (is_unknown and not was_unknown)):
            change.kept_lines += 1
            return False
        if change not in models:
            models.append(change)
            change.turns += 1
        change.calls += old.call_count
        change.old_cost_at_least_nano_usd += old.cost_at_least_nano_usd or 0
        change.new_cost_at_least_nano_usd += new.cost_at_least_nano_usd or 0
        change.old_unknown_lines += was_unknown
        change.new_unknown_lines += is_unknown
        return True
