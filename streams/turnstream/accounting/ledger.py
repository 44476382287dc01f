"""Which events a turn accepts, and when it closes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, islice
from typing import Any, Literal, NamedTuple, TypeVar

from msgspec.structs import astuple

from turnstream.accounting import digests, feed, repeats
from turnstream.accounting.calls import LineMatchers, add_call, matcher_of, sums_of
from turnstream.accounting.chunks import Chunks, chunk_keys
from turnstream.accounting.context import Objection, context_conflict, gather_context, renaming
from turnstream.accounting.feed import NO_COST, CallCost
from turnstream.accounting.late_calls import late_call
from turnstream.accounting.state import ClosedTurn, ModelAndTier, OpenTurn, Turns
from turnstream.accounting.summary import summarize
from turnstream.model.events import (
    Event,
    Observation,
    ObservationEvent,
    OutcomeEvent,
    TransformEvent,
)
from turnstream.model.limits import MAX_LABELS, MAX_OBSERVATIONS, MAX_TRANSFORMS
from turnstream.model.revision import Revision
from turnstream.model.summary import JobEvent, Projection, Summary
from turnstream.model.times import EARLIEST, LATEST, to_millis
from turnstream.pricing.loading import load_prices
from turnstream.pricing.prices import Prices

Origin = TypeVar("Origin")

Arrival = tuple[bytes, Event, int | None, Origin]
"""The job id in UTF-8, the event, its record's timestamp, and whatever locates the record for the caller."""

_CHUNKS_DELETED_AT_ONCE = 10_000
# Past this many in a partition, a changed turn waits for its stored deadline, which takes no memory.
_MOST_REMINDERS = 25_000
_STILL_WAITING = ("no_outcome", "missing_observations")
_REDEFINED: dict[type, Objection] = {
    ObservationEvent: ("conflict", "observation: expected the same meaning as the earlier one with this id"),
    TransformEvent: ("conflict", "transform: expected the same meaning as the earlier one with this id"),
    OutcomeEvent: ("conflict", "outcome: expected the same meaning as the turn's earlier outcome"),
}


@dataclass(frozen=True)
class Rules:
    grace_millis: int
    idle_millis: int
    closed_retention_millis: int
    projection: Projection
    prices: Prices = field(default_factory=load_prices)
    live_millis: int = 0
    """How long a change of an open turn waits until the turn is shown. With 0 none is."""


class RefusedEvent(NamedTuple):
    origin: Any
    event: Event
    reason: Literal["conflict", "late", "capacity"]
    detail: str


@dataclass(slots=True)
class Result:
    summaries: list[Summary[int]] = field(default_factory=list)
    revisions: list[Revision[int]] = field(default_factory=list)
    shown: list[Summary[int]] = field(default_factory=list)
    """For some open turns, the summary that each would get now."""
    no_longer_open: list[bytes] = field(default_factory=list)
    """The keys of the turns that have closed, if they were ever shown."""
    feed: list[JobEvent] = field(default_factory=list)
    refusals: list[RefusedEvent] = field(default_factory=list)
    observations: int = 0
    transforms: int = 0
    outcomes: int = 0
    duplicates: int = 0


def apply(
    turns: Turns,
    arrivals: Iterable[Arrival[Origin]],
    rules: Rules,
    now: int | None,
    settled_until: int = 0,
    most_reminders: int = 0,
) -> Result:
    """Takes the events in order, fires deadlines up to `settled_until`, and then reminders that are due.

    Without a clock, `now` is None.
    """
    arrivals = iter(arrivals)
    first = list(islice(arrivals, 1))
    if not (first or settled_until or most_reminders):
        return Result()  # without a look at the table: a partition that only forwards has none
    ledger = _Ledger(turns, rules, now)
    ledger.take(chain(first, arrivals))
    if settled_until:
        ledger.fire_deadlines(settled_until)
    ledger.fire_reminders(most_reminders)
    return ledger.result()


