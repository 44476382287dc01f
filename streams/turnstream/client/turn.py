"""One turn of an agent, as its code sees it."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar, get_args

import msgspec

from turnstream.client import arguments, streams
from turnstream.client.arguments import optional, text, whole_number
from turnstream.client.diagnostics import ContextSize, measure_transform
from turnstream.client.ledger import OPTIONAL_SHARE, Ledger, Place, RecordingError
from turnstream.client.watchers import AgentWatcher, CallWatcher, SeenErrors, unreadable
from turnstream.model.decoding import Unreadable, decode_tool_call
from turnstream.model.events import (
    FailureCause,
    ModelUsage,
    Outcome,
    OutcomeStatus,
    TransformSource,
    WindowSource,
)
from turnstream.providers import failures
from turnstream.providers.agents import AgentReader
from turnstream.providers.calls import Call
from turnstream.providers.fields import fields, name
from turnstream.providers.formats import AGENT_READERS, CALL_READERS, EXPECTED_FORMAT, Format, mismatch

if TYPE_CHECKING:
    from turnstream.client.sender import Sender

T = TypeVar("T")

_SOURCES = get_args(TransformSource)
_ERRORS_KEPT = 32

_encode = msgspec.json.Encoder().encode


class Turn:
    """From `Emitter.turn`. Safe from threads and tasks. Unless the Emitter is strict, nothing here
    blocks or raises, whatever it is given."""

    def __init__(
        self,
        sender: "Sender",
        ledger: Ledger,
        runtime_job_id: str,
        trace_id: str,
        ack_seconds: float | None,
        new_agent_reader: Callable[[str], AgentReader],
    ) -> None:
        self.runtime_job_id = runtime_job_id
        self.trace_id = trace_id
        self._sender = sender
        self._ledger = ledger
        self._ack_seconds = ack_seconds
        self._new_agent_reader = new_agent_reader
        self._agents: dict[str, AgentWatcher] = {}
        self._seen_errors: SeenErrors = deque(maxlen=_ERRORS_KEPT)

    def observe(
        self,
        response: T,
        *,
        format: Format | None = None,
        id: str | None = None,
        model: str | None = None,
        context_limit_tokens: int | None = None,
        context_window_source: WindowSource | None = None,
        context: ContextSize | None = None,
        auxiliary: bool = False,
        service_tier: str | None = None,
        finish_reason: str | None = None,
    ) -> T:
        """Records one model call: a response or a stream in `format`, a `ModelUsage`, or an exception.

        Returns what it was given. Read a stream through the returned value, which may stand in for it.
        """
        ledger = self._ledger
        place = ledger.take_place()
        try:
            # Spelled out, since a loop over these would take a tenth of the call's time.
            given, complain = place.given, ledger.complain
            if id is not None:
                place.id = arguments.identifier("id", id, complain)
            if model is not None:
                self._give(place, "model", model, text)
            if service_tier is not None:
                self._give(place, "service_tier", service_tier, text)
            if finish_reason is not None:
                self._give(place, "finish_reason", finish_reason, text)
            if window := optional("context_limit_tokens", context_limit_tokens, whole_number, complain):
                given["context_limit_tokens"] = window
                given["context_window_source"] = "configured_model_endpoint"
            if context_window_source is not None:
                self._give(place, "context_window_source", context_window_source, arguments.window_source)
            if auxiliary:
                given["auxiliary"] = True
            if context is not None:
                given.update(optional("context", context, arguments.sizes, complain) or ())
            return self._read(response, format, place)  # type: ignore[no-any-return]
        except RecordingError:
            ledger.abandon(place)
            raise
        except Exception as error:
            ledger.lose(place, unreadable(error))
            return response

    def _give(self, place: Place, field: str, value: object, read: Callable[[Any], Any]) -> None:
        if (found := optional(field, value, read, self._ledger.complain)) is not None:
            place.given[field] = found

    def _read(self, response: Any, format: Any, place: Place) -> Any:
        ledger = self._ledger
        if isinstance(response, ModelUsage):
            if (usage := arguments.usage(response)) is None:
                raise Unreadable("usage: expected whole numbers from 0 to 2^63-1")
            ledger.record(place, Call(usage=usage))
        elif isinstance(response, BaseException):
            if self._has_seen(response):
                ledger.give_back(place)
            else:
                self._seen_errors.append(response)
                ledger.record(place, Call(failure_cause=failures.failure_cause(response)))
        elif kind := CALL_READERS.get(format):
            if streams.is_stream(response):
                watcher = CallWatcher(ledger, place, format, kind(streaming=True), self._seen_errors)
                return streams.watch(response, watcher)
            if not kind.accepts(record := fields(response)):
                raise Unreadable(mismatch(format, record))
            reader = kind()
            reader.feed(record)
            if reader.polled:
                ledger.await_result(place, reader)
            else:
                ledger.record(place, reader.call())
        elif format in AGENT_READERS:
            ledger.give_back(place)
            agent = self._agents.get(format) or self._agents.setdefault(
                format, AgentWatcher(ledger, format, self._new_agent_reader(format))
            )
            agent.given = place.given
            if streams.is_stream(response):
                return streams.watch(response, agent)
            agent.item(response)
        else:
            raise Unreadable(EXPECTED_FORMAT)
        return response

    def tool_call(self, *, server: str, tool: str, outcome: str, elapsed_millis: float) -> None:
        """Records that a tool ran, under the current OpenTelemetry trace or else the turn's. Never raises."""
        sender = self._sender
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
        ledger = self._ledger
        try:
            if name(source) not in _SOURCES:
                raise Unreadable(f"source: expected one of {', '.join(_SOURCES)}")
            id = arguments.identifier("id", id, ledger.complain) or ledger.next_transform_id()
            transform = measure_transform(id, source, before, after)
            if dropped_messages is not None and source != "tool_output_artifact":
                dropped = optional("dropped_messages", dropped_messages, whole_number, ledger.complain)
                transform.dropped_messages = dropped
            ledger.record_transform(transform)
        except RecordingError:
            raise
        except Exception as error:
            ledger.lose(None, f"transform: {unreadable(error)}")

    def end(
        self,
        status: OutcomeStatus = "completed",
        *,
        failure_cause: FailureCause | None = None,
        fault_code: str | None = None,
        reported_usage: ModelUsage | None = None,
    ) -> None:
        """Ends the turn now; leaving its block then does nothing. When strict, blocks as leaving does."""
        outcome, complain = Outcome("uncertain"), self._ledger.complain
        try:
            outcome = Outcome(
                optional("status", status, arguments.status, complain) or "uncertain",
                fault_code=optional("fault_code", fault_code, text, complain),
                failure_cause=optional("failure_cause", failure_cause, text, complain),
                reported_usage=optional("reported_usage", reported_usage, arguments.usage, complain),
            )
        finally:  # a strict turn that refuses an argument still ends
            self._end(outcome, [None] if outcome.status == "cancelled" else [])

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            outcome, unobserved = self._judge(error)
        except Exception:
            outcome, unobserved = Outcome("uncertain"), []
        try:
            self._end(outcome, unobserved)
        except RecordingError:
            # A cancellation must get through, and one `RecordingError` is enough.
            if not _is_cancellation(error) and kind is not RecordingError:
                raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        """A strict turn waits for the broker without holding up the event loop."""
        if self._ack_seconds is None:
            self.__exit__(kind, error, trace)
        else:
            await in_thread(self.__exit__, kind, error, trace)

    def _judge(self, error: BaseException | None) -> tuple[Outcome, list[FailureCause | None]]:
        """The outcome, and the cause of each call that may have been under way unobserved."""
        if error is None:
            return Outcome("completed"), []
        if _is_cancellation(error):
            return Outcome("cancelled"), [None]
        causes = [(one, cause) for one in failures.linked(error) if (cause := failures.provider_cause(one))]
        if not causes:
            # Whatever it is, an error that the caller observed is a call's.
            if self._has_seen(error):
                return Outcome("failed", failure_cause="other"), []
            return Outcome("failed", fault_code="agent_error"), []
        first, cause = causes[0]
        return Outcome("failed", failure_cause=cause), [] if self._has_seen(first) else [cause]

    def _has_seen(self, error: BaseException) -> bool:
        return any(error is seen for seen in tuple(self._seen_errors))

    def _end(self, outcome: Outcome, unobserved: list[FailureCause | None]) -> None:
        ledger = self._ledger
        if ledger.ended:
            return
        with suppress(RecordingError):  # the ledger has marked the turn as failed
            for cause in unobserved:
                ledger.record(ledger.take_place(), Call(failure_cause=cause))
            for agent in list(self._agents.values()):
                outcome = _combined(outcome, agent.finish())
        self._seen_errors.clear()
        ledger.end(outcome, self._ack_seconds or 0)


def _is_cancellation(error: BaseException | None) -> bool:
    """Beside asyncio's, an interrupt and an exit, this takes in those of futures and of Temporal."""
    return error is not None and (
        not isinstance(error, Exception) or type(error).__name__ == "CancelledError"
    )


def _combined(ours: Outcome, theirs: Outcome | None) -> Outcome:
    """An agent SDK knows best how its turn went, unless the caller says that it did not complete."""
    if theirs is None:
        return ours
    outcome = theirs if ours.status == "completed" else ours
    outcome.reported_usage = ours.reported_usage or theirs.reported_usage
    return outcome


async def in_thread(function: Callable[..., None], *args: object) -> None:
    """Runs to its end even if the task that waits for it is cancelled."""
    import asyncio  # slow to import, and whoever gets here has done so

    await asyncio.shield(asyncio.to_thread(function, *args))
