"""One turn of an agent, as its code sees it."""

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import TracebackType
from typing import Any, Self, TypeVar, Unpack, get_args

import msgspec

from turnstream.client import arguments, current, endings, streams
from turnstream.client.arguments import CallOptions, optional, text, whole_number
from turnstream.client.blocks import Attachment, DeclaredCall, ToolRun
from turnstream.client.diagnostics import measure_transform
from turnstream.client.observed import AgentWatcher, CallWatcher, SeenErrors, unreadable
from turnstream.client.turn_writer import OPTIONAL_SHARE, RecordingError, TurnWriter
from turnstream.model.decoding import Unreadable, decode_tool_call
from turnstream.model.events import FailureCause, ModelUsage, Outcome, OutcomeStatus, TransformSource
from turnstream.providers.calls import Call
from turnstream.providers.codex import Codex
from turnstream.providers.fields import fields, name
from turnstream.providers.formats import AGENT_READERS, CALL_READERS, EXPECTED_FORMAT, Format, mismatch
from turnstream.providers.http import refusals
from turnstream.recording.live import LiveRecorder
from turnstream.recording.matching import Declared
from turnstream.recording.slots import Slot

T = TypeVar("T")

_SOURCES = get_args(TransformSource)
_ERRORS_KEPT = 32

_encode = msgspec.json.Encoder().encode


