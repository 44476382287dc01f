"""Drives a turn's recorder from any thread, and hands its events to the sender."""

import os
import time
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakSet

import msgspec

from turnstream.client import forks
from turnstream.client.forks import Fork
from turnstream.client.lock import LOCK
from turnstream.client.signals import raise_if_from_handler
from turnstream.errors import TurnstreamError
from turnstream.model.events import Event, ObservationEvent, Outcome, OutcomeEvent
from turnstream.providers.agents import Recent
from turnstream.recording.live import LiveRecorder
from turnstream.recording.recorder import Problem
from turnstream.recording.requests import RecentRequests

if TYPE_CHECKING:
    from turnstream.client.delivery.sender import Sender

# The last of the queue is for outcomes, without which a turn that lost a record would stay open for a day.
_OBSERVATION_SHARE = 0.9
OPTIONAL_SHARE = 0.5
_BOUNDARY = "model_boundary"
_OUTLIVED = "a task or thread that made model calls outlived its turn; wait for it, or give it its own turn"
_WARNINGS = {
    "conflict": "leaves a turn in conflict",
    "late": "cannot count it",
    "doubt": "has no total for a turn",
}

_encode = msgspec.json.Encoder().encode


class RecordingError(TurnstreamError):
    """Only a strict Emitter raises this: a turn's usage could not be recorded."""


class Worker(Protocol):
    def done(self) -> bool: ...


class Shared:
    """What all of one Emitter's turns have in common. With `ack_seconds` they are strict."""

    def __init__(
        self,
        sender: "Sender",
        ack_seconds: float | None,
        captures: bool,
        windows: dict[str, int],
        providers: dict[str, str],
    ) -> None:
        self.sender = sender
        self.ack_seconds = ack_seconds
        self.captures = captures
        self.windows = windows
        self.providers = providers
        self.recent_requests = RecentRequests()
        self.codex_threads = Recent[str, Any]()
        self.holding: dict[LiveRecorder, TurnWriter] = {}
        # A signal handler or a finalizer can call us while a recorder is half changed. Its step waits here.
        self.is_busy = False
        self.waiting = deque[tuple[TurnWriter, Callable[..., None], tuple[Any, ...]]]()

    def release(self, everything: bool) -> None:
        """Sends the captured calls that have been held long enough."""
        now = None if everything else datetime.now(UTC)
        with LOCK:
            for idle in [recorder for recorder in list(self.holding) if not recorder.held]:
                self.holding.pop(idle, None)  # or a turn that is never ended would be kept for good
            due = [
                writer
                for recorder, writer in list(self.holding.items())
                if now is None or recorder.has_held_long(now)
            ]
        for writer in due:
            writer.run_quietly(writer.recorder.release, now)


