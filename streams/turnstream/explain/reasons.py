"""Why a turn's totals or its cost are unknown, in plain words, from its summary and its revisions."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from turnstream.model.figures import Figures, figures_of
from turnstream.model.limits import MAX_COUNT, MAX_LABELS, MAX_OBSERVATIONS
from turnstream.model.lines import COST, Line
from turnstream.model.money import dollars
from turnstream.model.revision import Revision
from turnstream.model.summary import Summary
from turnstream.pricing.gaps import gaps_of

_LISTED = 5

TOTAL_REASONS = {
    "conflict": "its events contradict each other, or there are more observations than its outcome counts",
    "capacity": f"it has over {MAX_OBSERVATIONS:,} observations or {MAX_LABELS} labels, or too many lines",
    "no_outcome": "no outcome was accepted, so more calls may have been made",
    "uncertain_outcome": "its producer reported the outcome as uncertain",
    "provider_snapshot": "an observation is a provider's snapshot, which may be cumulative",
    "no_observation_count": "its outcome has no observation_count, the only proof that no call is missing",
    "missing_observations": "fewer observations were accepted than its outcome counts",
    "no_observations": "it has no observation, although its provider reported tokens",
    "late_call": "a call came after it had closed, so more may have been made",
    "missing_counts": "a call has no input or no output count, as after a timeout or a cut stream",
    "cache_unknown": "its calls do not show how many input tokens there were with the cached ones",
    "other": "a newer version gave the reason",
}
COST_REASONS = {
    "usage_unknown": "a call lacks a count that its price needs",
    "no_provider": "a call does not say which provider served it",
    "no_price": "there is no price for a call's model, its tier, or something that it used",
    "not_priced": "the worker that closed it did not price calls",
}
WHY = COST_REASONS | TOTAL_REASONS
"""The words for each value of `Figures.why`."""
_REPRICE = "in TURNSTREAM_PRICES_FILE, then run `turnstream reprice --apply`."
REMEDIES = {
    "no_price": f"Add the price or the assumption that is missing {_REPRICE}",
    "no_provider": f"Name the provider in the calls, or {_REPRICE}",
    "usage_unknown": "Have the producer report the count. The turn's own view names it.",
    "cache_unknown": "Have the producer give input_includes_cache, and both cache counts.",
    "no_outcome": "End every turn, also when its process stops.",
    "no_observation_count": "Look for the Emitter's warning, which names the call that it could not read.",
    "missing_observations": "Look for lost or rejected events, with `turnstream explain`.",
    "missing_counts": "Read each stream to its end. After a timeout, only the provider's bill has the count, "
    "and `turnstream reconcile` finds it.",
    "provider_snapshot": "Report each call, and not only the SDK's totals.",
    "no_observations": "Report each call, and not only the SDK's totals.",
    "capacity": "Split such work into several turns.",
    "not_priced": "Upgrade the workers.",
    "late_call": "Wait for a turn's calls before you end it.",
    "conflict": "Give each turn and each call an id of its own.",
}


def why_turn(
    summary: Summary[Any],
    revisions: Sequence[Revision[Any]] = (),
    *,
    is_open: bool = False,
    about_cost: bool = True,
) -> list[str]:
    """Nothing for an exact turn that was never revised."""
    figures = figures_of(summary, revisions)
    about_totals = why_totals(summary, figures, is_open=is_open)
    return [*about_totals, *(why_cost(figures, revisions) if about_cost else ())]


def why_totals(summary: Summary[Any], figures: Figures, *, is_open: bool) -> Iterator[str]:
    if is_open:
        yield "It is still running, so its figures are only lower bounds."
    elif figures.is_empty:
        yield "It made no model call, so it has no totals and adds nothing to any sum."
    elif figures.why in TOTAL_REASONS:
        yield f"It is unknown ({figures.why}): {TOTAL_REASONS[figures.why]}."
    if figures.why == "missing_counts" and summary.usage_known_calls != summary.call_count:
        yield f"Calls with both counts: {summary.usage_known_calls} of {summary.call_count}."
    if any(count >= MAX_COUNT for count in figures.at_least.values()):
        yield f"A sum is over {MAX_COUNT:,}."


def why_cost(figures: Figures, revisions: Sequence[Revision[Any]]) -> Iterator[str]:
    if tables := [one.price_table for one in revisions if one.kind == "repriced"]:
        yield f"It was priced again after it closed, by {listed(filter(None, tables)) or 'reprice'}."
    if COST not in figures.unknown:
        return
    if figures.why in COST_REASONS:
        yield f"Its cost is unknown ({figures.why}): {COST_REASONS[figures.why]}."
    if figures.at_least[COST]:
        yield f"What is certain: {dollars(figures.at_least[COST], at_least=True)}."
    gaps = list(dict.fromkeys(gap for line in figures.lines for gap in gaps_of(line)))
    yield from (f"{gap.problem} {gap.remedy}" for gap in gaps[: 2 * _LISTED])
    old = [line for line in figures.lines if line.kind == "carried_over" and line.cost_unknown_reason]
    if names := listed(model_name(line) for line in old if line.priced_as is None):
        yield f"No price was known for {names}. An older version closed it, so it cannot be priced again."


def model_name(entry: Line[Any]) -> str:
    details = ", ".join(filter(None, (entry.provider, entry.service_tier)))
    return (entry.model or "an unnamed model") + (f" ({details})" if details else "")


def listed(names: Iterable[str]) -> str:
    """The first few distinct names, and how many more there are."""
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _LISTED:,} more" if len(distinct) > _LISTED else ""
    return ", ".join(distinct[:_LISTED]) + more
