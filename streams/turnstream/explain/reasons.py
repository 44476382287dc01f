"""Why a turn's totals or its cost are unknown, in plain words, from its summary alone."""

from collections.abc import Iterable
from typing import Any

from turnstream.model.limits import MAX_COUNT, MAX_LABELS, MAX_OBSERVATIONS
from turnstream.model.money import dollars
from turnstream.model.summary import ModelTotals, Summary
from turnstream.model.totals import standing

_NEWER = "a newer version gave the reason"
_LISTED = 5

TOTAL_REASONS = {
    "conflict": "its events contradict each other, or there are more observations than its outcome counts",
    "capacity": f"it has over {MAX_OBSERVATIONS:,} observations or {MAX_LABELS} labels",
    "no_outcome": "no outcome was accepted, so more calls may have been made",
    "uncertain_outcome": "its producer reported the outcome as uncertain",
    "provider_snapshot": "an observation is a provider's snapshot, which may be cumulative",
    "no_observation_count": "its outcome has no observation_count, the only proof that no call is missing",
    "missing_observations": "fewer observations were accepted than its outcome counts",
    "no_observations": "it has no observation, although its provider reported tokens",
    "missing_counts": "a call has no input or no output count, as after a timeout or a cut stream",
    "mixed_cache_conventions": "some calls count cached tokens as input and some do not",
    "sum_too_large": f"a sum is over {MAX_COUNT:,}",
    "other": _NEWER,
}
COST_REASONS = {
    "usage_unknown": "the turn has no total, or a call lacks a count that its price needs",
    "no_provider": "a call does not say which provider served it",
    "no_price": "there is no price for a call's model, its tier, or something that it used",
    "other": _NEWER,
}


def why_totals(summary: Summary[Any], verb: str = "It is") -> list[str]:
    """Nothing for a turn whose totals are known."""
    kind, reason = standing(summary)
    if reason is None:
        return []
    if kind == "empty":
        return ["It made no model call, so it has no totals and adds nothing to any sum."]
    lines = [f"{verb} unknown ({reason}): {TOTAL_REASONS[reason]}."]
    if reason == "missing_counts":
        lines.append(f"Calls with both counts: {summary.usage_known_calls} of {summary.call_count}.")
    return lines


def why_cost(summary: Summary[Any]) -> list[str]:
    """Nothing for a turn whose cost is known, or that made no call."""
    reason = summary.cost_unknown_reason
    if summary.cost_nano_usd is not None or standing(summary)[0] == "empty":
        return []
    if reason is None:
        return ["It has no cost: the worker that closed it did not price calls."]
    lines = [f"Its cost is unknown ({reason}): {COST_REASONS[reason]}."]
    if summary.cost_at_least_nano_usd is not None:
        lines.append(f"What is certain: {dollars(summary.cost_at_least_nano_usd, at_least=True)}.")
    entries = summary.observed_by_model
    if names := listed(model_name(one) for one in entries if one.provider is None and one.model):
        lines.append(f"No provider is known for {names}. Name it in the call, or in TURNSTREAM_PRICES_FILE.")
    if names := listed(map(model_name, without_price(summary))):
        lines.append(f"No price is known for {names}. Add one to TURNSTREAM_PRICES_FILE.")
    return lines


def without_price(summary: Summary[Any]) -> list[ModelTotals]:
    """The entries that have a provider and some tokens, but no price for any of them."""
    lacks_price = summary.cost_unknown_reason == "no_price"
    return [
        entry
        for entry in summary.observed_by_model
        if entry.provider is not None and (entry.usage.input_tokens or entry.usage.output_tokens)
        if entry.priced_as is None or (lacks_price and entry.cost_at_least_nano_usd is None)
    ]


def model_name(entry: ModelTotals) -> str:
    details = ", ".join(filter(None, (entry.provider, entry.service_tier)))
    return (entry.model or "an unnamed model") + (f" ({details})" if details else "")


def listed(names: Iterable[str]) -> str:
    """The first few distinct names, and how many more there are."""
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _LISTED:,} more" if len(distinct) > _LISTED else ""
    return ", ".join(distinct[:_LISTED]) + more
