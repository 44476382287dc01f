"""The `with` blocks within a turn: attached work, a declared call and a tool."""

import time
from types import TracebackType
from typing import Any, Generic, Self, TypeVar, Unpack

import msgspec

from turnstream.client.lock import LOCK
from turnstream.client.turns import arguments, current
from turnstream.client.turns.arguments import CallOptions
from turnstream.client.turns.endings import is_cancellation
from turnstream.client.turns.reports import Reports
from turnstream.client.turns.watchers import unreadable
from turnstream.client.turns.writer import OPTIONAL_SHARE, TurnWriter
from turnstream.model.decoding import decode_tool_call
from turnstream.providers.calls import Call
from turnstream.providers.failures import failure_cause
from turnstream.providers.fields import name
from turnstream.providers.formats import Format
from turnstream.providers.http import refusals
from turnstream.recording.requests import Declared

T = TypeVar("T")

_encode = msgspec.json.Encoder().encode


class _Block(Generic[T]):
    """Works with `with` and with `async with`."""

    def __enter__(self) -> T:
        raise NotImplementedError

    def _leave(self, error: BaseException | None) -> None:
        raise NotImplementedError

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._leave(error)

    async def __aenter__(self) -> T:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._leave(error)


class Attachment(_Block[T]):
    """From `Turn.attach`."""

    def __init__(self, writer: TurnWriter, turn: T) -> None:
        self._writer, self._turn = writer, turn

    def __enter__(self) -> T:
        self._binding = current.Binding(self._writer, self._turn)
        self._binding.enter()
        return self._turn

    def _leave(self, error: BaseException | None) -> None:
        self._binding.leave()


class DeclaredCall(_Block["DeclaredCall"]):
    """From `Turn.call`. It is counted on entry, and has null usage unless something tells its usage."""

    def __init__(self, writer: TurnWriter, turn: object, reports: Reports, slot: Declared) -> None:
        self._writer, self._turn, self._reports, self._slot = writer, turn, reports, slot

    def __enter__(self) -> Self:
        writer = self._writer
        self._slot = slot = Declared(self._slot.given, self._slot.id)  # each entry is a call
        workers = current.workers_for(writer, current.innermost())
        with LOCK:
            writer.check_limits()
            writer.run(writer.matcher.begin_declared, slot)
        writer.run(writer.add_workers, workers)
        self._binding = current.Binding(writer, self._turn, slot)
        self._binding.enter()
        return self

    def observe(self, response: T, *, format: Format | None = None, **options: Unpack[CallOptions]) -> T:
        """Tells this call's usage. Takes and returns what `Turn.observe` does."""
        return self._reports.observe(response, format, options, self._slot)

    def _leave(self, error: BaseException | None) -> None:
        self._binding.leave()
        call: Call | None = None
        if error is not None:
            call = Call(failure_cause="incomplete") if is_cancellation(error) else refusals.call_of(error)
            self._reports.seen_errors.append(error)
        self._writer.run_quietly(self._writer.matcher.leave, self._slot, call)


class ToolRun(_Block["ToolRun"]):
    """From `Turn.tool`. Set `outcome` for a tool that reports a failure without raising."""

    def __init__(self, writer: TurnWriter, server: Any, tool: Any) -> None:
        self.outcome: str | None = None
        self._writer = writer
        self._server = server
        self._tool = tool

    def __enter__(self) -> Self:
        self._started = time.perf_counter()
        return self

    def _leave(self, error: BaseException | None) -> None:
        millis = 1000 * (time.perf_counter() - self._started)
        outcome = self.outcome or _tool_outcome(error)
        send_tool_call(self._writer, self._server, self._tool, outcome, millis)


def send_tool_call(writer: TurnWriter, server: Any, tool: Any, outcome: Any, elapsed_millis: Any) -> None:
    sender = writer.state.sender
    try:
        trace_id = arguments.current_trace_id() or writer.envelope["trace_id"]
        record = _encode(
            {
                "server": name(server),
                "tool": name(tool),
                "outcome": name(outcome),
                "elapsed_millis": arguments.milliseconds(elapsed_millis),
                "trace_id": trace_id,
            }
        )
        decode_tool_call(record)
    except Exception as error:
        sender.losses.drop("invalid", f"tool call: {unreadable(error)}")
    else:
        sender.send(sender.tool_calls_topic, trace_id, record, OPTIONAL_SHARE)


def _tool_outcome(error: BaseException | None) -> str:
    if error is None:
        return "ok"
    if is_cancellation(error):
        return "cancelled"
    return "timeout" if failure_cause(error) == "timeout" else "tool_error"
