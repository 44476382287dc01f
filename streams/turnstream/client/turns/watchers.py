"""What a turn learns from the streams and the agent SDKs' messages that are passed to `observe`."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from turnstream.client.signals import raise_if_from_handler
from turnstream.client.turns.writer import RecordingError, TurnWriter
from turnstream.model.decoding import Unreadable
from turnstream.model.events import Observation, Outcome
from turnstream.providers.agents import AgentReader
from turnstream.providers.calls import CallReader
from turnstream.providers.failures import failure_cause
from turnstream.providers.fields import fields
from turnstream.providers.formats import CALL_READERS, mismatch
from turnstream.providers.http.refusals import was_refused
from turnstream.recording.matcher import CallerReport, Matcher
from turnstream.recording.slots import Slot

# The errors that a turn has lately observed, so that one that is observed again counts once.
SeenErrors = deque[BaseException]

NO_USAGE_IN_STREAM = 'saw a reply without usage; a chat stream needs stream_options={"include_usage": True}'
_SEVERAL_CALLS = "stream: expected the chunks of one call; observe each call by itself"


def unreadable(error: Exception) -> str:
    """Another's exception may quote content, so only its class is named. A signal handler's is raised."""
    if isinstance(error, Unreadable):
        return error.detail
    raise_if_from_handler(error)
    return f"reading it raised {type(error).__name__}"


class CallWatcher:
    """Fills a call's slot when its stream ends. If the turn ends first, the recorder does."""

    def __init__(
        self, writer: TurnWriter, slot: Slot, format: str, capturing: Matcher | None, seen: SeenErrors
    ) -> None:
        self._writer = writer
        self._format = format
        self._capturing = capturing
        self._seen = seen
        self._recognised = self._done = False
        self._mismatch: str | None = None
        self._begin(slot)

    def _begin(self, slot: Slot) -> None:
        self._slot = slot
        self._reader: CallReader = CALL_READERS[self._format](streaming=True)
        slot.reader = self._reader
        self._writer.run(self._writer.matcher.begin_stream, slot, self._capturing)

    def item(self, item: object) -> None:
        if self._done:
            return
        try:
            record = fields(item)
            # A stream may hold kinds of event that are newer than its reader.
            if self._reader.is_filler(record):
                return
            if self._reader.accepts(record):
                if self._recognised and self._reader.starts_anew(record) and not self._go_on_to_next():
                    return
                self._recognised = True
                self._reader.feed(record)
            elif not (self._recognised or self._mismatch):
                self._mismatch = mismatch(self._format, record)
        except RecordingError:
            raise
        except Exception as error:
            self._done = True  # the reader has missed something, whoever raised this
            self._slot.reader = None
            self._writer.run(self._writer.recorder.lose, self._slot, unreadable(error))

    def end(self, error: BaseException | None) -> None:
        if self._done:
            return
        self._done = True
        writer, reader, slot = self._writer, self._reader, self._slot
        call = reader.call()
        if error is not None:
            self._seen.append(error)
            if not reader.finished and isinstance(error, Exception):
                call.failure_cause = failure_cause(error)
                call.refused = not self._recognised and was_refused(error)
            # The stream's own error matters more than ours, and a strict turn is marked as failed anyway.
            with suppress(RecordingError):
                writer.run(writer.matcher.observe, CallerReport(slot, call, False), self._capturing)
        elif self._mismatch and not self._recognised:
            writer.run(writer.recorder.lose, slot, self._mismatch)
        else:
            if reader.finished and call.usage is None and call.failure_cause is None:
                writer.warn(NO_USAGE_IN_STREAM)
            writer.run(writer.matcher.observe, CallerReport(slot, call), self._capturing)

    def _go_on_to_next(self) -> bool:
        """Gemini's SDK calls functions by itself, and gives the replies of all its requests as one stream."""
        writer, slot = self._writer, self._slot
        self._done = True
        writer.run(
            writer.matcher.observe_part,
            CallerReport(slot, self._reader.call()),
            self._capturing,
            _SEVERAL_CALLS,
        )
        if not slot.lost:
            self._done = False
            self._begin(Slot(slot.given))
        return not slot.lost


class AgentWatcher:
    """Sends an agent SDK's snapshots, and keeps the outcomes that it reports for the turn's end."""

    def __init__(self, writer: TurnWriter, format: str, reader: AgentReader) -> None:
        self.given: dict[str, Any] = {}
        self.outcome: Outcome | None = None
        self._writer = writer
        self._format = format
        self._reader = reader
        self._sent_any = False

    def item(self, item: object) -> None:
        try:
            record = fields(item)
            if isinstance(item, Mapping | str | bytes) and not self._reader.recognises(record):
                raise Unreadable(mismatch(self._format, record))
            for _, payload in list(self._reader.feed(item)):
                self._take(payload)
        except RecordingError:
            raise
        except Exception as error:
            self._reader.missed()
            self._writer.run(self._writer.recorder.lose, None, unreadable(error))

    def end(self, error: BaseException | None) -> None:
        """More messages may come from another stream."""

    def finish(self) -> Outcome | None:
        for _, payload in self._reader.finish():
            self._take(payload)
        if not self._sent_any:  # the SDK made calls all the same, so the turn's other calls are no total
            self._send(Observation(f"{self._format}#0", scope="provider_snapshot"))
        return self.outcome

    def _take(self, payload: Observation | Outcome) -> None:
        if isinstance(payload, Outcome):
            if self.outcome:  # the SDK ran several turns within ours, and no figure of its covers them all
                payload.reported_usage = None
            self.outcome = payload
            return
        if self.outcome:
            self.outcome.reported_usage = None
        # The caller's values fill gaps. An SDK's subagents have models and windows of their own.
        if not payload.auxiliary:
            gaps = {key: value for key, value in self.given.items() if getattr(payload, key) is None}
            payload = replace(payload, **gaps)
        self._sent_any = True
        self._send(payload)

    def _send(self, snapshot: Observation) -> None:
        self._writer.run(self._writer.matcher.observe_agent, snapshot)
