"""Drives a turn's recorder from any thread, and hands its events to the sender."""

import os
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, Protocol
from weakref import WeakSet

import msgspec

from turnstream.client import hooking
from turnstream.client.lock import LOCK
from turnstream.client.signals import raise_if_from_handler
from turnstream.client.turns import forks
from turnstream.client.turns.limits import Allowance, LimitExceeded, tokens_of
from turnstream.client.turns.state import EmitterState
from turnstream.errors import TurnstreamError
from turnstream.model.events import Event, ObservationEvent, Outcome, OutcomeEvent
from turnstream.providers.calls import Call
from turnstream.recording.matcher import Matcher
from turnstream.recording.recorder import Problem, Recorder
from turnstream.recording.requests import Declared
from turnstream.recording.unread import Sign

# The last of the queue is for outcomes, without which a turn that lost a record would stay open for a day.
_OBSERVATION_SHARE = 0.9
OPTIONAL_SHARE = 0.5
# Work that a turn has started is still its own this long after its end. Later it may serve anyone.
_LATE_SECONDS = 60
_MOST_ANCESTORS = 32
_BOUNDARY = "model_boundary"
_OUTLIVED = "a task or thread that made model calls outlived its turn; wait for it, or give it its own turn"
_UNKNOWN_PROGRAM = (
    "it started a program that may have called a model, and made no call that capture saw; "
    "if the program does, declare that with `turn.call`"
)
_WARNINGS = {
    "conflict": "leaves a turn in conflict",
    "late": "cannot count it in the summary",
    "doubt": "has no total for a turn",
}

_encode = msgspec.json.Encoder().encode


class RecordingError(TurnstreamError):
    """Only a strict Emitter raises this: a turn's usage could not be recorded."""


class Worker(Protocol):
    def done(self) -> bool: ...


