"""A turn's summary, from what was kept of its events."""

from turnstream.accounting.digests import unpack_observation
from turnstream.accounting.line_keys import LineKey
from turnstream.accounting.lines import priced_lines, published
from turnstream.accounting.state import OpenTurn
from turnstream.accounting.sums import CACHE_WRITE_1H, INPUT, CallSums, added_up
from turnstream.model.events import ModelUsage, Observation, Outcome
from turnstream.model.limits import MAX_COUNT, MAX_MODEL_ENTRIES
from turnstream.model.lines import CostUnknownReason, Line
from turnstream.model.revision import summary_id
from turnstream.model.summary import SCHEMA_VERSION, ModelTotals, Summary, UnknownReason
from turnstream.model.summary_lines import add_lines_without_calls
from turnstream.pricing.prices import Prices

_NO_OBSERVATION = Observation("none")
_COST_REASONS: tuple[CostUnknownReason, ...] = ("usage_unknown", "no_provider", "no_price")
_BETWEEN_TABLES = ", "

_Entry = tuple[str | None, str | None, bool | None, str | None]
"""A model, a tier, a cache convention and a provider."""


def summarize(job_id: str, turn: OpenTurn, closed_at: int | None, prices: Prices) -> Summary[int]:
    """Leaves the turn as it is."""
    summary: Summary[int] = Summary(
        SCHEMA_VERSION, summary_id(job_id), job_id, turn.session_id, turn.turn_id, turn.generation
    )
    summary.trace_id = turn.trace_id
    summary.parent_job_id = turn.parent_job_id
    if turn.labels:
        summary.labels = turn.labels
    summary.transform_count = turn.transforms
    summary.started_at = turn.started_at
    summary.ended_at = turn.ended_at
    summary.closed_at = closed_at
    last = unpack_observation(turn.last) if turn.last else _NO_OBSERVATION
    if turn.outcome is not None:
        last = turn.outcome.last_call or last
        _describe_outcome(summary, turn.outcome, last)
    _describe_last_call(summary, last)

    summary.unknown_reason = reason = _unknown_reason(turn)
    summary.cost_unknown_reason = "usage_unknown"
    if turn.lines:
        _add_calls(summary, turn, reason is None, prices)
    if turn.has_snapshot or not turn.observations:
        add_lines_without_calls(summary)
    else:
        summary.usage_known_calls = turn.observations - turn.calls_without_usage
    return summary


def occupancy(call: Observation) -> float | None:
    """How full one call's window was, in percent."""
    usage, window = call.usage, call.context_limit_tokens
    if usage is None or window is None or call.multi_pass:
        return None
    tokens, read, written = usage.input_tokens, usage.cache_read_input_tokens, usage.cache_write_input_tokens
    if tokens is None or usage.input_includes_cache is None:
        return None
    if usage.input_includes_cache:
        return 100 * tokens / window
    return None if read is None or written is None else 100 * (tokens + read + written) / window


def _describe_last_call(summary: Summary[int], last: Observation) -> None:
    summary.last_model = last.model
    summary.finish_reason = last.finish_reason
    summary.context_limit_tokens = last.context_limit_tokens
    summary.context_occupancy_percent = occupancy(last)


def _describe_outcome(summary: Summary[int], outcome: Outcome, last: Observation) -> None:
    summary.status = outcome.status
    summary.reported_usage = outcome.reported_usage
    cause = outcome.failure_cause
    if cause is None and outcome.status == "failed" and outcome.fault_code is None:
        cause = last.failure_cause
    summary.failure_cause = cause  # type: ignore[assignment]
    summary.terminal_code = "model_incomplete" if cause == "incomplete" else cause or outcome.fault_code


def _unknown_reason(turn: OpenTurn) -> UnknownReason | None:
    outcome = turn.outcome
    promised = None if outcome is None else outcome.observation_count
    if turn.has_conflict or turn.uncounted or (promised is not None and turn.observations > promised):
        return "conflict"
    if turn.over_capacity:
        return "capacity"
    if outcome is None:
        return "no_outcome"
    if outcome.status == "uncertain":
        return "uncertain_outcome"
    if turn.has_snapshot:
        return "provider_snapshot"
    if promised is None:
        return "no_observation_count"
    if turn.observations < promised:
        return "missing_observations"
    return None if turn.observations else "no_observations"


