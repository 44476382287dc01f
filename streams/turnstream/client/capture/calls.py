"""What the hooks drive: a model request, counted in the current turn of each Emitter that captures."""

from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from turnstream.client.lock import LOCK
from turnstream.client.turns import current, state
from turnstream.client.turns.watchers import NO_USAGE_IN_STREAM
from turnstream.client.turns.writer import TurnWriter
from turnstream.metrics import EMITTER_CALLS_OUTSIDE_TURNS
from turnstream.model.events import FailureCause
from turnstream.providers.calls import Call, CallReader
from turnstream.providers.failures import failure_cause
from turnstream.recording.requests import Captured, Declared
from turnstream.recording.slots import Request
from turnstream.recording.unread import Sign

_NO_USAGE = "saw a reply without usage, so its turn has no total"
_OUTSIDE = (
    "saw a model call outside any open turn, and does not count it; make the call within "
    "`with emitter.turn(...)`, or `with turn.attach()` if a turn has not followed its work there"
)
_NO_BLOCK = "a call was made outside its block; use `with emitter.turn(...)` or `with turn.attach()`"


class CapturedCall:
    """Of `refused`, `failed`, `finished` and `unreadable` the first counts. They are safe from any thread."""

    def __init__(
        self,
        reader: CallReader | None,
        writers: list[TurnWriter],
        requests: list[Captured],
        sign: Sign | None = None,
    ) -> None:
        self.reader = reader
        self._writers = writers
        self._requests = requests
        # What stands for it in turns that cannot count it.
        self._sign = sign
        self._is_over = False

    def read_by(self, reader: CallReader) -> None:
        self.reader = reader
        for request in self._requests:
            request.reader = reader

    def refused(self) -> None:
        if self._is_first():
            if self._sign:
                self._sign.is_explained = True
            for writer, request in zip(self._writers, self._requests, strict=False):
                writer.run_quietly(writer.requests.refuse, request)

    def failed(self, error: BaseException | FailureCause) -> None:
        if not self._is_first():
            return
        reader = self.reader
        call = reader.call() if reader else Call()
        if not (reader and reader.finished) and call.failure_cause in (None, "incomplete"):
            call.failure_cause = _cause(error)
        self._finish(call, is_reply=False)

    def finished(self) -> None:
        if not self._is_first():
            return
        if (reader := self.reader) is None:
            self._finish(Call(), is_reply=False)
        elif not reader.polled:  # else it stays under way until its result is fetched
            call = reader.call()
            if reader.finished and call.usage is None and call.failure_cause is None:
                self.warn(NO_USAGE_IN_STREAM if reader._streaming else _NO_USAGE)
            self._finish(call, is_reply=reader.finished)

    def unreadable(self, problem: str) -> None:
        if self._is_first() and self._requests:
            self.warn(f"cannot read a model's reply, so its usage is unknown: {problem}")
            for writer in self._writers:
                writer.fail_at_end(problem)
            self._finish(Call(), is_reply=False)

    def warn(self, message: str) -> None:
        for writer in self._writers:
            writer.warn(message)

    def _is_first(self) -> bool:
        was_over, self._is_over = self._is_over, True
        return not was_over

    def _finish(self, call: Call, is_reply: bool) -> None:
        now = datetime.now(UTC)
        for index, writer in enumerate(self._writers):
            if self._requests:
                writer.run_quietly(writer.requests.finish, self._requests[index], call, now, is_reply)
            elif is_reply:
                writer.run_quietly(writer.requests.finish_poll, call, now)


def wanted() -> bool:
    return bool(state.capturing) or state.expects_handed_work


def is_named_host(host: str) -> bool:
    return any(one.providers and one.provider_at(host) for one in state.capturing)