class _Ledger:
    """The work on one batch."""

    def __init__(self, turns: Turns, rules: Rules, now: int | None) -> None:
        self._result = Result()
        self._observations = self._transforms = self._outcomes = self._duplicates = 0
        self._turns = turns
        self._changes = turns.changes
        self._reminders = turns.reminders
        self._tally = turns.tally
        self._chunks = Chunks(turns)
        self._projection = rules.projection
        self._feeds = rules.projection != "off"
        self._shows = rules.live_millis > 0
        self._prices = rules.prices
        self._matchers: LineMatchers = {}
        self._packed = bytearray()
        self._now = now
        self._grace_ends = (now or 0) + rules.grace_millis
        self._idle_ends = (now or 0) + rules.idle_millis
        self._retention_ends = (now or 0) + rules.closed_retention_millis
        self._show_at = (now or 0) + rules.live_millis
        # For the partition's next owner, which has no reminders, and fires no deadline within one grace.
        self._show_by = self._show_at + rules.grace_millis

    def result(self) -> Result:
        result = self._result
        result.observations, result.transforms = self._observations, self._transforms
        result.outcomes, result.duplicates = self._outcomes, self._duplicates
        return result

    def take(self, arrivals: Iterable[Arrival[Origin]]) -> None:
        """One at a time, so that each event is used and freed while it is in the processor's cache."""
        changes, load = self._changes, self._turns.load
        for key, event, timestamp, origin in arrivals:
            stored: Any = changes.get(key)
            if stored is None:
                stored = load(key) or self._open(event)
                if type(stored) is OpenTurn:
                    changes[key] = stored
            if type(stored) is OpenTurn:
                turn: OpenTurn = stored
                objection = self._admit(key, turn, event, timestamp)
                if objection:
                    self._mark(key, turn, event, objection)
                elif turn.outcome is not None:
                    promised = turn.outcome.observation_count
                    if promised is not None and turn.observations - turn.uncounted >= promised:
                        self._close(key, event.runtime_job_id, turn)
            else:
                objection = self._after_close(key, stored, event, timestamp)
            if objection:
                self._result.refusals.append(RefusedEvent(origin, event, *objection))

    def fire_deadlines(self, until: int) -> None:
        chunks_deleted = 0
        for key, turn in self._turns.due(until).items():
            if isinstance(turn, OpenTurn):
                if turn.closes_at <= until:
                    self._close(key, key.decode(), turn)
                else:
                    self._show(key, turn)
            elif chunks_deleted >= _CHUNKS_DELETED_AT_ONCE:
                self._changes[key] = turn  # stored again, so that it comes due again
            elif isinstance(turn, ClosedTurn):
                self._changes[key] = None
                if turn.chunks:
                    chunks_deleted += turn.chunks
                    self._changes.update(dict.fromkeys(chunk_keys(key, turn.chunks)))

    def fire_reminders(self, most: int) -> None:
        for key, at in list(islice(self._reminders.items(), most)):
            if at > (self._now or 0):
                break
            del self._reminders[key]
            if isinstance(turn := self._turns.load(key), OpenTurn):
                self._show(key, turn)

    def _open(self, event: Event) -> OpenTurn:
        self._tally[self._projection] += 1
        return OpenTurn(self._idle_ends, event.session_id, event.turn_id, event.generation, self._projection)

    def _admit(self, key: bytes, turn: OpenTurn, event: Event, timestamp: int | None) -> Objection | None:
        """Adds the event to the turn, counts it as a repeat, or objects."""
        # Compiled, this costs a third of reading them one by one.
        _, session_id, turn_id, generation, occurred_at, trace_id, parent, labels, payload = astuple(event)
        if session_id != turn.session_id or turn_id != turn.turn_id or generation != turn.generation:
            return renaming(turn, event)
        has_new_context = (
            (labels and labels != turn.labels)
            or (trace_id and trace_id != turn.trace_id)
            or (parent and parent != turn.parent_job_id)
        )
        if has_new_context and (objection := context_conflict(turn, event)):
            return objection
        identity, meaning = digests.of_payload(payload, self._packed)
        if turn.chunks or turn.identities.partition(identity)[1]:  # twice as quick as `find` or `in`
            earlier = self._chunks.meaning_of(key, turn, identity)
            if earlier and earlier != meaning and self._is_other_kinds(key, turn, event, identity):
                identity = digests.spare_for(identity)
                earlier = self._chunks.meaning_of(key, turn, identity)
            if earlier:
                return self._repeated(key, turn, event, meaning, earlier)
        if has_new_context and len((turn.labels or {}) | (labels or {})) > MAX_LABELS:
            return "capacity", f"labels: expected at most {MAX_LABELS} in a turn"

        at = _time_of(occurred_at, timestamp)
        cost = NO_COST
        if type(event) is ObservationEvent:
            if turn.observations >= MAX_OBSERVATIONS:
                return "capacity", f"observation: expected at most {MAX_OBSERVATIONS:,} in a turn"
            cost = self._add_observation(key, turn, payload, at)
            if not (payload.auxiliary or payload.uncounted):
                _keep_if_last(turn, payload.sequence, self._packed, at, occurred_at)
        elif type(event) is OutcomeEvent:
            turn.outcome = payload
            self._start_grace(turn)
            self._outcomes += 1
        else:
            if turn.transforms >= MAX_TRANSFORMS:
                return "capacity", f"transform: expected at most {MAX_TRANSFORMS:,} in a turn"
            turn.transforms += 1
            turn.marked_transforms += 1
            if digests.has_short_id(event):
                self._chunks.keep(key, turn, digests.mark_of(identity), meaning)
            self._transforms += 1

        self._chunks.keep(key, turn, identity, meaning)
        if has_new_context:
            gather_context(turn, event)
        if at is not None:
            if turn.ended_at is None or at > turn.ended_at:
                turn.ended_at = at
            if turn.started_at is None or at < turn.started_at:
                turn.started_at = at
        if not turn.in_grace:
            turn.closes_at = self._idle_ends
        if key not in self._reminders:
            self._show_later(key, turn)
        if self._feeds:
            self._result.feed.append(feed.of_event(event, at, cost))
        return None

    def _add_observation(self, key: bytes, turn: OpenTurn, call: Observation, at: int | None) -> CallCost:
        """Returns its cost, if the feed needs that."""
        self._observations += 1
        turn.observations += 1
        if call.uncounted:
            turn.uncounted += 1
        elif call.scope != "per_call":
            turn.has_snapshot = True
            return NO_COST
        is_first = not turn.lines
        sums, cost = sums_of(call), NO_COST
        matcher = matcher_of(call, sums, at, self._prices, self._matchers, turn.latest_matcher)
        if self._feeds and call.scope == "per_call":
            cost = feed.cost_of_call(matcher, sums, self._prices)
        add_call(turn, matcher, sums)
        if is_first:
            turn.first_provider = matcher.provider
        if not matcher.is_ordinary or matcher.provider != turn.first_provider:
            repeats.remember_pricing(self._chunks, key, turn, call, matcher.provider)
        return cost

    def _is_other_kinds(self, key: bytes, turn: OpenTurn, event: Event, identity: bytes) -> bool:
        """Whether a transform surely holds this observation's identity, or the other way round."""
        if not digests.has_short_id(event):
            return False
        if self._chunks.meaning_of(key, turn, digests.mark_of(identity)):
            return type(event) is ObservationEvent
        return type(event) is TransformEvent and turn.marked_transforms == turn.transforms

    def _repeated(
        self, key: bytes, turn: OpenTurn, event: Event, meaning: bytes, earlier: bytes
    ) -> Objection | None:
        if type(event) is ObservationEvent and (call := event.observation).scope == "per_call":
            if meaning == earlier:
                self._dispute(
                    key, turn, repeats.disputed_by_repeat(self._chunks, key, turn, call, self._prices)
                )
            else:
                self._dispute(key, turn, repeats.disputed_by_conflict(turn, call, earlier))
        if meaning != earlier:
            return _REDEFINED[type(event)]
        self._duplicates += 1
        return None

    def _dispute(self, key: bytes, turn: OpenTurn, served: set[ModelAndTier]) -> None:
        if served:
            served &= {(line.model, line.service_tier) for line in turn.lines}
            turn.disputed = frozenset(served.union(turn.disputed or ()))
            self._show_later(key, turn)

    def _mark(self, key: bytes, turn: OpenTurn, event: Event, objection: Objection) -> None:
        """What a refused event still says about its turn."""
        if objection[0] == "conflict":
            turn.has_conflict = True
        elif not isinstance(event, TransformEvent):
            turn.over_capacity = True
        if isinstance(event, OutcomeEvent):
            self._start_grace(turn)
        self._show_later(key, turn)

    def _start_grace(self, turn: OpenTurn) -> None:
        if not turn.in_grace:
            turn.in_grace = True
            turn.closes_at = self._grace_ends

    def _show_later(self, key: bytes, turn: OpenTurn) -> None:
        if self._shows:
            if turn.shown_by is None:
                turn.shown_by = self._show_by
            if len(self._reminders) < _MOST_REMINDERS:
                self._reminders.setdefault(key, self._show_at)

    def _show(self, key: bytes, turn: OpenTurn) -> None:
        self._reminders.pop(key, None)
        self._changes[key] = turn
        turn.shown_by = None
        if self._shows:
            turn.was_shown = True
            so_far = summarize(key.decode(), turn, None, self._prices)
            so_far.lines_are_complete = False
            self._result.shown.append(so_far)

    def _close(self, key: bytes, job_id: str, turn: OpenTurn) -> None:
        summary = summarize(job_id, turn, self._now, self._prices)
        self._result.summaries.append(summary)
        if self._feeds and self._projection == "whole" == turn.opened_under:
            self._result.feed.append(feed.of_summary(summary))
        if turn.was_shown:
            self._result.no_longer_open.append(key)
        self._reminders.pop(key, None)
        self._tally[turn.opened_under] -= 1
        marker = ClosedTurn(
            self._retention_ends,
            digests.of_turn(turn.session_id, turn.turn_id, turn.generation),
            turn.meanings,
            turn.chunks,
            digests.shortened(turn.identities),
        )
        if summary.unknown_reason in _STILL_WAITING:
            marker.lacks_calls = not (turn.has_snapshot or summary.lines[-1].kind == "reported")
        self._changes[key] = marker

    def _after_close(
        self, key: bytes, turn: ClosedTurn, event: Event, timestamp: int | None
    ) -> Objection | None:
        is_new = False
        if digests.of_turn(event.session_id, event.turn_id, event.generation) == turn.turn_digest:
            identity, meaning = digests.of_event(event)
            if meaning in turn.meanings or meaning in (sealed := self._chunks.of_closed(key, turn)).meanings:
                self._duplicates += 1
                return None
            known = turn.short_identities
            is_new = (
                known is not None
                and digests.shortened(identity) not in known
                and identity not in sealed.identities
            )
        if type(event) is ObservationEvent:
            # A new id alone proves nothing: a producer may report again a call that it has counted.
            is_new = is_new and bool(event.observation.uncounted or turn.lacks_calls)
            at = _time_of(event.occurred_at, timestamp)
            self._result.revisions.append(late_call(event, at, self._now, self._prices, is_new=is_new))
        return "late", "runtime_job_id: expected a turn that is still open"


def _time_of(occurred_at: datetime | None, timestamp: int | None) -> int | None:
    at = timestamp if occurred_at is None else to_millis(occurred_at)
    return at if at is not None and EARLIEST <= at <= LATEST else None


def _keep_if_last(
    turn: OpenTurn, sequence: int | None, packed: bytearray, at: int | None, occurred_at: datetime | None
) -> None:
    # The fraction of its millisecond may decide which call is last.
    finer = at if occurred_at is None or at is None else at + occurred_at.microsecond % 1000 / 1000
    mine: float | None = sequence
    theirs: float | None = turn.last_sequence
    if mine == theirs:
        mine, theirs = finer, turn.last_at
    if theirs is None or (mine is not None and mine >= theirs):
        turn.last = b"" + packed  # a third of the cost of `bytes`
        turn.last_sequence = sequence
        turn.last_at = finer