class Turn:
    """From `Emitter.turn`. Safe from threads and tasks. Unless the Emitter is strict, nothing here
    blocks or raises, whatever it is given."""

    def __init__(self, writer: TurnWriter) -> None:
        self.runtime_job_id: str = writer.envelope["runtime_job_id"]
        self.session_id: str = writer.envelope["session_id"]
        self.trace_id: str = writer.envelope["trace_id"]
        self._writer = writer
        self._blocks: list[current.Binding] = []
        self._was_current = False
        self._agents: dict[str, AgentWatcher] = {}
        self._seen_errors: SeenErrors = deque(maxlen=_ERRORS_KEPT)

    @property
    def ended(self) -> bool:
        return self._writer.recorder.ended

    def attach(self) -> Attachment:
        """A block in which this is the current turn, for work that came through a queue or a generator."""
        return Attachment(self)

    def call(self, **options: Unpack[CallOptions]) -> DeclaredCall:
        """A block that is one model call, for a client that capture cannot see. Takes `observe`'s options."""
        complain = self._writer.complain
        id = arguments.identifier("id", options.get("id"), complain)
        return DeclaredCall(self, Declared(arguments.given(options, complain), id))

    def tool(self, *, server: str, tool: str) -> ToolRun:
        """A block that is one run of a tool. Its outcome is `ok`, `tool_error`, `timeout` or `cancelled`."""
        return ToolRun(self, server, tool)

    def observe(self, response: T, *, format: Format | None = None, **options: Unpack[CallOptions]) -> T:
        """Records one model call: a response or a stream in `format`, a `ModelUsage`, or an exception.

        A call that was also captured counts once, and takes the options. Returns what it was given. Read a
        stream through the returned value, which may stand in for it.
        """
        return self._observe(response, format, options, None)

    def _observe(self, response: T, format: Any, options: Mapping[str, Any], declared: Declared | None) -> T:
        writer = self._writer
        slot = Slot({})
        try:
            if options:
                slot.given = arguments.given(options, writer.complain)
                if "id" in options:
                    slot.id = arguments.identifier("id", options["id"], writer.complain)
            capturing = None
            head = current.variable.get()
            # The usual case, within the turn's own block, needs no search.
            if current.in_generators or (head and (head.turn is not self or head.declared)):
                capturing, enclosing = self._surroundings()
                declared = declared or enclosing
            if declared:
                slot = declared.take(slot, writer.recorder.is_open(declared))
            return self._read(response, format, slot, capturing)  # type: ignore[no-any-return]
        except RecordingError:
            if not (slot.sequence or slot.lost or (isinstance(format, str) and format in AGENT_READERS)):
                with suppress(RecordingError):
                    writer.run(writer.recorder.lose, slot, "a strict turn refused a call")
            raise
        except BaseException as error:
            problem = None
            try:
                if not isinstance(error, Exception):
                    raise
                problem = unreadable(error)
            finally:
                if problem is None:  # interrupted, and there is no telling how far it got
                    writer.recorder.doubt()
            writer.run(writer.recorder.lose, slot, problem)
            return response

    def _surroundings(self) -> tuple[LiveRecorder | None, Declared | None]:
        """The other turn that captures calls here, or else the call of this one that is being declared."""
        for turn, declared in current.turns_of(current.innermost()):
            if turn is self:
                return None, declared
            if turn._writer.shared is self._writer.shared:
                return None if turn.ended else turn._writer.recorder, None
        return None, None

    def _read(self, response: Any, format: Any, slot: Slot, capturing: LiveRecorder | None) -> Any:
        writer = self._writer
        recorder = writer.recorder
        if isinstance(response, ModelUsage):
            if (usage := arguments.usage(response)) is None:
                raise Unreadable("usage: expected whole numbers from 0 to 2^63-1")
            writer.run(recorder.observe, slot, Call(usage=usage), capturing)
        elif isinstance(response, BaseException):
            if not any(response is seen for seen in tuple(self._seen_errors)):
                self._seen_errors.append(response)
                writer.run(recorder.observe, slot, refusals.call_of(response), capturing, False)
        elif kind := CALL_READERS.get(format):
            if streams.is_stream(response):
                return streams.watch(
                    response, CallWatcher(writer, slot, format, capturing, self._seen_errors)
                )
            if not kind.accepts(record := fields(response)):
                raise Unreadable(mismatch(format, record))
            reader = kind()
            reader.feed(record)
            writer.run(
                recorder.observe, slot, reader.call(), capturing, True, reader if reader.polled else None
            )
        elif format in AGENT_READERS:
            if slot.sequence:
                writer.run(recorder.withdraw, slot)
            agent = self._agents.get(format) or self._agents.setdefault(format, self._new_agent(format))
            agent.given = slot.given
            if streams.is_stream(response):
                return streams.watch(response, agent)
            agent.item(response)
        else:
            raise Unreadable(EXPECTED_FORMAT)
        return response

    def _new_agent(self, format: str) -> AgentWatcher:
        # Codex reports a thread's running total, so each turn needs to know where the last one ended.
        reader = Codex(self._writer.shared.codex_threads) if format == "codex" else AGENT_READERS[format]()
        return AgentWatcher(self._writer, format, reader)

    def tool_call(self, *, server: str, tool: str, outcome: str, elapsed_millis: float) -> None:
        """Records that a tool ran, under the current OpenTelemetry trace or else the turn's. Never raises."""
        sender = self._writer.shared.sender
        try:
            trace_id = arguments.current_trace_id() or self.trace_id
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
        self._blocks.append(block := current.Binding(self))
        block.enter()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._leave(error)
        self._confirm(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        """A strict turn waits for the broker without holding up the event loop."""
        self._leave(error)
        if self._writer.shared.ack_seconds:
            await in_thread(self._confirm, error)

    def _leave(self, error: BaseException | None) -> None:
        if self._blocks:
            self._blocks.pop().leave()
        outcome: Outcome | None = Outcome("uncertain")
        try:
            outcome = None if error is None else endings.outcome_of(error, tuple(self._seen_errors))
        except Exception as fault:
            unreadable(fault)
        finally:
            self._end(outcome, error is not None, error)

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
        with suppress(RecordingError):  # the writer has marked the turn as failed
            for agent in list(self._agents.values()):
                outcome = endings.combined(outcome, agent.finish())
        self._seen_errors.clear()
        own = [*self._blocks, *current.chain(current.innermost()), current.task()]
        is_watched = writer.shared.captures and self._was_current and not endings.may_be_a_calls(error)
        writer.run_quietly(writer.end, outcome, is_abrupt, is_watched, own)


async def in_thread(function: Callable[..., None], *args: object) -> None:
    """Runs to its end even if the task that waits for it is cancelled."""
    import asyncio  # slow to import, and whoever gets here has done so

    await asyncio.shield(asyncio.to_thread(function, *args))
