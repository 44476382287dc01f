"""One turn's events and its count. A call is counted before anything can go wrong with it."""

import os
import time
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from turnstream.client import forks
from turnstream.client.forks import LOCK
from turnstream.errors import TurnstreamError
from turnstream.model.events import (
    Event,
    Observation,
    ObservationEvent,
    Outcome,
    OutcomeEvent,
    Transform,
    TransformEvent,
)
from turnstream.model.limits import MAX_OBSERVATIONS, MAX_TRANSFORMS
from turnstream.providers.calls import Call, CallReader, made_up_id
from turnstream.providers.repeats import SeenCalls, is_same_call, judge_repeat

if TYPE_CHECKING:
    from turnstream.client.sender import Receipt, Sender

_BOUNDARY = "model_boundary"
_FULL = f"a turn takes {MAX_OBSERVATIONS:,} observations"
# The last of the queue is for outcomes, without which a turn that lost a record would stay open for a day.
_OBSERVATION_SHARE = 0.9
OPTIONAL_SHARE = 0.5

_encode = msgspec.json.Encoder().encode


class RecordingError(TurnstreamError):
    """Only a strict Emitter raises this: a turn's usage could not be recorded."""


class Place(msgspec.Struct):
    """A call's place in its turn. `given` holds the caller's fields for its observation."""

    sequence: int
    given: dict[str, Any]
    id: str | None = None
    stream: CallReader | None = None