def _add_calls(summary: Summary[int], turn: OpenTurn, has_all: bool, prices: Prices) -> None:
    lines = priced_lines(turn, prices)
    summary.lines = published(lines)
    summary.observed_by_model = by_model = _by_model(turn, lines)
    summary.cost_at_least_nano_usd = cost = _cost_at_least(lines)
    summary.price_table = prices.name if turn.carried_table is None else _both_tables(turn, prices)
    if not has_all:
        return
    summary.accounting = "per_call_sum"
    summary.call_count = turn.observations
    # The overflow line has no model or time, so those of its calls are missing.
    summary.lines_are_complete = summary.lines[-1].kind != "overflow"
    summary.usage = _total_usage(turn, by_model)
    summary.cost_unknown_reason = reason = _cost_unknown_reason(lines, cost)
    if reason is None:
        summary.cost_nano_usd = cost


def _total_usage(turn: OpenTurn, by_model: list[ModelTotals]) -> ModelUsage:
    total = added_up(list(turn.lines.values()))
    includes_cache, lacking = by_model[0].usage.input_includes_cache, total.lacking
    if len(by_model) == 1 and lacking == total.absent:
        return by_model[0].usage  # the usual turn: its lower bound is its total
    for entry in by_model:
        if entry.usage.input_includes_cache is not includes_cache:
            return total.usage(None, lacking | INPUT)
    return total.usage(includes_cache, lacking)


def _cost_at_least(lines: list[Line[int]]) -> int | None:
    """None if nothing could be priced, or the sum is too large to publish."""
    total = None
    for line in lines:
        if line.cost_at_least_nano_usd is not None:
            total = line.cost_at_least_nano_usd + (total or 0)
    return None if total is None or total > MAX_COUNT else total


def _cost_unknown_reason(lines: list[Line[int]], at_least: int | None) -> CostUnknownReason | None:
    first: CostUnknownReason | None = None
    for line in lines:
        if reason := line.cost_unknown_reason:
            first = min(first or reason, reason, key=_COST_REASONS.index)
    return first or ("usage_unknown" if at_least is None else None)


def _both_tables(turn: OpenTurn, prices: Prices) -> str:
    names = (turn.carried_table or "").split(_BETWEEN_TABLES)
    if any(key.carried_price is None for key in turn.lines) and prices.name not in names:
        names.append(prices.name)
    return _BETWEEN_TABLES.join(names)


def _by_model(turn: OpenTurn, lines: list[Line[int]]) -> list[ModelTotals]:
    """`lines` are those of the turn's sums, in the same order."""
    if len(lines) == 1:  # the usual turn
        ((key, sums),) = turn.lines.items()
        return [_model_totals(_entry_of(key), sums, lines)]
    groups: dict[_Entry, tuple[list[CallSums], list[Line[int]]]] = {}
    for (key, sums), line in zip(turn.lines.items(), lines, strict=True):
        entry = _entry_of(key)
        if entry not in groups and len(groups) >= MAX_MODEL_ENTRIES:
            entry = None, None, key.includes_cache, None
        its_sums, its_lines = groups.setdefault(entry, ([], []))
        its_sums.append(sums)
        its_lines.append(line)
    return [
        _model_totals(entry, added_up(groups[entry][0]), groups[entry][1])
        for entry in sorted(groups, key=_nulls_first)
    ]


def _entry_of(key: LineKey) -> _Entry:
    return key.model, key.service_tier, key.includes_cache, key.provider


def _model_totals(entry: _Entry, sums: CallSums, lines: list[Line[int]]) -> ModelTotals:
    model, tier, includes_cache, provider = entry
    usage = sums.usage(includes_cache, sums.absent)
    is_1h_known = not (sums.absent | sums.too_large) & CACHE_WRITE_1H
    written_1h = sums.cache_write_1h if is_1h_known else None
    priced_as = None if model is None else lines[0].priced_as
    return ModelTotals(model, tier, sums.calls, usage, written_1h, provider, priced_as, _cost_at_least(lines))


def _nulls_first(entry: _Entry) -> list[tuple[bool, object]]:
    return [(part is not None, part) for part in entry]
