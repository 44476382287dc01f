"""A file of a model API's responses or stream chunks, as one turn."""

import json
from collections import deque
from collections.abc import Iterator
from datetime import datetime
from hashlib import sha256
from typing import Any

from turnstream.model.events import Event, FailureCause, ObservationEvent, Outcome, OutcomeEvent
from turnstream.model.limits import MAX_OBSERVATIONS
from turnstream.model.times import LATEST, to_datetime
from turnstream.providers.calls import Call, CallReader, made_up_id
from turnstream.providers.fields import Fields, count
from turnstream.providers.repeats import SeenCalls, judge_repeat

# How many later calls may start before a stream that has not ended counts as cut.
_MOST_OPEN = 1000


class _Entry:
    """A call that is being read, or, without a reader, a line that could not be."""

    def __init__(self, line: int, reader: CallReader | None) -> None:
        self.line = line
        self.reader = reader
        self.id: str | None = None
        self.digest = sha256()


class CallFile:
    """Sorts records into calls, and gives their events in the order in which the calls began."""

    def __init__(self, kind: type[CallReader]) -> None:
        self._kind = kind
        self._open: deque[_Entry] = deque()
        self._by_id: dict[str, _Entry] = {}
        self._latest: _Entry | None = None
        self._unnamed: list[tuple[_Entry, Call]] = []
        self._job_id: str | None = None
        self._seen: SeenCalls = {}
        # Some records could be one call or two. They count as one, and the turn has no total.
        self._in_doubt = False
        self._calls = self._observations = 0
        self._cause: FailureCause | None = None
        self._time: datetime | None = None

    def add(self, line: int, record: Fields) -> Iterator[tuple[int, Event]]:
        if self._kind.is_filler(record):
            return
        id = self._kind.id_of(record)
        entry = self._by_id.get(id) if id else self._latest
        if not (entry and entry.reader and not entry.reader.closed and entry.reader.continues_with(record)):
            entry = _Entry(line, self._kind())
            self._open.append(entry)
            if id:
                entry.id, self._by_id[id] = id, entry
        assert entry.reader
        self._in_doubt |= entry.reader.may_be_another(record)
        # Once a call has been counted, chunks that are added to the file must not rename its job.
        if self._job_id is None and entry.id is None and not entry.reader.call().usage:
            entry.digest.update(json.dumps(record, sort_keys=True).encode())
        entry.reader.feed(record)
        self._latest = entry
        yield from self._release(_MOST_OPEN)

    def add_unreadable(self, line: int) -> Iterator[tuple[int, Event]]:
        """It may have been a call, so it counts as one whose usage is unknown."""
        self._open.append(_Entry(line, None))
        yield from self._release(_MOST_OPEN)

    def finish(self, line: int) -> Iterator[tuple[int, Event]]:
        """The rest and the outcome. A file without any response is no turn."""
        yield from self._release(0)
        if readable := next((entry for entry, _ in self._unnamed if entry.reader), None):
            yield from self._name(readable)
        if self._job_id:
            outcome = Outcome("failed" if self._cause else "completed", self._observations, None, self._cause)
            if self._in_doubt:
                outcome.status = "uncertain"
            yield line, OutcomeEvent(**self._envelope(self._time), outcome=outcome)

    def _release(self, keep: int) -> Iterator[tuple[int, Event]]:
        while self._open and (
            len(self._open) > keep or not self._open[0].reader or self._open[0].reader.closed
        ):
            entry = self._open.popleft()
            if entry.id and self._by_id.get(entry.id) is entry:
                del self._by_id[entry.id]
            if entry is self._latest:
                self._latest = None
            call = entry.reader.call() if entry.reader else Call()
            if self._job_id:
                yield from self._events(entry, call)
                continue
            # Many files may start with the same error, so one of those cannot name the job.
            if len(self._unnamed) <= MAX_OBSERVATIONS or call.id or call.usage:
                self._unnamed.append((entry, call))
            if call.id or call.usage:
                yield from self._name(entry)

    def _name(self, first: _Entry) -> Iterator[tuple[int, Event]]:
        self._job_id = first.id or first.digest.hexdigest()[:32]
        for entry, call in self._unnamed:
            yield from self._events(entry, call)
        self._unnamed.clear()

    def _events(self, entry: _Entry, call: Call) -> Iterator[tuple[int, Event]]:
        id = call.id
        if id and id in self._seen:
            if (verdict := judge_repeat(self._seen, id, call)) != "another":
                self._in_doubt |= verdict == "doubtful"
                return
            id = None
        elif id and self._calls < MAX_OBSERVATIONS:
            self._seen[id] = call
        self._calls += 1
        id = id or made_up_id(self._calls)
        if entry.reader:
            self._cause = call.failure_cause
        created = count(call.created) or 0
        millis = 1000 * created if 1000 * created <= LATEST else created  # some servers give milliseconds
        time = to_datetime(millis) if 0 < millis <= LATEST else None
        self._time = time or self._time
        for observation in call.observations(id, self._calls):
            self._observations += 1
            yield entry.line, ObservationEvent(**self._envelope(self._time), observation=observation)

    def _envelope(self, time: datetime | None) -> dict[str, Any]:
        ids = dict.fromkeys(("runtime_job_id", "session_id", "turn_id"), self._job_id)
        return {**ids, "generation": 0, "occurred_at": time}
