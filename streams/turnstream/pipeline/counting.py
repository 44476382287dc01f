"""The accounting's results to metrics."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, get_args

from msgspec.structs import astuple

from turnstream import metrics
from turnstream.accounting import Result
from turnstream.model.events import KINDS, ModelUsage
from turnstream.model.money import NANO_PER_USD
from turnstream.model.summary import CostUnknownReason, Summary
from turnstream.model.totals import WHY_UNKNOWN, accounting_of

# A counter is a float, which one absurd figure would make too large for any later step to move.
# No real turn comes near these, and without such a figure the counter is still a lower bound.
_MOST_TOKENS = 10**12
_MOST_NANO_USD = 10**6 * NANO_PER_USD

# Made before their first use, since `increase()` misses the first step of a series that starts above zero.
_EVENT_SERIES = [metrics.EVENTS.labels(kind) for kind in KINDS.values()]
_TOKEN_SERIES = [
    metrics.TOKENS.labels(name.removesuffix("_tokens")) for name in ModelUsage.__struct_fields__[1:]
]
_SUMMARY_SERIES: dict[tuple[str, str | None], Any] = {
    ("known", None): metrics.SUMMARIES.labels("per_call_sum", ""),
    ("empty", "no_observations"): metrics.SUMMARIES.labels("empty", "no_observations"),
    **{("unknown", reason): metrics.SUMMARIES.labels("unknown", reason) for reason in WHY_UNKNOWN},
}
_COST_SERIES = {
    reason: metrics.TURN_COSTS.labels(reason or "") for reason in (None, *get_args(CostUnknownReason)[:-1])
}


def counting(result: Result) -> Callable[[], None]:
    """Reads the figures now, so that the summaries need not be kept until the commit."""
    accepted = result.observations, result.transforms, result.outcomes
    steps = [*zip(_EVENT_SERIES, accepted, strict=True), (metrics.DUPLICATES, result.duplicates)]
    summaries = result.summaries
    all_steps = [*steps, *_turn_steps(summaries), *_amount_steps(summaries)]
    percents = [percent for one in summaries if (percent := one.context_occupancy_percent) is not None]

    def count() -> None:
        for series, step in all_steps:
            if step:
                series.inc(step)
        if percents:
            metrics.OCCUPANCY.observe_all(percents)

    return count


def _turn_steps(summaries: Sequence[Summary[int]]) -> Iterator[tuple[Any, float]]:
    by_accounting = Counter(map(accounting_of, summaries))
    yield from ((_SUMMARY_SERIES[key], count) for key, count in by_accounting.items())
    costs = Counter([summary.cost_unknown_reason for summary in summaries])
    costs["usage_unknown"] -= by_accounting["empty", "no_observations"]
    yield from ((_COST_SERIES[reason], count) for reason, count in costs.items())


def _amount_steps(summaries: Sequence[Summary[int]]) -> Iterator[tuple[Any, float]]:
    usages = [astuple(entry.usage) for summary in summaries for entry in summary.observed_by_model]
    columns = list(zip(*usages, strict=True))[1:]
    for series, counts in zip(_TOKEN_SERIES, columns, strict=False):
        yield series, _credible_sum(counts, _MOST_TOKENS)
    costs = [summary.cost_at_least_nano_usd for summary in summaries]
    yield metrics.COST, _credible_sum(costs, _MOST_NANO_USD) / NANO_PER_USD


def _credible_sum(figures: Sequence[int | None], most: int) -> int:
    total = sum(filter(None, figures))
    return total if total <= most else sum(one for one in figures if one and one <= most)
