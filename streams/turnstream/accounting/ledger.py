"""Which events a turn accepts, and when it closes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, Literal, NamedTuple, TypeVar

from turnstream.accounting import digests, feed
from turnstream.accounting.calls import add_call
from turnstream.accounting.chunks import CHUNK_BYTES, Chunks, chunk_keys
from turnstream.accounting.costs import doubt_cost
from turnstream.accounting.state import ClosedTurn, OpenTurn, Turns
from turnstream.accounting.summary import summarize
from turnstream.model.events import (
    Event,
    Observation,
    ObservationEvent,
    OutcomeEvent,
    TransformEvent,
)
from turnstream.model.limits import MAX_LABELS, MAX_MODEL_ENTRIES, MAX_OBSERVATIONS, MAX_TRANSFORMS
from turnstream.model.summary import JobEvent, Projection, Summary
from turnstream.model.times import EARLIEST, LATEST, to_millis
from turnstream.pricing.loading import load_prices
from turnstream.pricing.prices import Prices

Origin = TypeVar("Origin")

Arrival = tuple[bytes, Event, int | None, Origin]
"""The job id in UTF-8, the event, its record's timestamp, and whatever locates the record for the caller."""

_Objection = tuple[Literal["conflict", "late", "capacity"], str]

_CHUNKS_DELETED_AT_ONCE = 10_000
_NAMING = ("session_id", "turn_id", "generation")
_REDEFINED: dict[type, _Objection] = {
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


class Refusal(NamedTuple):
    origin: Any
    event: Event
    reason: Literal["conflict", "late", "capacity"]
    detail: str


@dataclass(slots=True)
class Result:
    summaries: list[Summary[int]] = field(default_factory=list)
    feed: list[JobEvent] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    observations: int = 0
    transforms: int = 0
    outcomes: int = 0
    duplicates: int = 0


def apply(
    turns: Turns, arrivals: Iterable[Arrival[Origin]], rules: Rules, now: int | None, settled_until: int = 0
) -> Result:
    """Takes the events in order, then fires deadlines up to `settled_until`. No clock: `now` is None."""
    arrivals = iter(arrivals)
    first = list(islice(arrivals, 1))
    if not first and not settled_until:
        return Result()  # without a look at the table: a partition that only forwards has none
    ledger = _Ledger(turns, rules, now)
    ledger.take(chain(first, arrivals))
    if settled_until:
        ledger.fire_deadlines(settled_until)
    return ledger.result()


class _Ledger:
    """The work on one batch."""

    def __init__(self, turns: Turns, rules: Rules, now: int | None) -> None:
        self._summaries: list[Summary[int]] = []
        self._feed: list[JobEvent] = []
        self._refusals: list[Refusal] = []
        self._observations = self._transforms = self._outcomes = self._duplicates = 0
        self._turns = turns
        self._tally = turns.tally
        self._projection = rules.projection
        self._feeds = rules.projection != "off"
        self._prices = rules.prices
        self._now = now
        self._grace_ends = (now or 0) + rules.grace_millis
        self._idle_ends = (now or 0) + rules.idle_millis
        self._retention_ends = (now or 0) + rules.closed_retention_millis
        self._chunks = Chunks(turns)

    def result(self) -> Result:
        accepted = self._observations, self._transforms, self._outcomes
        return Result(self._summaries, self._feed, self._refusals, *accepted, self._duplicates)

    def take(self, arrivals: Iterable[Arrival[Origin]]) -> None:
        """One at a time, so that each event is used and freed while it is in the processor's cache."""
        changes, load = self._turns.changes, self._turns.load
        for key, event, timestamp, origin in arrivals:
            stored: Any = changes.get(key)
            if stored is None:
                stored = load(key) or self._open(event)
                if type(stored) is OpenTurn:
                    changes[key] = stored
            if type(stored) is ClosedTurn:
                objection = self._after_close(key, stored, event)
            else:
                turn: OpenTurn = stored
                objection = self._admit(key, turn, event, timestamp)
                if objection:
                    self._mark(turn, event, objection)
                elif (outcome := turn.outcome) is not None:
                    promised = outcome.observation_count
                    if promised is not None and turn.observations >= promised:
                        changes[key] = self._close(event.runtime_job_id, turn)
            if objection:
                self._refusals.append(Refusal(origin, event, *objection))

    def fire_deadlines(self, until: int) -> None:
        changes, chunks_deleted = self._turns.changes, 0
        for key, turn in self._turns.due(until).items():
            if isinstance(turn, OpenTurn):
                changes[key] = self._close(key.decode(), turn)
            elif chunks_deleted >= _CHUNKS_DELETED_AT_ONCE:
                changes[key] = turn  # stored again, so that it comes due again
            elif isinstance(turn, ClosedTurn):
                changes[key] = None
                if turn.chunks:
                    chunks_deleted += turn.chunks
                    changes |= dict.fromkeys(chunk_keys(key, turn.chunks))

    def _open(self, event: Event) -> OpenTurn:
        self._tally[self._projection] += 1
        return OpenTurn(
            self._idle_ends, event.session_id, event.turn_id, event.generation, self._projection, []
        )

    def _admit(self, key: bytes, turn: OpenTurn, event: Event, timestamp: int | None) -> _Objection | None:
        """Adds the event to the turn, counts it as a repeat, or leaves the turn alone and objects."""
        if (
            event.session_id != turn.session_id
            or event.turn_id != turn.turn_id
            or event.generation != turn.generation
        ):
            return _renaming(turn, event)
        has_new_context = (
            (event.labels and event.labels != turn.labels)
            or (event.trace_id and event.trace_id != turn.trace_id)
            or (event.parent_job_id and event.parent_job_id != turn.parent_job_id)
        )
        if has_new_context and (objection := _context_conflict(turn, event)):
            return objection
        identity, meaning, packed = digests.of_event(event)
        if turn.chunks or turn.identities.find(identity) >= 0:
            earlier = self._meaning_of(key, turn, identity)
            if earlier and earlier != meaning and self._is_other_kinds(key, turn, event, identity):
                identity = digests.spare_for(identity)
                earlier = self._meaning_of(key, turn, identity)
            if earlier:
                return self._repeated(key, turn, event, meaning, earlier)
        if has_new_context and len((turn.labels or {}) | (event.labels or {})) > MAX_LABELS:
            return "capacity", f"labels: expected at most {MAX_LABELS} in a turn"

        at = timestamp if event.occurred_at is None else to_millis(event.occurred_at)
        if at is not None and not EARLIEST <= at <= LATEST:
            at = None
        price = None
        if type(event) is ObservationEvent:
            if turn.observations >= MAX_OBSERVATIONS:
                return "capacity", f"observation: expected at most {MAX_OBSERVATIONS:,} in a turn"
            call = event.observation
            price = add_call(turn, call, packed, at, event.occurred_at, self._prices)
            if call.billed_units or call.price_context:
                self._keep_extras(key, turn, call)
            self._observations += 1
        elif type(event) is OutcomeEvent:
            turn.outcome = event.outcome
            self._start_grace(turn)
            self._outcomes += 1
        else:
            if turn.transforms >= MAX_TRANSFORMS:
                return "capacity", f"transform: expected at most {MAX_TRANSFORMS:,} in a turn"
            turn.transforms += 1
            turn.marked_transforms += 1
            if digests.has_short_id(event):
                self._keep(key, turn, digests.mark_of(identity), meaning)
            self._transforms += 1

        turn.identities += identity
        turn.meanings += meaning
        if len(turn.meanings) == CHUNK_BYTES:
            self._chunks.seal(key, turn)
        if has_new_context:
            _gather_context(turn, event)
        if at is not None:
            if turn.ended_at is None or at > turn.ended_at:
                turn.ended_at = at
            if turn.started_at is None or at < turn.started_at:
                turn.started_at = at
        if not turn.in_grace:
            turn.deadline = self._idle_ends
        if self._feeds:
            self._feed.append(feed.of_event(event, at, self._prices, price))
        return None

    def _keep_extras(self, key: bytes, turn: OpenTurn, call: Observation) -> None:
        identity, meaning = digests.of_extras(call)
        self._keep(key, turn, identity, meaning or b"")

    def _keep(self, key: bytes, turn: OpenTurn, identity: bytes, meaning: bytes) -> None:
        turn.identities += identity
        turn.meanings += meaning
        if len(turn.meanings) == CHUNK_BYTES:
            self._chunks.seal(key, turn)

    def _meaning_of(self, key: bytes, turn: OpenTurn, identity: bytes) -> bytes | None:
        if (place := turn.identities.find(identity)) >= 0:
            return turn.meanings[place : place + digests.SIZE]
        return self._chunks.meaning_of(key, turn, identity) if turn.chunks else None

    def _is_other_kinds(self, key: bytes, turn: OpenTurn, event: Event, identity: bytes) -> bool:
        """Whether a transform surely holds this observation's identity, or the other way round."""
        if not digests.has_short_id(event):
            return False
        if self._meaning_of(key, turn, digests.mark_of(identity)):
            return type(event) is ObservationEvent
        return type(event) is TransformEvent and turn.marked_transforms == turn.transforms

    def _repeated(
        self, key: bytes, turn: OpenTurn, event: Event, meaning: bytes, earlier_meaning: bytes
    ) -> _Objection | None:
        if meaning != earlier_meaning:
            return _REDEFINED[type(event)]
        self._duplicates += 1
        # What sets a price is in no event's meaning, so a repeat may still contradict the cost.
        is_priced_call = type(event) is ObservationEvent and turn.priced_calls == turn.observations
        if is_priced_call and self._is_priced_otherwise(key, turn, event.observation):  # type: ignore[union-attr]
            doubt_cost(turn)
        return None

    def _is_priced_otherwise(self, key: bytes, turn: OpenTurn, call: Observation) -> bool:
        if not call.provider:
            return False
        served = [(sums.model, sums.provider) for sums in turn.by_model]
        if (call.model, call.provider) not in served and len(served) < MAX_MODEL_ENTRIES:
            return True
        identity, meaning = digests.of_extras(call)
        return meaning != self._meaning_of(key, turn, identity)

    def _mark(self, turn: OpenTurn, event: Event, objection: _Objection) -> None:
        """What a refused event still says about its turn."""
        if objection[0] == "conflict":
            turn.has_conflict = True
        elif not isinstance(event, TransformEvent):
            turn.over_capacity = True
        if isinstance(event, OutcomeEvent):
            self._start_grace(turn)

    def _start_grace(self, turn: OpenTurn) -> None:
        if not turn.in_grace:
            turn.in_grace = True
            turn.deadline = self._grace_ends

    def _close(self, job_id: str, turn: OpenTurn) -> ClosedTurn:
        summary = summarize(job_id, turn, self._now)
        self._summaries.append(summary)
        if self._projection == "whole" == turn.opened_under:
            self._feed.append(feed.of_summary(summary))
        self._tally[turn.opened_under] -= 1
        turn_digest = digests.of_turn(turn.session_id, turn.turn_id, turn.generation)
        return ClosedTurn(self._retention_ends, turn_digest, turn.meanings, turn.chunks)

    def _after_close(self, key: bytes, turn: ClosedTurn, event: Event) -> _Objection | None:
        if digests.of_turn(event.session_id, event.turn_id, event.generation) == turn.turn_digest:
            _, meaning, _ = digests.of_event(event)
            if meaning in turn.meanings or (turn.chunks and self._chunks.hold(key, turn, meaning)):
                self._duplicates += 1
                return None
        return "late", "runtime_job_id: expected a turn that is still open"


def _differs(name: str) -> _Objection:
    return "conflict", f"{name}: expected the same value as in the turn's earlier events"


def _renaming(turn: OpenTurn, event: Event) -> _Objection:
    return _differs(next(name for name in _NAMING if getattr(event, name) != getattr(turn, name)))


def _context_conflict(turn: OpenTurn, event: Event) -> _Objection | None:
    if event.trace_id and turn.trace_id and event.trace_id != turn.trace_id:
        return _differs("trace_id")
    if event.parent_job_id and turn.parent_job_id and event.parent_job_id != turn.parent_job_id:
        return _differs("parent_job_id")
    new, known = event.labels, turn.labels
    if new and known and any(known.get(name, value) != value for name, value in new.items()):
        return _differs("labels")
    return None


def _gather_context(turn: OpenTurn, event: Event) -> None:
    turn.trace_id = turn.trace_id or event.trace_id or None
    turn.parent_job_id = turn.parent_job_id or event.parent_job_id or None
    if event.labels:
        turn.labels = dict(sorted({**(turn.labels or {}), **event.labels}.items()))