class TurnWriter:
    """Every step on the recorder or the matcher goes through `run`. Only a strict one raises."""

    # Its code has had it as the current turn, so capture could see its calls.
    was_current = False
    started_program = False
    # What was last raised in place of one of its requests.
    exceeded: str | None = None
    _failed = False
    _unraised: str | None = None
    _unconfirmed: OutcomeEvent | None = None
    _workers: WeakSet[Worker] | None = None
    _ended_at = 0.0
    _tokens_sent = 0

    def __init__(
        self,
        state: EmitterState,
        envelope: dict[str, Any],
        parent: "TurnWriter | None",
        allowance: Allowance | None,
    ) -> None:
        self.state = state
        self.envelope = envelope
        self.allowance = allowance
        # It takes a captured request as it is, with nothing to check or to look up.
        self.is_plain = state.captures and not (allowance or state.enforces_budgets or state.providers)
        self.recorder = Recorder(envelope, state.windows)
        self.matcher = Matcher(self.recorder, state.recent_requests)
        self.requests = self.matcher.requests
        # Its own, and its ancestors' as far as this process knows them.
        self.job_ids: tuple[str, ...] = (envelope["runtime_job_id"],)
        self._sender = state.sender
        self._receipt = state.sender.new_receipt() if state.ack_seconds else None
        self._forks: list[tuple[forks.Fork, int]] = []
        self._parents_forks: list[tuple[forks.Fork, int]] = []
        with LOCK:
            forks.open_turns.add(self)
        if parent:
            self.job_ids += parent.job_ids[:_MOST_ANCESTORS]
            parent.run_quietly(parent.matcher.add_child, self.matcher, uses_turn=False)
        elif envelope["parent_job_id"]:
            self.job_ids += (envelope["parent_job_id"],)

    def takes_calls(self) -> bool:
        """Whether a request that its work makes now is counted for it, if need be as a late call."""
        return not self.recorder.ended or time.monotonic() - self._ended_at < _LATE_SECONDS

    def is_over_budget(self) -> bool:
        budgets, envelope = self.state.budgets, self.envelope
        return bool(
            budgets and budgets.is_over(envelope["labels"] or {}, envelope["session_id"], self.job_ids)
        )

    def check_limits(self) -> None:
        """Before a request. Keep the lock until it is counted, or two could both take the last place."""
        reached = self.allowance.reached() if self.allowance else None
        if reached or (self.state.enforces_budgets and self.is_over_budget()):
            self.exceeded = f"turn {self.job_ids[0]!r} has reached {reached or 'a budget'}"
            raise LimitExceeded(self.exceeded)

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

    def note_unread(self, sign: Sign, source: object = None) -> None:
        """A step. After the end, a call of unknown usage tells the readers that the total was too low."""
        if self.matcher.unread.add(sign, source) and self.recorder.ended:
            self.recorder.record(Call())

    def doubt(self, why: str) -> None:
        """A step. Calls may be missing, through no fault in recording, so even a strict turn only warns."""
        self.warn(f"{_WARNINGS['doubt']}: {why}")
        self.recorder.doubt()

    def end(self, outcome: Outcome | None, is_abrupt: bool, is_watched: bool, own: list[object]) -> None:
        """A step. `is_watched` if capture would have seen a call. The workers `own` are ending it."""
        recorder, matcher = self.recorder, self.matcher
        if recorder.ended:
            return
        matcher.settle(datetime.now(UTC))
        for why in self._reasons_for_doubt(own):
            self.doubt(why)
        # A call that is reported only after it returns may have been under way.
        counts_early = is_watched or self.requests.has_any or matcher.has_declared_call
        if is_abrupt and (matcher.has_uncaptured_call or not counts_early):
            recorder.doubt()
        if any(fork.may_have_added_to(number) for fork, number in self._forks):
            recorder.doubt()
        self._ended_at = time.monotonic()
        matcher.end(outcome)
        self._forks.clear()
        self.state.holding.pop(self.requests, None)
        forks.open_turns.discard(self)

    def _reasons_for_doubt(self, own: list[object]) -> list[str]:
        matcher = self.matcher
        reasons = matcher.unread.causes() if matcher.unread.count else []
        # A worker whose every call is reported tells the turn itself what is its own.
        is_outlived = self._workers and any(not one.done() and one not in own for one in self._workers)
        if is_outlived and not (self.requests.has_match and not self.requests.unmatched()):
            reasons.append(_OUTLIVED)
        if self.started_program and not (reasons or self.recorder.count):
            reasons.append(_UNKNOWN_PROGRAM)
        if (
            hooking.failures
            and self.state.captures
            and not (matcher.has_uncaptured_call or matcher.has_declared_call)
        ):
            reasons += hooking.failures
        return reasons

    def confirm(self) -> None:
        """When strict, blocks until the broker has the turn's calls, and then its outcome."""
        if not (self._receipt and self.state.ack_seconds):
            return
        with LOCK:
            event, self._unconfirmed = self._unconfirmed, None
        if not event:
            return
        until = time.monotonic() + self.state.ack_seconds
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

    def forking(self, fork: forks.Fork | None, number: int) -> None:
        self._forks = [watched for watched in self._forks if not watched[0].has_left_alone(watched[1])]
        if fork:
            self._forks.append((fork, number))
        else:
            self.recorder.doubt()

    def forked(self) -> None:
        self._parents_forks += self._forks[-1:]
        self._forks = []
        self.recorder.split_off(f"@{os.getpid()}")
        self.requests.split_off()
        self.state.holding.pop(self.requests, None)

    def _run(self, step: Callable[..., None], args: tuple[Any, ...], uses_turn: bool = True) -> str | None:
        state = self.state
        with LOCK:
            if self._parents_forks and uses_turn:
                for fork, number in self._parents_forks:
                    fork.mark_used(number)
            if state.is_busy:
                state.waiting.append(partial(self.run_quietly, step, *args))
                return None
            try:
                state.is_busy = True
                step(*args)
                return self._flush()
            except BaseException:
                self.recorder.doubt()  # the step may be half done
                raise
            finally:
                state.is_busy = False
                while state.waiting:
                    state.waiting.popleft()()

    def _flush(self) -> str | None:
        """Sends what the recorder has made. Says what, if anything, would fail a strict turn."""
        recorder, failure = self.recorder, None
        if recorder.problems:
            problems, recorder.problems = recorder.problems, []
            failure = next(filter(None, [self._report(problem) for problem in problems]), None)
        events = recorder.take_events() if recorder.events else ()
        if self.allowance:
            self._update(self.allowance, events)
        for event in events:
            if self._receipt and type(event) is OutcomeEvent:
                self._unconfirmed = event
            else:
                failure = self._send(event) or failure
        if (requests := self.requests).held and requests not in self.state.holding:
            self.state.holding[requests] = self.run_quietly
            self._sender.start()
        return failure

    def _update(self, allowance: Allowance, events: Sequence[Event]) -> None:
        for event in events:
            if type(event) is ObservationEvent and (
                (one := event.observation).scope == "per_call" or one.uncounted
            ):
                self._tokens_sent += tokens_of(one.usage, one.usage_at_least)
        results = [request.as_it_stands() for request in self.requests.held]
        held = sum(
            tokens_of(one.usage, one.usage_at_least) for call in results for one in (call, *call.passes)
        )
        # Until its block ends, a declared call has a place beside that of its request.
        twice = sum(
            type(slot) is Declared and bool(slot.first_served()) for slot in self.recorder.open_slots()
        )
        allowance.update(self.recorder.count + self.matcher.unread.count - twice, self._tokens_sent + held)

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
