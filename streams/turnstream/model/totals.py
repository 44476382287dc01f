"""Whether a turn's totals are known, and if not why: one rule for the metric, the commands and the store."""

from typing import Any, Literal, get_args

from turnstream.model.summary import Summary, UnknownReason

Accounting = Literal["known", "unknown", "empty"]

NullTotalReason = Literal["missing_counts", "mixed_cache_conventions", "sum_too_large"]
"""Why a total is null although every call is accounted for."""

WHY_UNKNOWN: tuple[str, ...] = (*get_args(UnknownReason)[:-1], *get_args(NullTotalReason))


def accounting_of(summary: Summary[Any]) -> tuple[Accounting, UnknownReason | NullTotalReason | None]:
    """`known` has an input and an output total. `empty` certainly made no call. `unknown` is the rest."""
    usage = summary.usage
    if usage.input_tokens is not None and usage.output_tokens is not None:
        return "known", None
    if summary.unknown_reason == "no_observations" and not _reports_tokens(summary):
        return "empty", "no_observations"
    if summary.accounting == "unknown":
        return "unknown", summary.unknown_reason or "other"
    if summary.usage_known_calls != summary.call_count:
        return "unknown", "missing_counts"
    if len({entry.usage.input_includes_cache for entry in summary.observed_by_model}) > 1:
        return "unknown", "mixed_cache_conventions"
    return "unknown", "sum_too_large"


def _reports_tokens(summary: Summary[Any]) -> bool:
    reported = summary.reported_usage
    return reported is not None and bool(reported.input_tokens or reported.output_tokens)
