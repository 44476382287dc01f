"""Lines that are worked out from a summary's other fields: all of them, for one of version 0.1 or 0.2."""

from typing import Any, TypeVar

from msgspec.structs import replace

from turnstream.model.events import ModelUsage
from turnstream.model.limits import MAX_COUNT
from turnstream.model.lines import COST, COUNTS, TOKEN_COUNTS, Line, Time
from turnstream.model.summary import ModelTotals, Summary
from turnstream.model.times import quarter_of

AnySummary = TypeVar("AnySummary", bound=Summary[Any])


def with_lines(summary: AnySummary) -> AnySummary:
    """The summary itself if it has lines. Otherwise a copy with lines, which are placed at its end."""
    if summary.lines:
        return summary
    period_start = _last_quarter(summary)
    lines = [_carried_over(summary, entry, period_start) for entry in summary.observed_by_model]
    lined = replace(summary, lines=lines, lines_are_complete=summary.accounting == "per_call_sum")
    if summary.usage_known_calls is None:
        add_lines_without_calls(lined)
    return lined


def add_lines_without_calls(summary: Summary[Any]) -> None:
    """For a turn with no call, or with a snapshot, which no line of calls holds."""
    lines, reported, period_start = summary.lines, summary.reported_usage, _last_quarter(summary)
    if summary.unknown_reason == "no_observations" and not (
        reported and (reported.input_tokens or reported.output_tokens)
    ):
        summary.lines_are_complete = True
        lines.append(
            Line(
                "empty",
                period_start,
                cost_at_least_nano_usd=0,
                cache_saved_nano_usd=0,
                cache_write_premium_nano_usd=0,
            )
        )
        return
    if reported:
        seen = {name: sum(getattr(line, name) for line in lines) for name in TOKEN_COUNTS}
        rest = {name: max(count - seen[name], 0) for name, count in _counts(reported).items()}
        lines.append(replace(_all_unknown("reported", period_start), **rest))
    # A snapshot's model was used, but not how much. Without a line, that model's sums would look exact.
    if summary.last_model is not None and all(line.model != summary.last_model for line in lines):
        lines.append(replace(_all_unknown("reported", period_start), model=summary.last_model))
    if not lines:
        lines.append(_all_unknown("empty", period_start))


def _last_quarter(summary: Summary[Time]) -> Time | None:
    ended_at = summary.closed_at if summary.ended_at is None else summary.ended_at
    return None if ended_at is None else quarter_of(ended_at)


def _all_unknown(kind: Any, period_start: Time | None) -> Line[Time]:
    return Line(kind, period_start, unknown=(*COUNTS, COST), cost_unknown_reason="usage_unknown")


def _counts(usage: ModelUsage) -> dict[str, int]:
    counts = {name: getattr(usage, name) or 0 for name in TOKEN_COUNTS}
    if usage.input_includes_cache is False:
        cached = counts["cache_read_input_tokens"] + counts["cache_write_input_tokens"]
        counts["input_tokens"] = min(counts["input_tokens"] + cached, MAX_COUNT)
    return counts


def _carried_over(summary: Summary[Any], entry: ModelTotals, period_start: Time | None) -> Line[Time]:
    """Such a summary does not say which entry lacked a count, so each is as exact as the whole turn."""
    usage, counts = entry.usage, _counts(entry.usage)
    unknown = [name for name in TOKEN_COUNTS[1:] if getattr(summary.usage, name) is None]
    lacks_cache = "cache_read_input_tokens" in unknown or "cache_write_input_tokens" in unknown
    has_cache = bool(usage.cache_read_input_tokens or usage.cache_write_input_tokens)
    is_cache_known = usage.input_includes_cache or not (
        lacks_cache or (has_cache and usage.input_includes_cache is None)
    )
    has_input = summary.usage.input_tokens is not None or (
        summary.call_count is not None and summary.usage_known_calls == summary.call_count
    )
    has_input = has_input and usage.input_tokens is not None and counts["input_tokens"] < MAX_COUNT
    if not (has_input and is_cache_known):
        unknown.insert(0, "input_tokens")
    unknown.append("cache_write_1h_input_tokens")
    if summary.cost_nano_usd is None:
        unknown.append(COST)
    line = Line(
        "carried_over",
        period_start,
        provider=entry.provider,
        model=entry.model,
        service_tier=entry.service_tier,
        input_includes_cache=usage.input_includes_cache,
        traits=("cache_unknown",) if has_input and not is_cache_known else (),
        call_count=entry.call_count,
        max_input_tokens=counts["input_tokens"],
        cache_write_1h_input_tokens=entry.cache_write_1h_input_tokens or 0,
        unknown=tuple(unknown),
        cost_at_least_nano_usd=entry.cost_at_least_nano_usd,
        cost_unknown_reason=summary.cost_unknown_reason,
        priced_as=entry.priced_as,
    )
    return replace(line, **counts)
