"""What happened to one turn, and why its numbers are what they are."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import msgspec

from turnstream.accounting import digests, feed, state
from turnstream.accounting.summary import summarize
from turnstream.explain.reasons import listed, why_cost, why_totals
from turnstream.explain.turn_records import LocatedEvent, TurnRecords
from turnstream.model import times
from turnstream.model.events import (
    NO_USAGE,
    Event,
    ModelUsage,
    Observation,
    ObservationEvent,
    Outcome,
    OutcomeEvent,
)
from turnstream.model.figures import Figures, figures_of
from turnstream.model.limits import MAX_COUNT
from turnstream.model.lines import COST
from turnstream.model.revision import TurnRevision
from turnstream.model.summary import MeasuredObservation, TurnUsage, with_datetimes
from turnstream.pricing.prices import Prices

# How far a producer's clock may be ahead of a worker's before a search has to start over.
_SKEW_MILLIS = 600_000


class Seen(msgspec.Struct):
    """`fate` is `accepted`, `duplicate`, `waiting` for a worker, or the reason of its reject."""

    partition: int
    offset: int
    timestamp: int | None
    fate: str
    event: Event


class Explanation(msgspec.Struct):
    """`so_far` is the summary that an open turn would get if it closed now. `calls` are the accepted ones.

    `figures` are those of a report's row for this turn, after its revisions.
    """

    runtime_job_id: str
    state: Literal["closed", "open", "waiting", "rejected", "not_found"]
    why: list[str]
    events: list[Seen]
    rejects: list[dict[str, Any]]
    summary: TurnUsage | None
    so_far: TurnUsage | None = None
    trace_id: str | None = None
    calls: list[MeasuredObservation] = []
    revisions: list[TurnRevision] = []
    figures: dict[str, int | None] | None = None


def explain(records: TurnRecords, job_id: str, since: int, prices: Prices) -> Explanation:
    """Lists no event or reject from before `since`, in milliseconds."""
    found = records.events(since)
    stamps = [one.place.timestamp or 0 for one in found]
    turn, summary = None, None
    starts = [since]
    if any(one.is_processed for one in found):
        # A repeat or a late event leaves no trace in the state, so its turn may have closed before `since`.
        starts = [max(since, min(stamps) - _SKEW_MILLIS), since, 0]
    for start in dict.fromkeys(starts):
        turn = records.stored(start)
        if not isinstance(turn, state.OpenTurn):
            summary = records.summary(start, is_certain=turn is not None)
        if summary or isinstance(turn, state.OpenTurn):
            break
    if summary is None:
        places = {(one.place.partition, one.place.offset) for one in found}
        strays = records.events_not_yet_forwarded()
        found += [one for one in strays if (one.place.partition, one.place.offset) not in places]
    rejects = records.rejects(since)
    events = list(_with_fates(found, rejects))
    result = Explanation(job_id, "not_found", [], events, rejects, summary)
    if summary:
        result.state = "closed"
        result.revisions = records.revisions()
        _account_for(result, summary, prices)
    elif isinstance(turn, state.OpenTurn):
        result.state = "open"
        result.so_far = with_datetimes(summarize(job_id, turn, None, prices))
        result.why.append(_about_deadline(turn))
        _account_for(result, result.so_far, prices)
    elif turn is not None:
        result.state = "closed"
        result.why.append("It has closed, and its summary is no longer in the topic.")
    elif events or rejects:
        result.state = "waiting" if any(one.fate == "waiting" for one in events) else "rejected"
    result.trace_id = result.trace_id or next(filter(None, (one.event.trace_id for one in events)), None)
    result.why += _about_input(events, rejects)
    if since:
        result.why.append(f"Events and rejects from before {_when(since)} were not read.")
    return result


def _with_fates(found: Iterable[LocatedEvent], rejects: Sequence[Mapping[str, Any]]) -> Iterator[Seen]:
    reasons = {(reject.get("partition"), reject.get("offset")): reject.get("reason") for reject in rejects}
    accepted = set()
    for one in found:
        fate = reasons.get((one.place.partition, one.place.offset))
        if fate is None and one.is_processed:
            meaning = digests.of_event(one.event)
            fate = "duplicate" if meaning in accepted else "accepted"
            accepted.add(meaning)
        yield Seen(one.place.partition, one.place.offset, one.place.timestamp, fate or "waiting", one.event)


def _about_deadline(turn: state.OpenTurn) -> str:
    if turn.outcome is None:
        awaited = "an outcome"
    elif turn.outcome.observation_count is None:
        awaited = "the end of its grace"
    else:
        awaited = f"{turn.outcome.observation_count - turn.observations} more of its observations"
    return f"It is open, and waits for {awaited}. A worker closes it after {_when(turn.closes_at)}."


def _when(millis: int | None) -> str:
    return f"{times.to_datetime(millis):%Y-%m-%d %H:%M:%S} UTC"


def _account_for(result: Explanation, summary: TurnUsage, prices: Prices) -> None:
    accepted = [one for one in result.events if one.fate == "accepted"]
    figures = figures_of(summary, result.revisions)
    result.trace_id, result.figures = summary.trace_id, _as_in_a_report(figures)
    result.calls = calls = list(_priced_calls(accepted, prices))
    if figures.is_complete and figures.calls:
        result.why.append(f"Every one of its {figures.calls} calls is accounted for.")
    result.why += why_totals(summary, figures, is_open=result.summary is None)
    if summary.unknown_reason is None:
        result.why += _about_nulls(summary.usage, calls)
    for one in accepted:
        if isinstance(one.event, OutcomeEvent) and summary.unknown_reason:
            result.why += _about_count(one.event.outcome, calls)
    result.why += why_cost(figures, result.revisions)
    repricings = [one for one in result.revisions if one.kind == "repriced" and one.target == summary.id]
    price_table = (
        max(repricings, key=lambda one: one.number).price_table if repricings else summary.price_table
    )
    if price_table == prices.name:
        result.why += _about_costs(calls)
    elif calls:
        # A price is kept for each line, not for each call, and other prices would give other figures.
        for call in calls:
            call.cost_nano_usd = call.cost_at_least_nano_usd = None
            call.priced_as = call.cost_unknown_reason = None
        if price_table:
            result.why.append(
                f"Its calls' costs are not shown: it was priced by {price_table}, and this command "
                f"has {prices.name}. Give it the workers' TURNSTREAM_PRICES_FILE."
            )


def _as_in_a_report(figures: Figures) -> dict[str, int | None]:
    row: dict[str, int | None] = {"calls": figures.calls}
    for name, at_least in figures.at_least.items():
        unit = "_nano_usd" if name == COST else ""
        row |= {name + unit: figures.exact(name), f"{name}_at_least{unit}": min(at_least, MAX_COUNT)}
    return row


def _priced_calls(events: Iterable[Seen], prices: Prices) -> Iterator[MeasuredObservation]:
    for one in events:
        if isinstance(event := one.event, ObservationEvent):
            at = times.to_millis(event.occurred_at) if event.occurred_at else one.timestamp
            yield feed.measured(event.observation, at, prices)


def _about_costs(calls: Sequence[MeasuredObservation]) -> Iterator[str]:
    """Only for calls whose model has a price, since the summary already speaks for the others."""
    for reason, lack in (("usage_unknown", "a count that its price needs"), ("no_price", "a price")):
        if lacking := [call for call in calls if call.cost_unknown_reason == reason and call.priced_as]:
            yield f"Calls that lack {lack}: {listed(map(_with_extras, lacking))}."


def _with_extras(call: Observation) -> str:
    extras = {"service_tier": call.service_tier, **(call.price_context or {}), **(call.billed_units or {})}
    shown = " ".join(f"{name}={value}" for name, value in extras.items() if value is not None)
    return f"{call.id} ({shown})" if shown else call.id


def _about_count(outcome: Outcome, calls: Sequence[Observation]) -> Iterator[str]:
    if outcome.observation_count not in (None, len(calls)):
        yield f"Its outcome counts {outcome.observation_count} calls; {len(calls)} shown were accepted."


def _about_nulls(total: ModelUsage, calls: Sequence[Observation]) -> Iterator[str]:
    """A cache or reasoning count that no call has is no surprise."""
    usages = {call.id: call.usage or NO_USAGE for call in calls}
    if len({one.input_includes_cache for one in usages.values() if one.input_tokens is not None}) > 1:
        yield "input_tokens is null: its calls differ in input_includes_cache."
    for name in NO_USAGE.__struct_fields__[1:]:
        if getattr(total, name) is not None:
            continue
        lacking = [call_id for call_id, one in usages.items() if getattr(one, name) is None]
        if lacking and (name in ("input_tokens", "output_tokens") or len(lacking) < len(usages)):
            yield f"{name} is null: it is missing from {listed(lacking)}."
        elif sum(getattr(one, name) or 0 for one in usages.values()) > MAX_COUNT:
            yield f"{name} is null: its sum is over {MAX_COUNT:,}."


def _about_input(events: Sequence[Seen], rejects: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    if waiting := sum(one.fate == "waiting" for one in events):
        yield f"Events that no worker has processed yet: {waiting}. See `turnstream lag`."
    if late := sum(reject.get("reason") == "late" for reject in rejects):
        yield f"Events that came after the close, and are not in its summary: {late}."
    if others := len(rejects) - late:
        yield f"Records that were rejected for what they hold: {others}."
