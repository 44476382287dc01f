"""What happened to one turn, and why its numbers are what they are."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import msgspec

from turnstream.accounting import digests, state
from turnstream.accounting.summary import summarize
from turnstream.cli.turn_records import Found, TurnRecords
from turnstream.model import times
from turnstream.model.events import NO_USAGE, Event, Observation, ObservationEvent, Outcome, OutcomeEvent
from turnstream.model.limits import MAX_COUNT, MAX_LABELS, MAX_OBSERVATIONS
from turnstream.model.summary import with_datetimes

# How far a producer's clock may be ahead of a worker's before a search has to start over.
_SKEW_MILLIS = 600_000
_LISTED = 5

_REASONS = {
    "conflict": "its events contradict each other, or there are more observations than its outcome counts",
    "capacity": f"it has over {MAX_OBSERVATIONS:,} observations or {MAX_LABELS} labels",
    "no_outcome": "no outcome was accepted, so more calls may have been made",
    "uncertain_outcome": "its producer reported the outcome as uncertain",
    "provider_snapshot": "an observation is a provider's snapshot, which may be cumulative",
    "no_observation_count": "its outcome has no observation_count, the only proof that no call is missing",
    "missing_observations": "fewer observations were accepted than its outcome counts",
    "no_observations": "it has no observation, and no call is not the same as no tokens",
}


class Seen(msgspec.Struct):
    """`fate` is `accepted`, `duplicate`, `waiting` for a worker, or the reason of its reject."""

    partition: int
    offset: int
    timestamp: int | None
    fate: str
    event: Event


class Explanation(msgspec.Struct):
    """`so_far` is the summary that an open turn would get if it closed now."""

    runtime_job_id: str
    state: Literal["closed", "open", "waiting", "rejected", "not_found"]
    why: list[str]
    events: list[Seen]
    rejects: list[dict[str, Any]]
    summary: dict[str, Any] | None
    so_far: dict[str, Any] | None = None


def explain(records: TurnRecords, job_id: str, since: int) -> Explanation:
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
        result.why += _about_totals(summary, events, "It is")
    elif isinstance(turn, state.OpenTurn):
        result.state = "open"
        result.so_far = msgspec.to_builtins(with_datetimes(summarize(job_id, turn, None)))
        result.why += [_about_deadline(turn), *_about_totals(result.so_far, events, "It would be")]
    elif turn is not None:
        result.state = "closed"
        result.why.append("It has closed, and its summary is no longer in the topic.")
    elif events or rejects:
        result.state = "waiting" if any(one.fate == "waiting" for one in events) else "rejected"
    result.why += _about_input(events, rejects)
    if since:
        result.why.append(f"Events and rejects from before {_when(since)} were not read.")
    return result


def _with_fates(found: Iterable[Found], rejects: Sequence[Mapping[str, Any]]) -> Iterator[Seen]:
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
    return f"It is open, and waits for {awaited}. A worker closes it after {_when(turn.deadline)}."


def _when(millis: int | None) -> str:
    return f"{times.to_datetime(millis):%Y-%m-%d %H:%M:%S} UTC"


def _about_totals(summary: Mapping[str, Any], events: Sequence[Seen], verb: str) -> Iterator[str]:
    accepted = [one.event for one in events if one.fate == "accepted"]
    calls = [event.observation for event in accepted if isinstance(event, ObservationEvent)]
    if (reason := summary["unknown_reason"]) is None:
        yield f"Every one of its {summary['call_count']} calls is accounted for."
        yield from _about_nulls(summary["usage"], calls)
        return
    yield f"{verb} unknown ({reason}): {_REASONS.get(reason, 'a newer version gave the reason')}."
    for event in accepted:
        if isinstance(event, OutcomeEvent):
            yield from _about_count(event.outcome, calls)


def _about_count(outcome: Outcome, calls: Sequence[Observation]) -> Iterator[str]:
    if outcome.observation_count not in (None, len(calls)):
        yield f"Its outcome counts {outcome.observation_count} calls; {len(calls)} shown were accepted."


def _about_nulls(usage: Mapping[str, Any], calls: Sequence[Observation]) -> Iterator[str]:
    """A cache or reasoning count that no call has is no surprise."""
    usages = {call.id: call.usage or NO_USAGE for call in calls}
    if len({one.input_includes_cache for one in usages.values() if one.input_tokens is not None}) > 1:
        yield "input_tokens is null: its calls differ in input_includes_cache."
    for name in NO_USAGE.__struct_fields__[1:]:
        lacking = [call_id for call_id, one in usages.items() if getattr(one, name) is None]
        is_expected = name in ("input_tokens", "output_tokens") or len(lacking) < len(usages)
        if usage[name] is None and lacking and is_expected:
            more = f" and {len(lacking) - _LISTED} more" if len(lacking) > _LISTED else ""
            yield f"{name} is null: it is missing from {', '.join(lacking[:_LISTED])}{more}."
        elif usage[name] is None and sum(getattr(one, name) or 0 for one in usages.values()) > MAX_COUNT:
            yield f"{name} is null: its sum is over {MAX_COUNT:,}."


def _about_input(events: Sequence[Seen], rejects: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    if waiting := sum(one.fate == "waiting" for one in events):
        yield f"Events that no worker has processed yet: {waiting}. See `turnstream lag`."
    if late := sum(reject.get("reason") == "late" for reject in rejects):
        yield f"Events that came after the close, and are in no total: {late}."
    if others := len(rejects) - late:
        yield f"Records that were rejected for what they hold: {others}."
