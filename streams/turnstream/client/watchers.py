"""What a turn learns from the items of a stream, or from an agent SDK's messages."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from turnstream.client.ledger import Ledger, Place, RecordingError
from turnstream.model.decoding import Unreadable
from turnstream.model.events import Observation, Outcome
from turnstream.providers.agents import AgentReader, Report
from turnstream.providers.calls import CallReader
from turnstream.providers.failures import failure_cause
from turnstream.providers.fields import fields
from turnstream.providers.formats import mismatch

# The errors that a turn has lately observed, so that one that also ends the turn is not counted again.
SeenErrors = deque[BaseException]


def unreadable(error: Exception) -> str:
    """Another's exception may quote content, so only its class is named."""
    return error.detail if isinstance(error, Unreadable) else f"reading it raised {type(error).__name__}"


class CallWatcher:
    """Fills a call's place when its stream ends. If the turn ends first, the ledger does."""

    def __init__(
        self, ledger: Ledger, place: Place, format: str, reader: CallReader, seen: SeenErrors
    ) -> None:
        self._ledger = ledger
        self._place = place
        self._format = format
        self._reader = place.stream = reader
        self._seen = seen
        self._recognised = self._done = False
        self._mismatch: str | None = None

    def item(self, item: object) -> None:
        if self._done:
            return
        try:
            record = fields(item)
            # A stream may hold kinds of event that are newer than its reader.
            if self._reader.is_filler(record):
                return
            if self._reader.accepts(record):
                if self._recognised and self._reader.starts_anew(record):
                    raise Unreadable("stream: expected the chunks of one call; observe each call by itself")
                self._recognised = True
                self._reader.feed(record)
            elif not (self._recognised or self._mismatch):
                self._mismatch = mismatch(self._format, record)
        except Exception as error:
            self._done = True
            self._ledger.lose(self._place, unreadable(error))

    def end(self, error: BaseException | None) -> None:
        if self._done:
            return
        self._done = True
        call = self._reader.call()
        if error is not None:
            self._seen.append(error)
            # The stream's own error matters more than ours, and a strict turn is marked as failed anyway.
            with suppress(Exception):
                if not self._reader.finished and isinstance(error, Exception):
                    call.failure_cause = failure_cause(error)
                self._ledger.record(self._place, call)
        elif self._mismatch and not self._recognised:
            self._ledger.lose(self._place, self._mismatch)
        else:
            if self._reader.finished and call.usage is None and call.failure_cause is None:
                self._ledger.warn('saw a stream without usage; a chat stream needs "include_usage"')
            self._ledger.record(self._place, call)


class AgentWatcher:
    """Sends an agent SDK's snapshots, and keeps the outcomes that it reports for the turn's end."""

    def __init__(self, ledger: Ledger, format: str, reader: AgentReader) -> None:
        self.given: dict[str, Any] = {}
        self.outcome: Outcome | None = None
        self._ledger = ledger
        self._format = format
        self._reader = reader
        self._sent_any = False

    def item(self, item: object) -> None:
        try:
            record = fields(item)
            if isinstance(item, Mapping | str | bytes) and not self._reader.recognises(record):
                raise Unreadable(mismatch(self._format, record))
            for report in list(self._reader.feed(item)):
                self._take(report)
        except RecordingError:
            raise
        except Exception as error:
            self._reader.missed()
            self._ledger.lose(self._ledger.take_place(), unreadable(error))

    def end(self, error: BaseException | None) -> None:
        """More messages may come from another stream."""

    def finish(self) -> Outcome | None:
        for report in self._reader.finish():
            self._take(report)
        if not self._sent_any:  # the SDK made calls all the same, so the turn's other calls are no total
            self._ledger.record_snapshot(Observation(f"{self._format}#0", scope="provider_snapshot"))
        return self.outcome

    def _take(self, report: Report) -> None:
        _, payload = report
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
        self._ledger.record_snapshot(payload)
