"""What the HTTP hooks drive: a model request, counted in the current turn of each Emitter that captures."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any
from weakref import WeakSet

from msgspec.structs import replace

from turnstream.client import current
from turnstream.client.lock import LOCK
from turnstream.client.turn_writer import Shared, TurnWriter
from turnstream.model.events import FailureCause
from turnstream.providers.calls import Call, CallReader
from turnstream.providers.failures import failure_cause
from turnstream.providers.http.refusals import is_refusal
from turnstream.recording.matching import Captured
from turnstream.recording.slots import Request

__all__ = ["CapturedCall", "Request", "begin", "begin_poll", "doubt", "is_refusal", "wanted"]

NO_USAGE_IN_STREAM = 'saw a reply without usage; a chat stream needs stream_options={"include_usage": True}'
_NO_USAGE = "saw a reply without usage, so its turn has no total"
_OUTSIDE = (
    "saw a model call outside any open turn, and does not count it; make the call within "
    "`with emitter.turn(...)`, or `with turn.attach()` if the work comes through a queue or a generator"
)

# Replaced whole, so that it can be read without the lock.
_capturing: tuple[Shared, ...] = ()
_warned = WeakSet[Shared]()


class CapturedCall:
    """Of `refused`, `failed`, `finished` and `unreadable` the first counts. They are safe from any thread."""

    def __init__(
        self, reader: CallReader | None, writers: list[TurnWriter], requests: list[Captured]
    ) -> None:
        self._reader = reader
        self._writers = writers
        self._requests = requests
        self._is_over = False

    @property
    def reader(self) -> CallReader | None:
        return self._reader

    @reader.setter
    def reader(self, reader: CallReader | None) -> None:
        self._reader = reader
        for request in self._requests:
            request.reader = reader

    def refused(self) -> None:
        if self._is_first():
            for writer, request in zip(self._writers, self._requests, strict=False):
                writer.run_quietly(writer.recorder.refuse_request, request)

    def failed(self, error: BaseException | FailureCause) -> None:
        if not self._is_first():
            return
        reader = self._reader
        call = reader.call() if reader else Call()
        if not (reader and reader.finished) and call.failure_cause in (None, "incomplete"):
            call.failure_cause = _cause(error)
        self._finish(call, is_reply=False)

    def finished(self) -> None:
        if not self._is_first():
            return
        if (reader := self._reader) is None:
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
        for writer, request in zip(self._writers, self._requests, strict=False):
            writer.run_quietly(writer.recorder.finish_request, request, call, now, is_reply)
        for writer in self._writers if is_reply and not self._requests else ():
            writer.run_quietly(writer.recorder.finish_poll, call, now)


def wanted() -> bool:
    return bool(_capturing)


def start(shared: Shared) -> None:
    global _capturing
    with LOCK:
        _capturing += (shared,)
    _install()


@cache
def _install() -> None:
    # These take a while to import, and only an Emitter that captures needs them.
    import prometheus_client

    from turnstream.client import capture, propagation
    from turnstream.metrics import EMITTER_CALLS_OUTSIDE_TURNS

    with suppress(ValueError):  # two threads may get here at once
        prometheus_client.REGISTRY.register(EMITTER_CALLS_OUTSIDE_TURNS)
    propagation.install()
    capture.install()


def stop(shared: Shared) -> None:
    global _capturing
    with LOCK:
        _capturing = tuple(one for one in _capturing if one is not shared)


def begin(request: Request, reader: CallReader | None) -> CapturedCall | None:
    """Before the request is sent, in its sender's context. None if it is no open turn's."""
    head = current.innermost()
    writers, requests = [], []
    for turn, declared in current.turns_of(head):
        writer = turn._writer
        shared = writer.shared
        if not shared.captures or writer.recorder.ended:
            continue
        requested = _with_provider(request, shared.providers) if shared.providers else request
        captured = Captured({}, None, reader, requested, within=declared)
        writer.run_quietly(_begin, writer, captured, current.workers_for(turn, head))
        writers.append(writer)
        requests.append(captured)
    if writers:
        return CapturedCall(reader, writers, requests)
    _count_outside(head)
    return None


def begin_poll(reader: CallReader) -> CapturedCall | None:
    """For a request that fetches the result of a background call, and is no call itself."""
    writers = [turn._writer for turn, _ in current.turns_of(current.innermost()) if not turn.ended]
    return CapturedCall(reader, writers, []) if writers else None


def doubt(problem: str) -> None:
    """For a request that may or may not be a call. The current turns send no count."""
    for turn, _ in current.turns_of(current.innermost()):
        if (writer := turn._writer).shared.captures and not turn.ended:
            writer.run_quietly(writer.recorder.doubt, problem)


def _begin(writer: TurnWriter, request: Captured, workers: list[Any]) -> None:
    writer.recorder.begin_request(request)
    if workers:
        writer.add_workers(workers)


def _with_provider(request: Request, providers: dict[str, str]) -> Request:
    """The copy shares its `price_context`, which the hooks may yet correct."""
    host = request.host.lower()
    named = providers.get(host) or providers.get(host.rpartition(":")[0])
    return replace(request, provider=named) if named else request


def _count_outside(head: current.Binding | None) -> None:
    from turnstream.metrics import EMITTER_CALLS_OUTSIDE_TURNS

    if any(not turn.ended for turn, _ in current.turns_of(head)):
        return  # the turn of an Emitter that leaves it to `observe`
    EMITTER_CALLS_OUTSIDE_TURNS.inc()
    for shared in _capturing[-1:]:
        if shared not in _warned:
            _warned.add(shared)
            shared.sender.losses.warn(_OUTSIDE)
            shared.sender.start()


def _cause(error: BaseException | FailureCause) -> FailureCause:
    if isinstance(error, str):
        return error
    return failure_cause(error) if isinstance(error, Exception) else "incomplete"
