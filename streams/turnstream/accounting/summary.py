"""A turn's summary, from what was kept of its events."""

from turnstream.accounting.costs import cost_of
from turnstream.accounting.digests import unpack_observation
from turnstream.accounting.state import OpenTurn, Sums
from turnstream.accounting.sums import lower_bounds, totals
from turnstream.model.events import NO_USAGE, ModelUsage, Observation, Outcome
from turnstream.model.summary import SCHEMA_VERSION, ModelTotals, Summary, UnknownReason
from turnstream.model.summary_lines import with_lines

_NO_OBSERVATION = Observation("none")
_NO_OUTCOME = Outcome("uncertain")


def summarize(job_id: str, turn: OpenTurn, closed_at: int | None) -> Summary[int]:
    reason = _unknown_reason(turn)
    last = unpack_observation(turn.last) if turn.last else _NO_OBSERVATION
    outcome = turn.outcome or _NO_OUTCOME
    cause = outcome.failure_cause
    if cause is None and outcome.status == "failed" and outcome.fault_code is None:
        cause = last.failure_cause
    by_model = [_model_totals(sums) for sums in turn.by_model]
    if len(by_model) > 1:
        by_model.sort(key=_nulls_first)
    calls = turn.observations
    cost, cost_at_least, cost_reason = cost_of(turn, not reason)
    # By position: with this many keywords, Python would build a dict for every call.
    summary = Summary(
        SCHEMA_VERSION,
        job_id + "/turn-usage",
        job_id,
        turn.session_id,
        turn.turn_id,
        turn.generation,
        turn.trace_id,
        turn.parent_job_id,
        turn.labels or {},
        "unknown" if reason else "per_call_sum",
        reason,
        None if reason else calls,
        NO_USAGE if reason else _total_usage(turn.by_model, by_model),
        None if turn.has_snapshot or not calls else calls - turn.calls_without_usage,
        by_model,
        last.model,
        last.finish_reason,
        last.context_limit_tokens,
        occupancy(last),
        cause,  # type: ignore[arg-type]
        "model_incomplete" if cause == "incomplete" else cause or outcome.fault_code,
        "abandoned" if turn.outcome is None else outcome.status,
        outcome.reported_usage,
        turn.transforms,
        turn.started_at,
        turn.ended_at,
        closed_at,
        cost,
        cost_at_least,
        cost_reason,
        turn.price_table,
    )
    return with_lines(summary)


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


def _unknown_reason(turn: OpenTurn) -> UnknownReason | None:
    outcome = turn.outcome
    promised = None if outcome is None else outcome.observation_count
    if turn.has_conflict or (promised is not None and turn.observations > promised):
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


def _model_totals(sums: Sums) -> ModelTotals:
    tokens_in, tokens_out, read, written, reasoning, written_1h, cost = lower_bounds(sums)
    usage = ModelUsage(sums.input_includes_cache, tokens_in, tokens_out, read, written, reasoning)
    return ModelTotals(
        sums.model, sums.service_tier, sums.calls, usage, written_1h, sums.provider, sums.priced_as, cost
    )


def _total_usage(groups: list[Sums], by_model: list[ModelTotals]) -> ModelUsage:
    if len(groups) == 1 and not groups[0].gaps:
        return by_model[0].usage  # the usual turn: its lower bound is its total
    input_tokens, *others = totals(groups)
    conventions = {sums.input_includes_cache for sums in groups}
    if len(conventions) > 1:
        return ModelUsage(None, None, *others)
    return ModelUsage(conventions.pop(), input_tokens, *others)


def _nulls_first(entry: ModelTotals) -> list[tuple[bool, object]]:
    return [
        (part is not None, part)
        for part in (entry.model, entry.service_tier, entry.usage.input_includes_cache, entry.provider)
    ]
