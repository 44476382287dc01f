"""What a turn's own code reports with `observe`."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar

from turnstream.client.turns import arguments, current, endings, streams
from turnstream.client.turns.watchers import AgentWatcher, CallWatcher, SeenErrors, unreadable
from turnstream.client.turns.writer import RecordingError, TurnWriter
from turnstream.model.decoding import Unreadable
from turnstream.model.events import ModelUsage, Outcome
from turnstream.providers.calls import Call
from turnstream.providers.codex import Codex
from turnstream.providers.fields import fields
from turnstream.providers.formats import AGENT_READERS, CALL_READERS, EXPECTED_FORMAT, mismatch
from turnstream.providers.http import refusals
from turnstream.recording.matcher import CallerReport, Matcher
from turnstream.recording.requests import Declared
from turnstream.recording.slots import Slot

T = TypeVar("T")

_ERRORS_KEPT = 32


class Reports:
    """Reads what is reported, and gives it to the turn's matcher."""

    def __init__(self, writer: TurnWriter) -> None:
        self.seen_errors: SeenErrors = deque(maxlen=_ERRORS_KEPT)
        self._writer = writer
        self._agents: dict[str, AgentWatcher] = {}

    def observe(self, response: T, format: Any, options: Mapping[str, Any], declared: Declared | None) -> T:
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
            if current.in_generators or (
                head
                and (head.writer is not writer or head.declared or (head.outer and not writer.state.captures))
            ):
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

    def _surroundings(self) -> tuple[Matcher | None, Declared | None]:
        """The other turn that captures calls here, and the call of this one that is being declared."""
        own, enclosing = self._writer, None
        for writer, declared in current.turns_of(current.innermost()):
            if writer is own:
                enclosing = declared
                if own.state.captures:
                    break
            elif writer.state.captures and writer.state.destination == own.state.destination:
                return writer.matcher, enclosing
        return None, enclosing

    def _read(self, response: Any, format: Any, slot: Slot, capturing: Matcher | None) -> Any:
        writer = self._writer
        matcher = writer.matcher
        if isinstance(response, ModelUsage):
            if (usage := arguments.usage(response)) is None:
                raise Unreadable("usage: expected whole numbers from 0 to 2^63-1")
            writer.run(matcher.observe, CallerReport(slot, Call(usage=usage)), capturing)
        elif isinstance(response, BaseException):
            if not any(response is seen for seen in tuple(self.seen_errors)):
                self.seen_errors.append(response)
                writer.run(matcher.observe, CallerReport(slot, refusals.call_of(response), False), capturing)
        elif kind := CALL_READERS.get(format):
            if streams.is_stream(response):
                return streams.watch(response, CallWatcher(writer, slot, format, capturing, self.seen_errors))
            if not kind.accepts(record := fields(response)):
                raise Unreadable(mismatch(format, record))
            reader = kind()
            reader.feed(record)
            writer.run(
                matcher.observe,
                CallerReport(slot, reader.call(), True, reader if reader.polled else None),
                capturing,
            )
        elif format in AGENT_READERS:
            if slot.sequence:
                writer.run(writer.recorder.withdraw, slot)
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
        reader = Codex(self._writer.state.codex_threads) if format == "codex" else AGENT_READERS[format]()
        return AgentWatcher(self._writer, format, reader)

    def finish(self, outcome: Outcome | None) -> Outcome | None:
        """The turn's outcome, with what its agent SDKs have said of it."""
        if self._agents:
            with suppress(RecordingError):  # the writer has marked the turn as failed
                for agent in list(self._agents.values()):
                    outcome = endings.combined(outcome, agent.finish())
        self.seen_errors.clear()
        return outcome