class Ledger:
    """Safe from any thread. With a `receipt` it is strict, and only then does it raise."""

    def __init__(self, sender: "Sender", envelope: dict[str, Any], receipt: "Receipt | None") -> None:
        self.ended = False
        self._sender = sender
        self._envelope = envelope
        # Reused under the lock. Events carry no time: the record's timestamp is that of the call.
        self._event = ObservationEvent(**envelope, observation=Observation(""))
        self._receipt = receipt
        self._forks = forks.count()
        self._failed = False
        self._sequence = self._count = self._offered = self._transform_count = 0
        self._open: dict[int, Place] = {}
        self._calls: SeenCalls = {}
        self._polled: dict[str | None, Place] = {}
        self._transforms: dict[str, Transform] = {}

    def warn(self, message: str) -> None:
        self._sender.losses.warn(message)

    def complain(self, problem: str) -> None:
        """For what is wrong but loses no record."""
        self.warn(f"ignores part of a call: {problem}")
        self._fail(problem)

    def take_place(self) -> Place:
        with LOCK:
            self._sequence += 1
            self._count += 1
            place = self._open[self._sequence] = Place(self._sequence, {})
        return place

    def lose(self, place: Place | None, problem: str) -> None:
        """Drops an invalid record. Its place stays in the count, so the turn comes out unknown."""
        with LOCK:
            if place:
                self._open.pop(place.sequence, None)
            self._sender.losses.drop("invalid", problem)
            self._fail(problem)

    def abandon(self, place: Place) -> None:
        """For a call that a strict turn has refused. It stays in the count."""
        with LOCK:
            if self._open.pop(place.sequence, None):
                self._sender.losses.drop("invalid", "a strict turn refused a call")

    def give_back(self, place: Place) -> None:
        """For what turned out to be no new call."""
        with LOCK:
            if self._open.pop(place.sequence, None):
                self._count -= 1

    def record(self, place: Place, call: Call) -> None:
        """Sends the call that fills a place. A place is filled once."""
        with LOCK:
            if problem := self._fill(place, call):
                self._fail(problem)

    def await_result(self, place: Place, reader: CallReader) -> None:
        """Keeps one place for a background call, however often it is polled, until its result comes."""
        call = reader.call()
        with LOCK:
            if call.id in self._calls:
                self.give_back(place)
            elif call.id is None or self.ended:
                self.record(place, call)
            else:
                self._take_over(place, call)
                place.stream, self._polled[call.id] = reader, place

    def record_snapshot(self, snapshot: Observation) -> None:
        with LOCK:
            self._sequence += 1
            self._count += 1
            if problem := self._send_observation(replace(snapshot, sequence=self._sequence)):
                self._fail(problem)

    def next_transform_id(self) -> str:
        with LOCK:
            self._transform_count += 1
            return self._own(f"transform#{self._transform_count}")

    def record_transform(self, transform: Transform) -> None:
        """One that finds no room only warns, even when strict: no total depends on it."""
        with LOCK:
            earlier = self._transforms.get(transform.id)
            if earlier == transform:
                return
            if earlier is None and len(self._transforms) >= MAX_TRANSFORMS:
                self._sender.losses.drop("capacity", f"a turn takes {MAX_TRANSFORMS:,} transforms")
                return
            self._transforms.setdefault(transform.id, transform)
            self._send(TransformEvent(**self._envelope, transform=transform), OPTIONAL_SHARE, None)
            if earlier:
                self._fail(self._conflict("a transform"))

    def end(self, outcome: Outcome, ack_seconds: float) -> None:
        """Sends the outcome, once. When strict, blocks until the broker has the whole turn."""
        with LOCK:
            if self.ended:
                return
            problem = None
            for place in list(self._open.values()):
                problem = self._fill(place, place.stream.call() if place.stream else Call()) or problem
            self.ended = True
            # After a fork, neither side knows of the other's calls.
            outcome.observation_count = self._count if self._forks == forks.count() else None
        until = time.monotonic() + ack_seconds
        problem = (problem or self._receipt.wait(until)) if self._receipt else None
        if problem or self._failed:
            outcome.status, outcome.fault_code, outcome.failure_cause = "failed", _BOUNDARY, None
        refused = self._send(OutcomeEvent(**self._envelope, outcome=outcome), 1, self._receipt)
        if self._receipt and (problem := problem or refused or self._receipt.wait(until)):
            self._fail(problem)

    def _fill(self, place: Place, call: Call) -> str | None:
        if place.sequence not in self._open:
            return None
        if self._polled:
            self._take_over(place, call)
        id, conflicts = self._identify(place, call)
        if id is None:
            self.give_back(place)
            return None
        del self._open[place.sequence]
        observations = call.observations(id, place.sequence, place.given)
        if conflicts:  # its passes may have been sent already, under other ids
            del observations[1:]
        self._count += len(observations) - 1
        problem = self._conflict("a call") if conflicts else None
        for observation in observations:
            problem = self._send_observation(observation) or problem
        return problem

    def _take_over(self, place: Place, call: Call) -> None:
        """From an earlier poll of the same call, if there was one."""
        if (poll := self._polled.pop(call.id, place)) is not place:
            place.id, place.given = place.id or poll.id, poll.given | place.given
            self.give_back(poll)

    def _identify(self, place: Place, call: Call) -> tuple[str | None, bool]:
        """The observation's id, or None for a repeat; and whether another call has that id."""
        id = place.id or call.id
        if id is None:
            return self._own(made_up_id(place.sequence)), False
        call.model = place.given.get("model", call.model)
        earlier = self._calls.get(id)
        if earlier is None:
            if self._count <= MAX_OBSERVATIONS:
                self._calls[id] = call
                if place.id and call.id:  # it may come again without the caller's id
                    self._calls.setdefault(call.id, replace(call, id=id))
            return id, False
        if place.id:
            same = is_same_call(earlier, call) and earlier.model == call.model
            return (None, False) if same else (id, True)
        match judge_repeat(self._calls, id, call):
            case "same":
                return None, False
            case "another":
                return self._own(made_up_id(place.sequence)), False
            case _:
                return earlier.id or id, True

    def _own(self, id: str) -> str:
        return id if self._forks == forks.count() else f"{id}@{os.getpid()}"

    def _send_observation(self, observation: Observation) -> str | None:
        self._offered += 1
        full = _FULL if self._offered > MAX_OBSERVATIONS else None
        # The first one too many is sent, so that the summary gives the reason. A late one is sent so
        # that the rejects topic has it.
        if self._offered > MAX_OBSERVATIONS + 1:
            self._sender.losses.drop("capacity", _FULL)
            return full
        if self.ended:  # as a call, it could make up the count of a turn that lost one
            observation.scope = "provider_snapshot"
        self._event.observation = observation
        problem = self._send(self._event, _OBSERVATION_SHARE, self._receipt) or full
        if self.ended:
            problem = "a call was observed after its turn had ended"
            self.warn(f"cannot count it: {problem}")
        return problem

    def _send(self, event: Event, share: float, receipt: "Receipt | None") -> str | None:
        sender = self._sender
        return sender.send(sender.observations_topic, event.runtime_job_id, _encode(event), share, receipt)

    def _conflict(self, what: str) -> str:
        problem = f"id: {what} of this turn already has this id, with other values"
        self.warn(f"leaves a turn in conflict: {problem}")
        return problem

    def _fail(self, problem: str) -> None:
        if self._receipt:
            self._failed = True
            raise RecordingError(
                f"cannot record turn {self._envelope['runtime_job_id']!r}: {problem}"
            ) from None
