"""What a log shows of its turns, and how several logs' turns come together."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from turnstream.files.memory import Memory
from turnstream.model.events import FailureCause, ModelUsage, OutcomeStatus
from turnstream.model.summary import Summary
from turnstream.providers.agents import TurnKey
from turnstream.providers.calls import Call
from turnstream.recording.repeats import are_distinct

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class LoggedCall(Struct, array_like=True, gc=False):
    id: str
    call: Call
    at: datetime | None
    window: int | None = None


class LoggedTurn(Struct, gc=False):
    job_id: str
    session_id: str
    turn_id: str
    started_at: datetime | None
    calls: list[LoggedCall] = []
    # None while the turn may still go on.
    status: OutcomeStatus | None = None
    # How it has ended, if it does not go on after all.
    pending_status: OutcomeStatus | None = None
    failure_cause: FailureCause | None = None
    ended_at: datetime | None = None
    # The log proves that no call is missing.
    is_whole: bool = False
    # The log may yet say more about the last call.
    last_call_is_open: bool = False
    # For a subagent: the session that started it, and that session's turn if the log names it.
    parent_session_id: str | None = None
    parent_job_id: str | None = None
    # A subagent's turn as its parent's log repeats it, without the last call.
    is_echo: bool = False
    # Such a log has only all that the session had used by this turn's end. The turn's share is reported.
    hides_calls: bool = False
    session_usage: ModelUsage | None = None
    reported_usage: ModelUsage | None = None
    # As its own file gives it. Whatever changes the turn's calls or its end must drop this.
    summary: Summary[int] | None = None


class Log(Struct, gc=False):
    """One file. It holds no content."""

    turns: list[LoggedTurn] = []
    # Each unreadable line's number, and why.
    problems: list[tuple[int, str]] = []
    # When each subagent that has no more to do returned, by its id.
    returned_agents: dict[str, datetime] = {}
    # The first time in the file.
    opened_at: datetime | None = None
    modified_millis: int | None = None


def merged(logs: Iterable[Log], sent: Memory | None = None) -> list[LoggedTurn]:
    """Each turn and each call once, oldest first, though a resumed or forked session repeats them.

    With `sent`, each stays where an earlier reading put it, whichever logs are gone since.
    """
    logs = sorted((one for one in logs if one.turns), key=_originals_first)
    with_own_log = {
        one.turn_id for log in logs for one in log.turns if one.parent_session_id and not one.is_echo
    }
    first_calls: dict[str, LoggedCall] = {}
    by_job: dict[str, LoggedTurn] = {}
    returned: dict[str, datetime] = {}
    for log in logs:
        returned |= log.returned_agents
        for turn in log.turns:
            if turn.is_echo and turn.turn_id in with_own_log:
                continue
            _tell_apart(turn, first_calls)
            first = by_job.get(turn.job_id)
            by_job[turn.job_id] = _joined(first, turn) if first else turn
    turns = sorted(by_job.values(), key=_start)
    for turn in turns:
        if (turn.pending_status or turn.is_echo) and _start(turn) < returned.get(turn.turn_id, _LONG_AGO):
            if not (turn.status or turn.pending_status):
                turn.summary = None
            turn.status, turn.last_call_is_open = turn.status or turn.pending_status or "completed", False
    _link_subagents(turns)
    if sent is not None:
        for turn in turns:
            turn.session_id = sent.setdefault(f"session/{turn.job_id}", turn.session_id)
    return _without_repeated_calls(turns, {} if sent is None else sent)


def _tell_apart(turn: LoggedTurn, first_calls: dict[str, LoggedCall]) -> None:
    """Some relays give every reply the same id. A true copy has its original's time or its input."""
    for place, one in enumerate(turn.calls):
        first = first_calls.setdefault(one.id, one)
        if first is not one and first.at != one.at and one.call.usage and are_distinct(first.call, one.call):
            tokens = str(one.call.usage.input_tokens)
            one.id, turn.summary = TurnKey(one.id, tokens).job_id, None
            if place == 0:
                turn.job_id = TurnKey(turn.job_id, tokens).job_id


def _joined(original: LoggedTurn, copy: LoggedTurn) -> LoggedTurn:
    fuller, other = (copy, original) if _extent(copy) > _extent(original) else (original, copy)
    calls = {one.id: one for one in fuller.calls}
    for one in other.calls:
        if one.id not in calls or (one.call.finish_reason and not calls[one.id].call.finish_reason):
            calls[one.id], fuller.summary = one, None
    fuller.calls, fuller.session_id = list(calls.values()), original.session_id
    if fuller.parent_session_id:
        fuller.parent_session_id = original.parent_session_id
    return fuller


def _start(turn: LoggedTurn) -> datetime:
    return turn.started_at or _LONG_AGO


def _originals_first(log: Log) -> tuple[datetime, list[timedelta], int]:
    """A copy is made in order to go on, so where two logs part, the original goes on later or never.

    Turns that are added later leave this order as it is, so a turn that was sent stays in its session.
    """
    starts = [_LONG_AGO - _start(turn) for turn in log.turns if not turn.is_echo]
    return log.opened_at or _LONG_AGO, starts, log.modified_millis or 0


def _extent(turn: LoggedTurn) -> tuple[int, bool, bool]:
    return len(turn.calls), turn.status not in (None, "uncertain"), turn.status is not None


def _link_subagents(turns: list[LoggedTurn]) -> None:
    """A subagent's turn is a child of the turn that was under way when it began, in the same session."""
    by_session: defaultdict[str, list[LoggedTurn]] = defaultdict(list)
    for turn in turns:
        if turn.parent_session_id != turn.session_id:
            by_session[turn.session_id].append(turn)
    for turn in turns:
        if turn.parent_session_id:
            candidates = by_session[turn.parent_session_id]
            turn.session_id = turn.parent_session_id
            if earlier := bisect_right(candidates, _start(turn), key=_start):
                parent = candidates[earlier - 1]
                turn.session_id, turn.parent_job_id = parent.session_id, turn.parent_job_id or parent.job_id


def _without_repeated_calls(turns: list[LoggedTurn], owners: Memory) -> list[LoggedTurn]:
    """A copy may begin in the middle of a turn, or give the turn another id. So may a subagent's."""
    kept = []
    for turn in sorted(turns, key=lambda one: one.parent_session_id is not None):
        own = [one for one in turn.calls if owners.setdefault(f"call/{one.id}", turn.job_id) == turn.job_id]
        if len(own) < len(turn.calls):
            if not own:
                continue
            turn.calls, turn.is_whole, turn.summary = own, False, None
        kept.append(turn)
    return sorted(kept, key=_start)