class TurnWriter:
    """Every step on the recorder goes through `run`. Only a strict one raises."""

    def __init__(self, shared: Shared, envelope: dict[str, Any], parent: "TurnWriter | None") -> None:
        self.shared = shared
        self.envelope = envelope
        self.recorder = LiveRecorder(envelope, shared.windows, shared.recent_requests)
        self._sender = shared.sender
        self._receipt = shared.sender.new_receipt() if shared.ack_seconds else None
        self._failed = False
        self._unraised: str | None = None
        self._unconfirmed: OutcomeEvent | None = None
        self._workers: WeakSet[Worker] | None = None
        self._forks: list[tuple[Fork, int]] = []
        self._parents_forks: list[tuple[Fork, int]] = []
        with LOCK:
            forks.open_turns.add(self)
        if parent:
            parent.run_quietly(parent.recorder.add_child, self.recorder, uses_turn=False)

    def run(self, step: Callable[..., None], *args: Any) -> None:
        if (problem := self._run(step, args)) and self._receipt:
            self._fail(problem)

    def run_quietly(self, step: Callable[..., None], *args: Any, uses_turn: bool = True) -> None:
        """A strict turn raises only at its end. Raised within an SDK, an error would cause a retry."""
        try:
            problem = self._run(step, args, uses_turn)
        except Exception as fault:
            raise_if_from_handler(fault)
            problem = f"recording it raised {type(fault).__name__}"
            self.warn(f"{_WARNINGS['doubt']}: {problem}")
        if problem:
            self.fail_at_end(problem)

    def warn(self, message: str) -> None:
        self._sender.losses.warn(message)

    def complain(self, problem: str) -> None:
        """For what is wrong but loses no record."""
        self.warn(f"ignores part of a call: {problem}")
        if self._receipt:
            self._fail(problem)

    def drop(self, problem: str) -> None:
        """For a record that no total depends on."""
        self._sender.losses.drop("invalid", problem)
        if self._receipt:
            self._fail(problem)

    def fail_at_end(self, problem: str) -> None:
        self._unraised = self._unraised or problem

    def add_workers(self, workers: list[Worker]) -> None:
        """A step. They are making a call, so while any of them runs there may be more."""
        if self._workers is None:
            self._workers = WeakSet()
        self._workers.update(workers)

    def end(self, outcome: Outcome | None, is_abrupt: bool, is_watched: bool, own: list[object]) -> None:
        """A step. `is_watched` if capture would have seen a call. The workers `own` are ending it."""
        recorder = self.recorder
        if recorder.ended:
            return
        recorder.settle(datetime.now(UTC))
        if self._workers and any(not worker.done() and worker not in own for worker in self._workers):
            self.warn(f"{_WARNINGS['doubt']}: {_OUTLIVED}")
            recorder.doubt()
        # A call that is reported only after it returns may have been under way.
        counts_early = is_watched or recorder.has_seen_request or recorder.has_declared_call
        if is_abrupt and (recorder.has_uncaptured_call or not counts_early):
            recorder.doubt()
        if not all(fork.has_left_alone(number) for fork, number in self._forks):
            recorder.doubt()
        recorder.end(outcome)
        self._forks.clear()
        self.shared.holding.pop(recorder, None)
        forks.open_turns.discard(self)

    def confirm(self) -> None:
        """When strict, blocks until the broker has the turn's calls, and then its outcome."""
        with LOCK:
            event, self._unconfirmed = self._unconfirmed, None
        if not (event and self._receipt and self.shared.ack_seconds):
            return
        until = time.monotonic() + self.shared.ack_seconds
        problem: str | None = "the wait for Kafka was interrupted"
        try:
            problem = self._unraised or self._receipt.wait(until)
        finally:
            if problem or self._failed:
                outcome = event.outcome
                outcome.status, outcome.fault_code, outcome.failure_cause = "failed", _BOUNDARY, None
            refused = self._send(event)
        if problem := problem or refused or self._receipt.wait(until):
            self._fail(problem)

    def forking(self, fork: Fork | None, number: int) -> None:
        self._forks = [watched for watched in self._forks if not watched[0].has_left_alone(watched[1])]
        if fork:
            self._forks.append((fork, number))
        else:
            self.recorder.doubt()

    def forked(self) -> None:
        self._parents_forks += self._forks[-1:]
        self._forks = []
        self.recorder.split_off(f"@{os.getpid()}")
        self.shared.holding.pop(self.recorder, None)

    def _run(self, step: Callable[..., None], args: tuple[Any, ...], uses_turn: bool = True) -> str | None:
        shared = self.shared
        with LOCK:
            if self._parents_forks and uses_turn:
                for fork, number in self._parents_forks:
                    fork.mark_used(number)
            if shared.is_busy:
                shared.waiting.append((self, step, args))
                return None
            try:
                shared.is_busy = True
                step(*args)
                return self._flush()
            except BaseException:
                self.recorder.doubt()  # the step may be half done
                raise
            finally:
                shared.is_busy = False
                while shared.waiting:
                    writer, step, args = shared.waiting.popleft()
                    writer.run_quietly(step, *args)

    def _flush(self) -> str | None:
        """Sends what the recorder has made. Says what, if anything, would fail a strict turn."""
        recorder, failure = self.recorder, None
        if recorder.problems:
            problems, recorder.problems = recorder.problems, []
            failure = next(filter(None, [self._report(problem) for problem in problems]), None)
        for event in recorder.take_events():
            if self._receipt and type(event) is OutcomeEvent:
                self._unconfirmed = event
            else:
                failure = self._send(event) or failure
        if recorder.held and recorder not in self.shared.holding:
            self.shared.holding[recorder] = self
            self._sender.start()
        return failure

    def _report(self, problem: Problem) -> str | None:
        kind, detail = problem
        if kind in _WARNINGS:
            self.warn(f"{_WARNINGS[kind]}: {detail}")
        elif kind != "full":
            self._sender.losses.drop("invalid" if kind == "invalid" else "capacity", detail)
        if kind == "doubt":
            self.fail_at_end(detail)
        return None if kind in ("doubt", "no_room_for_transform") else detail

    def _send(self, event: Event) -> str | None:
        sender = self._sender
        topic, key = sender.observations_topic, event.runtime_job_id
        if type(event) is ObservationEvent:
            return sender.send(topic, key, _encode(event), _OBSERVATION_SHARE, self._receipt)
        if type(event) is OutcomeEvent:
            return sender.send(topic, key, _encode(event), 1, self._receipt, ends_turn=True)
        sender.send(topic, key, _encode(event), OPTIONAL_SHARE)  # no total depends on a transform
        return None

    def _fail(self, problem: str) -> None:
        self._failed = True
        raise RecordingError(f"cannot record turn {self.envelope['runtime_job_id']!r}: {problem}") from None
