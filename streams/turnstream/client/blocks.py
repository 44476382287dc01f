"""The `with` blocks within a turn: attached work, a declared call and a tool."""

import time
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, Unpack

from turnstream.client import current
from turnstream.client.arguments import CallOptions
from turnstream.client.endings import is_cancellation
from turnstream.providers.calls import Call
from turnstream.providers.failures import failure_cause
from turnstream.providers.formats import Format
from turnstream.providers.http import refusals
from turnstream.recording.matching import Declared

if TYPE_CHECKING:
    from turnstream.client.turn import Turn

T = TypeVar("T")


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


class Attachment(_Block["Turn"]):
    """From `Turn.attach`."""

    def __init__(self, turn: "Turn") -> None:
        self._turn = turn

    def __enter__(self) -> "Turn":
        self._binding = current.Binding(self._turn)
        self._binding.enter()
        return self._turn

    def _leave(self, error: BaseException | None) -> None:
        self._binding.leave()


class DeclaredCall(_Block["DeclaredCall"]):
    """From `Turn.call`. It is counted on entry, and has null usage unless something tells its usage."""

    def __init__(self, turn: "Turn", slot: Declared) -> None:
        self._turn = turn
        self._slot = slot

    def __enter__(self) -> Self:
        turn, writer = self._turn, self._turn._writer
        self._slot = slot = Declared(self._slot.given, self._slot.id)  # each entry is a call
        workers = current.workers_for(turn, current.innermost())
        writer.run(writer.recorder.begin_declared, slot)
        writer.run(writer.add_workers, workers)
        self._binding = current.Binding(turn, slot)
        self._binding.enter()
        return self

    def observe(self, response: T, *, format: Format | None = None, **options: Unpack[CallOptions]) -> T:
        """Tells this call's usage. Takes and returns what `Turn.observe` does."""
        return self._turn._observe(response, format, options, self._slot)

    def _leave(self, error: BaseException | None) -> None:
        self._binding.leave()
        call: Call | None = None
        if error is not None:
            call = Call(failure_cause="incomplete") if is_cancellation(error) else refusals.call_of(error)
            self._turn._seen_errors.append(error)
        writer = self._turn._writer
        writer.run_quietly(writer.recorder.leave, self._slot, call)


class ToolRun(_Block["ToolRun"]):
    """From `Turn.tool`. Set `outcome` for a tool that reports a failure without raising."""

    def __init__(self, turn: "Turn", server: Any, tool: Any) -> None:
        self.outcome: str | None = None
        self._turn = turn
        self._server = server
        self._tool = tool

    def __enter__(self) -> Self:
        self._started = time.perf_counter()
        return self

    def _leave(self, error: BaseException | None) -> None:
        millis = 1000 * (time.perf_counter() - self._started)
        outcome = self.outcome or _tool_outcome(error)
        self._turn.tool_call(server=self._server, tool=self._tool, outcome=outcome, elapsed_millis=millis)


def _tool_outcome(error: BaseException | None) -> str:
    if error is None:
        return "ok"
    if is_cancellation(error):
        return "cancelled"
    return "timeout" if failure_cause(error) == "timeout" else "tool_error"
