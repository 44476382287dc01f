"""One turn of an agent, as its code sees it."""

from collections.abc import Callable
from types import TracebackType
from typing import Self, TypeVar, Unpack, get_args

from turnstream.client.turns import arguments, carriers, current, endings
from turnstream.client.turns.arguments import CallOptions, optional, text, whole_number
from turnstream.client.turns.blocks import Attachment, DeclaredCall, ToolRun, send_tool_call
from turnstream.client.turns.diagnostics import measure_transform
from turnstream.client.turns.limits import LimitExceeded
from turnstream.client.turns.reports import Reports
from turnstream.client.turns.watchers import unreadable
from turnstream.client.turns.writer import RecordingError, TurnWriter
from turnstream.model.decoding import Unreadable
from turnstream.model.events import FailureCause, ModelUsage, Outcome, OutcomeStatus, TransformSource
from turnstream.providers.fields import name
from turnstream.providers.formats import Format
from turnstream.recording.requests import Declared

T = TypeVar("T")

_SOURCES = get_args(TransformSource)


class Turn:
    """From `Emitter.turn`. Safe from threads and tasks. Unless the Emitter is strict or there is a
    limit, nothing here blocks or raises, whatever it is given."""

    def __init__(self, writer: TurnWriter) -> None:
        self.runtime_job_id: str = writer.envelope["runtime_job_id"]
        self.session_id: str = writer.envelope["session_id"]
        self.trace_id: str = writer.envelope["trace_id"]
        self._writer = writer
        self._blocks: list[current.Binding] = []
        self._reports = Reports(writer)

    @property
    def ended(self) -> bool:
        return self._writer.recorder.ended

    @property
    def over_budget(self) -> bool:
        """Whether a budget that covers it is used up. Needs `watch_budgets` or `enforce_budgets`."""
        return self._writer.is_over_budget()

    def carrier(self) -> dict[str, str]:
        """Its ids and labels, from which `Emitter.turn(parent=...)` opens a child in any other process."""
        return carriers.carrier_of(self._writer.envelope)

    def attach(self) -> Attachment[Self]:
        """A block in which this is the current turn, for work that it has not followed by itself."""
        return Attachment(self._writer, self)

    def call(self, **options: Unpack[CallOptions]) -> DeclaredCall:
        """A block that is one model call, for a client that capture cannot see. Takes `observe`'s options."""
        complain = self._writer.complain
        id = arguments.identifier("id", options.get("id"), complain)
        return DeclaredCall(
            self._writer, self, self._reports, Declared(arguments.given(options, complain), id)
        )

    def tool(self, *, server: str, tool: str) -> ToolRun:
        """A block that is one run of a tool. Its outcome is `ok`, `tool_error`, `timeout` or `cancelled`."""
        return ToolRun(self._writer, server, tool)

    def observe(self, response: T, *, format: Format | None = None, **options: Unpack[CallOptions]) -> T:
        """Records one model call: a response or a stream in `format`, a `ModelUsage`, or an exception.

        A call that was also captured counts once, and takes the options. Returns what it was given. Read a
        stream through the returned value, which may stand in for it.
        """
        return self._reports.observe(response, format, options, None)

    def tool_call(self, *, server: str, tool: str, outcome: str, elapsed_millis: float) -> None:
        """Records that a tool ran, under the current OpenTelemetry trace or else the turn's. Never raises."""
        send_tool_call(self._writer, server, tool, outcome, elapsed_millis)

    def transform(
        self,
        source: TransformSource,
        *,
        before: object = None,
        after: object = None,
        dropped_messages: int | None = None,
        id: str | None = None,
    ) -> None:
        """Records a change to the context, as sizes.

        `before` and `after` are lists of messages, or for `tool_output_artifact` a tool's output whole and
        elided. `dropped_messages` defaults to how many fewer messages there are.
        """
        writer = self._writer
        try:
            if name(source) not in _SOURCES:
                raise Unreadable(f"source: expected one of {', '.join(_SOURCES)}")
            id = arguments.identifier("id", id, writer.complain) or ""
            transform = measure_transform(id, source, before, after)
            if dropped_messages is not None and source != "tool_output_artifact":
                dropped = optional("dropped_messages", dropped_messages, whole_number, writer.complain)
                transform.dropped_messages = dropped
            writer.run(writer.recorder.transform, transform)
        except RecordingError:
            raise
        except Exception as error:
            writer.drop(f"transform: {unreadable(error)}")

    def end(
        self,
        status: OutcomeStatus = "completed",
        *,
        failure_cause: FailureCause | None = None,
        fault_code: str | None = None,
        reported_usage: ModelUsage | None = None,
    ) -> None:
        """Ends the turn now; leaving its block then does nothing. When strict, blocks as leaving does."""
        outcome, complain = Outcome("uncertain"), self._writer.complain
        try:
            outcome = Outcome(
                optional("status", status, arguments.status, complain) or "uncertain",
                fault_code=optional("fault_code", fault_code, text, complain),
                failure_cause=optional("failure_cause", failure_cause, text, complain),
                reported_usage=optional("reported_usage", reported_usage, arguments.usage, complain),
            )
        finally:  # a strict turn that refuses an argument still ends
            self._end(outcome, outcome.status == "cancelled", None)
            self._writer.confirm()

    def __enter__(self) -> Self:
        self._blocks.append(block := current.OwnBlock(self._writer, self))
        block.enter()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._leave(error)
        if self._writer.state.ack_seconds:
            self._confirm(error)
        if error is not None:
            self._raise_if_exceeded(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        """A strict turn waits for the broker without holding up the event loop."""
        self._leave(error)
        if self._writer.state.ack_seconds:
            await in_thread(self._confirm, error)
        self._raise_if_exceeded(error)

    def _leave(self, error: BaseException | None) -> None:
        if self._blocks:
            self._blocks.pop().leave()
        if error is None and not self._writer.exceeded:
            self._end(None, False, None)
            return
        outcome = Outcome("uncertain")
        is_stopped = isinstance(error, LimitExceeded) or (
            self._writer.exceeded and not endings.is_cancellation(error)
        )
        try:
            if is_stopped:
                outcome = Outcome("failed", fault_code="limit_exceeded")
            elif error is not None:
                outcome = endings.outcome_of(error, tuple(self._reports.seen_errors))
        except Exception as fault:
            unreadable(fault)
        finally:
            self._end(outcome, error is not None and not is_stopped, error)

    def _raise_if_exceeded(self, error: BaseException | None) -> None:
        """An SDK wraps what its HTTP client raises, and may keep no trace of it."""
        exceeded = self._writer.exceeded
        if exceeded and error and not (isinstance(error, LimitExceeded) or endings.is_cancellation(error)):
            raise LimitExceeded(exceeded) from error

    def _confirm(self, error: BaseException | None) -> None:
        try:
            self._writer.confirm()
        except RecordingError:
            # A cancellation must get through, and one `RecordingError` is enough.
            if not (endings.is_cancellation(error) or isinstance(error, RecordingError)):
                raise

    def _end(self, outcome: Outcome | None, is_abrupt: bool, error: BaseException | None) -> None:
        writer = self._writer
        if writer.recorder.ended:
            return
        outcome = self._reports.finish(outcome)
        own = [*self._blocks, *current.chain(current.innermost()), current.task()]
        is_watched = writer.state.captures and writer.was_current and not endings.may_be_a_calls(error)
        writer.run_quietly(writer.end, outcome, is_abrupt, is_watched, own)


def current_turn() -> Turn | None:
    """The innermost turn that the running code works for, or None if there is none or it has ended."""
    binding = current.nearest_turn(current.settled())
    return binding.turn if binding and not binding.turn.ended else None


async def in_thread(function: Callable[..., None], *args: object) -> None:
    """Runs to its end even if the task that waits for it is cancelled."""
    import asyncio  # slow to import, and whoever gets here has done so

    await asyncio.shield(asyncio.to_thread(function, *args))
