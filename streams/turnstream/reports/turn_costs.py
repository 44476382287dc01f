"""What a typical turn costs, and what an expensive one does."""

from dataclasses import dataclass, replace

from turnstream.reports.overview import single_key
from turnstream.reports.query import Query
from turnstream.reports.selection import Selection
from turnstream.reports.sums import ReportSums, Row
from turnstream.store.database import Snapshot

ROWS = 20


@dataclass
class TurnCosts:
    """Each row has `turns`, `bounded_turns`, and the `median`, `p95` and `highest` cost with bounds."""

    key: str
    total: Row
    rows: list[Row]
    """For the values of the key that cost most in all."""
    has_more: bool


def turn_costs(snapshot: Snapshot, query: Query) -> TurnCosts:
    """Of the turns that have closed and were not empty, each with its whole cost."""
    key = single_key(snapshot, query)
    by_key = replace(query, by=(key,))
    kept = ReportSums(snapshot, by_key).leaders(ROWS + 1)
    selection = Selection(snapshot, by_key)
    index = f"list_position({selection.parameter(kept[:ROWS])}::VARCHAR[], {selection.group(key)})::TINYINT"
    rows = [{key: kept[number - 1], **row} for number, row in _spread(selection, index)]
    whole = _spread(Selection(snapshot, replace(query, by=())), "1::TINYINT")
    total = whole[0][1] if whole else _row(0, 0, [None, None], None, None, is_whole=False)
    return TurnCosts(key, total, rows, has_more=len(kept) > ROWS)


def _spread(selection: Selection, index: str) -> list[tuple[int, Row]]:
    found = selection.run(f"""
        SELECT {index} AS number, count(*), count_if(NOT turn_cost_is_exact)::BIGINT,
            quantile_disc(turn_cost, [0.5, 0.95]), max(turn_cost),
            min(turn_cost) FILTER (NOT turn_cost_is_exact)
        {selection.source()} AND NOT is_open AND NOT is_empty AND {selection.once()} AND number IS NOT NULL
        GROUP BY number ORDER BY number
    """)
    return [(number, _row(*figures, is_whole=selection.has_all)) for number, *figures in found.fetchall()]


def _row(
    turns: int,
    bounded: int,
    quantiles: list[int | None],
    highest: int | None,
    lowest_bound: int | None,
    *,
    is_whole: bool,
) -> Row:
    """A quantile of lower bounds is a lower bound, and is exact if only turns above it could have cost more.

    While turns are missing it is nothing at all, since they may have been cheap.
    """
    row: Row = {"turns": turns, "bounded_turns": bounded}
    for name, amount in zip(("median", "p95"), quantiles if is_whole else (None, None), strict=True):
        is_exact = amount is not None and (lowest_bound is None or lowest_bound > amount)
        row |= {f"{name}_nano_usd": amount if is_exact else None, f"{name}_at_least_nano_usd": amount or 0}
    exact_highest = highest if is_whole and not bounded else None
    return row | {"highest_nano_usd": exact_highest, "highest_at_least_nano_usd": highest or 0}
