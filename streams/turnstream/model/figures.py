"""A turn's figures: the sum of its lines, after its revisions."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, get_args

from turnstream.model.lines import COST, TOKEN_COUNTS, CostUnknownReason, Line
from turnstream.model.revision import Revision
from turnstream.model.summary import Summary
from turnstream.model.summary_lines import with_lines

FIGURES = (*TOKEN_COUNTS, COST)


@dataclass(frozen=True, slots=True)
class Figures:
    lines: list[Line[Any]]
    is_complete: bool
    """No call is missing from the lines."""
    calls: int
    at_least: dict[str, int]
    """A lower bound for each of `FIGURES`. Input includes the cache, and the cost is in nano-dollars."""
    unknown: frozenset[str]
    """Those that are only bounds."""
    why: str | None
    """Why the input, the output or the cost is only a bound."""

    def exact(self, figure: str) -> int | None:
        return None if figure in self.unknown else self.at_least[figure]

    @property
    def is_empty(self) -> bool:
        """The turn certainly made no call."""
        return self.is_complete and not self.calls


def figures_of(summary: Summary[Any], revisions: Iterable[Revision[Any]] = ()) -> Figures:
    """`revisions` are this turn's, in any order and with any repeats."""
    summary, revisions = with_lines(summary), list(revisions)
    by_target = current_lines(summary, revisions)
    lines = [line for of_target in by_target.values() for line in of_target]
    is_complete = summary.lines_are_complete and len(by_target) == 1
    at_least = {name: sum(getattr(line, name) for line in lines) for name in TOKEN_COUNTS}
    at_least[COST] = sum(line.cost_at_least_nano_usd or 0 for line in lines)
    unknown = frozenset(FIGURES)
    if is_complete:
        unknown &= {name for line in lines for name in line.unknown}
        why = why_unknown(lines)
    else:
        why = "late_call" if summary.lines_are_complete else summary.unknown_reason or "capacity"
    return Figures(lines, is_complete, sum(line.call_count for line in lines), at_least, unknown, why)


def current_lines(summary: Summary[Any], revisions: Iterable[Revision[Any]]) -> dict[str, list[Line[Any]]]:
    """The lines of the summary and of each late call, by its id, as they were last priced."""
    by_target = {summary.id: with_lines(summary).lines}
    latest: dict[str, Revision[Any]] = {}
    for revision in revisions:
        if revision.kind == "late_call":
            by_target.setdefault(revision.id, revision.lines)
        elif (
            revision.kind == "repriced"
            and revision.number > latest.setdefault(revision.target, revision).number
        ):
            latest[revision.target] = revision
    return {id: latest[id].lines if id in latest else lines for id, lines in by_target.items()}


def why_unknown(lines: list[Line[Any]]) -> str | None:
    """For lines from which no call is missing: the first reason that applies to any of them."""
    for line in lines:
        if "output_tokens" in line.unknown or (
            "input_tokens" in line.unknown and "cache_unknown" not in line.traits
        ):
            return "missing_counts"
    if any("input_tokens" in line.unknown for line in lines):
        return "cache_unknown"
    reasons = {line.cost_unknown_reason for line in lines if COST in line.unknown}
    return next(
        (one for one in get_args(CostUnknownReason) if one in reasons), "not_priced" if reasons else None
    )