def begin(request: Request, reader: CallReader | None) -> CapturedCall | None:
    """Before the request is sent, in its sender's context. None if no turn can be its own.

    Raises `LimitExceeded` if it must not be sent.
    """
    head = current.innermost()
    # The usual case needs no search: the code that opened the only turn makes the call.
    own = head.writer if head and head.is_own_block and not head.outer else None
    if own and own.is_plain and head and head.runner() is current.runner() and not own.recorder.ended:
        captured = Captured({}, None, reader, request)
        own.run_quietly(own.requests.begin, captured)
        return CapturedCall(reader, [own], [captured])
    head = current.settled(for_call=True)
    if not (turns := _counting(head)):
        return _begin_outside(head, reader)
    writers, requests = [], []
    with LOCK:
        _check_limits(turns)
        for writer, declared in turns:
            named = writer.state.providers and writer.state.provider_at(request.host.lower())
            # A copy shares its `price_context`, which the hooks may yet correct.
            requested = replace(request, provider=named) if named else request
            captured = Captured({}, None, reader, requested, within=declared)
            writer.run_quietly(_begin, writer, captured, current.workers_for(writer, head))
            writers.append(writer)
            requests.append(captured)
    for captured in requests if len(requests) > 1 else ():
        captured.twins = requests
    return CapturedCall(reader, writers, requests)


def begin_poll(reader: CallReader) -> CapturedCall | None:
    """For a request that fetches the result of a background call, and is no call itself."""
    writers = [writer for writer, _ in current.turns_of(current.innermost()) if not writer.recorder.ended]
    return CapturedCall(reader, writers, []) if writers else None


def sign_of(way: str, model: str | None = None) -> Sign:
    return Sign(
        f"it reached a model through {way}, which capture cannot read; declare the call with `turn.call`",
        model=model,
    )


def note_unread(sign: Sign, source: object = None) -> list[TurnWriter]:
    """As `begin`, for what capture cannot read. Gives the current turns, but for one that has declared it."""
    if not wanted():
        return []
    head = current.settled(for_call=True)
    turns = _counting(head)
    undeclared = [writer for writer, declared in turns if not declared]
    with LOCK:
        _check_limits(turns)
        for writer in undeclared if turns else _without_block(head):
            writer.run_quietly(writer.note_unread, sign, source)
    return undeclared


def note_unknown_program() -> None:
    head = current.settled()
    for writer in [writer for writer, _ in _counting(head)] or _without_block(head):
        writer.started_program = True


def doubt(problem: str) -> None:
    """For a fault of capture's own, at a request that may or may not be a call."""
    for writer, _ in _counting(current.settled()):
        writer.run_quietly(writer.recorder.doubt, problem)


def _counting(head: current.Binding | None) -> list[tuple[TurnWriter, Declared | None]]:
    """Emitters that add to the same sums must not both count a call, so the innermost open turn does."""
    turns = [one for one in current.turns_of(head) if one[0].state.captures and one[0].takes_calls()]
    if len(turns) < 2:
        return turns
    open_first = sorted(turns, key=lambda one: one[0].recorder.ended)
    return list({one[0].state.destination: one for one in reversed(open_first)}.values())


def _check_limits(turns: list[tuple[TurnWriter, Declared | None]]) -> None:
    for writer, declared in turns:
        # A declared call was checked when its block began.
        if (writer.allowance or writer.state.enforces_budgets) and not (
            declared and not declared.first_served()
        ):
            writer.check_limits()


def _begin(writer: TurnWriter, request: Captured, workers: list[Any]) -> None:
    writer.requests.begin(request)
    if workers:
        writer.add_workers(workers)


def _without_block(head: current.Binding | None) -> list[TurnWriter]:
    """The turns that a call may be meant for, if it is in no open turn's block."""
    is_in_turn = any(not writer.recorder.ended for writer, _ in current.turns_of(head))
    return [] if is_in_turn else current.without_block()


def _begin_outside(head: current.Binding | None, reader: CallReader | None) -> CapturedCall | None:
    if any(not writer.recorder.ended for writer, _ in current.turns_of(head)):
        return None  # the turn of an Emitter that leaves it to `observe`
    EMITTER_CALLS_OUTSIDE_TURNS.inc()
    if writers := current.without_block():
        sign = Sign(_NO_BLOCK)
        for writer in writers:
            writer.run_quietly(writer.note_unread, sign)
        return CapturedCall(reader, [], [], sign)
    for emitter in state.capturing[-1:]:
        if not emitter.has_warned_of_outside_call:
            emitter.has_warned_of_outside_call = True
            emitter.sender.losses.warn(_OUTSIDE)
            emitter.sender.start()
    return None


def _cause(error: BaseException | FailureCause) -> FailureCause:
    if isinstance(error, str):
        return error
    return failure_cause(error) if isinstance(error, Exception) else "incomplete"
