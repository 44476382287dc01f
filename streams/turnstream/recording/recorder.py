"""One turn's events and its count. A call is counted before anything can go wrong with it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, NamedTuple

from msgspec.structs import astuple, replace

from turnstream.model.events import (
    Event,
    FailureCause,
    ModelUsage,
    Observation,
    ObservationEvent,
    Outcome,
    OutcomeEvent,
    Transform,
    TransformEvent,
)
from turnstream.model.limits import MAX_OBSERVATIONS, MAX_TRANSFORMS
from turnstream.providers.agents import growth
from turnstream.providers.calls import Call, CallReader
from turnstream.providers.fields import NOTHING
from turnstream.recording.repeats import SeenCalls, is_same_call
from turnstream.recording.slots import Given, Slot, made_up_id, own_observation, pass_observation

_FULL = f"a turn takes {MAX_OBSERVATIONS:,} observations"
# A shorter id may be one that its server gives to every reply.
_UNIQUE_ID_LENGTH = 16
_MAYBE_REPLAYED = "two replies have the same id and counts, so the second may have come from a cache"


class Problem(NamedTuple):
    """Something for the recorder's driver to report. `detail` holds no value of the user's."""

    kind: Literal["invalid", "conflict", "late", "full", "over_capacity", "no_room_for_transform", "doubt"]
    detail: str


class Recorder:
    """Told about a turn's calls, it makes the turn's events, which `take_events` hands over.

        recorder = Recorder({"runtime_job_id": "j", "session_id": "s", "turn_id": "t", "generation": 0})
        recorder.record(Call(model="large", usage=usage), at=time)
        recorder.end(Outcome("completed"), at=time)
        events = recorder.take_events()

    A call that takes a while is a `Slot`: `begin` counts it, its reader is fed, and `finish` fills it.
    `windows` maps models' names to their context windows. It is not safe from several threads.
    """

    def __init__(self, envelope: Mapping[str, Any], windows: Mapping[str, int] = NOTHING) -> None:
        self.ended = False
        self.problems: list[Problem] = []
        # Others may read these four.
        self.events: list[Event] = []
        self.count = self.last_sequence = 0
        self.seen = SeenCalls()
        self._envelope = envelope
        self._windows = windows
        self._is_count_certain = True
        self._id_suffix = ""
        self._sequence = self._offered = self._transform_count = 0
        # The outcome had a figure for the whole turn, which may hold what a later call used.
        self._has_reported_usage = False
        self._open: dict[int, Slot] = {}
        self._polled: dict[str | None, Slot] = {}
        self._transforms: dict[str, Transform] = {}
        self._last_failure: FailureCause | None = None

    def take_events(self) -> list[Event]:
        """Those made since it was last asked."""
        events, self.events = self.events, []
        return events

    def record(self, call: Call, given: Given | None = None, at: datetime | None = None) -> None:
        """A whole call. `given` sets fields of its observation, such as `context_limit_tokens`."""
        slot = Slot(given or {})
        self.begin(slot)
        self.finish(slot, call, at)

    def begin(self, slot: Slot) -> None:
        slot.sequence = self._sequence = self._sequence + 1
        self.count += 1
        self._open[slot.sequence] = slot

    def is_open(self, slot: Slot) -> bool:
        return self._open.get(slot.sequence) is slot

    def open_slots(self) -> list[Slot]:
        return list(self._open.values())

    def finish(self, slot: Slot, call: Call, at: datetime | None = None, is_reply: bool = True) -> None:
        """Fills a slot, once. Unless `is_reply`, the caller broke the call off or caught its error."""
        if self._open.get(slot.sequence) is not slot:
            return
        if self._polled:
            self._take_over(slot, call)
        if call.refused:
            self._note_last(slot, call, is_reply)
            self.withdraw(slot)
            return
        if call.unseen:
            self.doubt("a reply's history shows calls whose usage was not seen")
        id, conflicts = self._identify(slot, call)
        if id is None:
            self.withdraw(slot)
            return
        self._note_last(slot, call, is_reply)
        if conflicts:  # its passes may have been sent already, under other ids
            call = replace(call, passes=())
            self.conflict("a call")
        self._fill(slot, call, id, at, is_new=not conflicts)

    def finish_served(self, slot: Slot, call: Call, at: datetime | None, is_reply: bool) -> None:
        """As `finish`, for a request seen on the wire. It is a call of its own even if its id is taken."""
        if call.id in self.seen.first and call.usage and self.seen.judge(call.id, call)[0] == "same":
            if len(call.id) < _UNIQUE_ID_LENGTH:
                self.doubt(_MAYBE_REPLAYED)
            self.withdraw(slot)
            return
        id = slot.id or call.id
        if id is None or id in self.seen.first:
            id = self._made_up_id(slot)
        self._remember(slot, call, id)
        self._note_last(slot, call, is_reply)
        self._fill(slot, call, id, at)

    def finish_rest(self, slot: Slot, sent: Call, call: Call, at: datetime | None) -> None:
        """For a call that was under way at the turn's end, and was `sent` as it stood then."""
        if sent.usage or not (used := call.usage or call.usage_at_least):
            return
        if sent.usage_at_least:
            rest = growth(astuple(used)[1:], tuple(one or 0 for one in astuple(sent.usage_at_least)[1:]))
            if not (rest and any(rest)):
                return
            call = replace(call, usage=None, usage_at_least=ModelUsage(used.input_includes_cache, *rest))
            call.cache_write_1h_input_tokens = call.stated_nano_usd = None
        late = own_observation(slot, call, f"{self._made_up_id(slot)}.rest", self._windows)
        late.sequence = None  # which says that the call itself has been counted
        self._emit(late, at, is_new=True)

    def finish_reading(self, slot: Slot, reader: CallReader, at: datetime | None = None) -> None:
        """As `finish`, but a background call keeps one slot, however often it is polled, until it is done."""
        call = reader.call()
        if not reader.polled or call.id is None or self.ended:
            self.finish(slot, call, at)
        elif call.id in self.seen.first:
            self.withdraw(slot)
        elif self.is_open(slot):
            self._take_over(slot, call)
            slot.reader, self._polled[call.id] = reader, slot

    def withdraw(self, slot: Slot) -> None:
        """For what turned out to be no call, or no new one."""
        if self.is_open(slot):
            del self._open[slot.sequence]
            self.count -= 1
            if slot.sequence == self._sequence > self.last_sequence:
                self._sequence -= 1

    def lose(self, slot: Slot | None, detail: str) -> None:
        """For a record that cannot be read. It stays in the count, so the turn comes out unknown."""
        if slot is None or not slot.sequence:
            self._sequence += 1
            self.count += 1
        elif self.is_open(slot):
            del self._open[slot.sequence]
        if slot:
            slot.lost = True
        self.problems.append(Problem("invalid", detail))

    def expect(self, more: int) -> None:
        """The producer counted this many calls more, or fewer, than were recorded."""
        self.count += more

    def doubt(self, why: str | None = None) -> None:
        """Calls may be missing, so the outcome will have no count and the turn no total."""
        self._is_count_certain = False
        if why:
            self.problems.append(Problem("doubt", why))

    def conflict(self, what: str) -> None:
        detail = f"id: {what} of this turn already has this id, with other values"
        self.problems.append(Problem("conflict", detail))

    def snapshot(self, snapshot: Observation, at: datetime | None = None, is_new: bool = False) -> None:
        """An agent SDK's figure, which is never part of a total."""
        self._sequence += 1
        self.count += 1
        self._emit(replace(snapshot, sequence=self._sequence), at, is_new)

    def transform(self, transform: Transform) -> None:
        """One whose id is empty is given one."""
        if not transform.id:
            self._transform_count += 1
            transform.id = f"transform#{self._transform_count}{self._id_suffix}"
        earlier = self._transforms.get(transform.id)
        if earlier == transform:
            return
        if earlier is None and len(self._transforms) >= MAX_TRANSFORMS:
            detail = f"a turn takes {MAX_TRANSFORMS:,} transforms"
            self.problems.append(Problem("no_room_for_transform", detail))
            return
        self._transforms.setdefault(transform.id, transform)
        self.events.append(TransformEvent(**self._envelope, transform=transform))
        if earlier:
            self.conflict("a transform")

    def split_off(self, id_suffix: str) -> None:
        """For the copy in a forked child. What is under way is the parent's to send."""
        self._open.clear()
        self._polled.clear()
        self._id_suffix = id_suffix
        self.doubt()

    def end(
        self,
        outcome: Outcome | None = None,
        at: datetime | None = None,
        last: tuple[Slot, Call] | None = None,
    ) -> None:
        """Ends the turn, once. With no outcome, it has completed, unless its last reply was a failure.

        `last` is the turn's last call, if more is known of it than was sent.
        """
        if self.ended:
            return
        for slot in list(self._open.values()):
            self.finish(slot, slot.reader.call() if slot.reader else Call(), at, is_reply=False)
        self.ended, self._has_reported_usage = True, bool(outcome and outcome.reported_usage)
        cause = self._last_failure
        outcome = outcome or Outcome("failed" if cause else "completed", failure_cause=cause)
        outcome.observation_count = self.count if self._is_count_certain else None
        if last:
            outcome.last_call = own_observation(*last, self._made_up_id(last[0]), self._windows)
        self.events.append(OutcomeEvent(**self._envelope, occurred_at=at, outcome=outcome))

    def _note_last(self, slot: Slot, call: Call, is_reply: bool) -> None:
        if slot.sequence >= self.last_sequence and "auxiliary" not in slot.given:
            self.last_sequence = slot.sequence
            self._last_failure = call.failure_cause if is_reply else None

    def _take_over(self, slot: Slot, call: Call) -> None:
        """From an earlier poll of the same call, if there was one."""
        if (poll := self._polled.pop(call.id, slot)) is not slot:
            slot.id, slot.given = slot.id or poll.id, poll.given | slot.given
            self.withdraw(poll)

    def _identify(self, slot: Slot, call: Call) -> tuple[str | None, bool]:
        """The observation's id, or None for a repeat; and whether another call has that id."""
        id, seen = slot.id or call.id, self.seen
        if id is None:
            return self._made_up_id(slot), False
        if id not in seen.first:
            self._remember(slot, call, id)
            return id, False
        if slot.id:
            earlier, sent_as = seen.first[id]
            same = is_same_call(earlier, call) and earlier.model == slot.given.get("model", call.model)
            return (None, False) if same else (sent_as, True)
        verdict, sent_as = seen.judge(id, call)
        if verdict == "another":
            self._remember(slot, call, sent_as := self._made_up_id(slot))
        return None if verdict == "same" else sent_as, verdict == "doubtful"

    def _remember(self, slot: Slot, call: Call, sent_as: str) -> None:
        if self.count > MAX_OBSERVATIONS:
            return
        if slot.id:
            self.seen.add(slot.id, replace(call, model=slot.given.get("model", call.model)), sent_as)
        if call.id and call.id != slot.id:  # it may come again without the caller's id
            self.seen.add(call.id, call, sent_as)

    def _made_up_id(self, slot: Slot) -> str:
        return made_up_id(slot.sequence) + self._id_suffix

    def _fill(self, slot: Slot, call: Call, id: str, at: datetime | None, is_new: bool = True) -> None:
        del self._open[slot.sequence]
        own = own_observation(slot, call, id, self._windows)
        self._emit(own, at, is_new)
        if call.passes:
            self.count += len(call.passes)
            for number, side in enumerate(call.passes, 1):
                self._emit(pass_observation(side, f"{self._made_up_id(slot)}.{number}", own), at, is_new)

    def _emit(self, observation: Observation, at: datetime | None, is_new: bool = False) -> None:
        """`is_new` if no other observation has any of its usage."""
        self._offered += 1
        if self._offered > MAX_OBSERVATIONS:
            # The first one too many is sent, so that the summary gives the reason.
            is_first = self._offered == MAX_OBSERVATIONS + 1
            self.problems.append(Problem("full" if is_first else "over_capacity", _FULL))
            if not is_first:
                return
        # A late one is sent so that the rejects topic has it. As a call, it could stand in for a lost one.
        if self.ended:
            observation.scope = "provider_snapshot"
            observation.uncounted = (is_new and not self._has_reported_usage) or None
            self.problems.append(
                Problem("late", "a call ended after its turn; wait for it, or give it its own turn")
            )
        self.events.append(ObservationEvent(**self._envelope, occurred_at=at, observation=observation))
