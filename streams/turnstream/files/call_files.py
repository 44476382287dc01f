"""A file of a model API's responses or stream chunks, as one turn."""

import json
from collections import deque
from collections.abc import Iterator
from datetime import datetime
from hashlib import sha256

from turnstream.files.memory import Memory
from turnstream.model.events import Event
from turnstream.model.limits import MAX_OBSERVATIONS
from turnstream.model.times import LATEST, to_datetime
from turnstream.providers.agents import TurnKey
from turnstream.providers.calls import CallReader
from turnstream.providers.fields import Fields, count
from turnstream.recording.recorder import Recorder
from turnstream.recording.slots import Slot

# How many later calls may start before a stream that has not ended counts as cut.
_MOST_OPEN = 1000


Numbered = Iterator[tuple[int, Event]]


class _Entry:
    """A call that is being read, or, without a reader, a line that could not be."""

    def __init__(self, line: int, reader: CallReader | None, id: str | None = None) -> None:
        self.line = line
        self.reader = reader
        self.id = id
        # A stream whose id changes is also found under the latest one.
        self.latest_id = id
        self.digest = sha256()


class CallFile:
    """Sorts records into calls, and gives their events in the order in which the calls began."""

    def __init__(self, kind: type[CallReader], memory: Memory, provider: str | None) -> None:
        # A cost that a reply states counts only if its provider stated it.
        self._given = {"provider": provider} if provider else {}
        self._memory = memory
        self._kind = kind
        self._open: deque[_Entry] = deque()
        self._by_id: dict[str | None, _Entry] = {}
        self._latest: _Entry | None = None
        # The recorder needs the job's id, which the first response gives. What comes before that waits.
        self._recorder: Recorder | None = None
        self._unnamed: list[_Entry] = []
        # Some records could be one call or two. They count as one, and the turn has no total.
        self._in_doubt = False
        self._time: datetime | None = None

    def add(self, line: int, record: Fields) -> Numbered:
        if self._kind.is_filler(record):
            return
        id = self._kind.id_of(record)
        entry = self._continued_by(record, id)
        if entry is None:
            self._open.append(entry := _Entry(line, self._kind(), id))
            if id:
                self._by_id[id] = entry
        assert entry.reader
        self._in_doubt |= entry.reader.may_be_another(record)
        # Once a call has been counted, chunks that are added to the file must not rename its job.
        if self._recorder is None and entry.id is None and not entry.reader.call().usage:
            entry.digest.update(json.dumps(record, sort_keys=True).encode())
        entry.reader.feed(record)
        self._latest = entry
        yield from self._release(_MOST_OPEN)

    def add_unreadable(self, line: int) -> Numbered:
        """It may have been a call, so the turn has no total."""
        self._open.append(_Entry(line, None))
        yield from self._release(_MOST_OPEN)

    def finish(self, line: int) -> Numbered:
        """The rest and the outcome. A file without any response is no turn."""
        yield from self._release(0)
        if readable := next((entry for entry in self._unnamed if entry.reader), None):
            yield from self._name(readable)
        if recorder := self._recorder:
            if self._in_doubt:
                recorder.doubt()
            recorder.end(at=self._time)
            yield from ((line, event) for event in recorder.take_events())

    def _continued_by(self, record: Fields, id: str | None) -> _Entry | None:
        known = self._by_id.get(id)
        entry = known or self._latest
        if not (entry and entry.reader) or entry.reader.closed:
            return None
        if known or not id:
            return entry if entry.reader.continues_with(record) else None
        if not entry.reader.adopts(record):
            return None
        if entry.latest_id != entry.id:
            self._forget(entry.latest_id, entry)
        entry.latest_id, self._by_id[id] = id, entry
        return entry

    def _forget(self, id: str | None, entry: _Entry) -> None:
        if self._by_id.get(id) is entry:
            del self._by_id[id]

    def _release(self, keep: int) -> Numbered:
        while self._open and (
            len(self._open) > keep or not self._open[0].reader or self._open[0].reader.closed
        ):
            entry = self._open.popleft()
            self._forget(entry.id, entry)
            self._forget(entry.latest_id, entry)
            if entry is self._latest:
                self._latest = None
            if self._recorder:
                yield from self._record(self._recorder, entry)
            # Many files may start with the same error, so one of those cannot name the job.
            elif entry.reader and ((call := entry.reader.call()).id or call.usage):
                self._unnamed.append(entry)
                yield from self._name(entry)
            elif len(self._unnamed) <= MAX_OBSERVATIONS:
                self._unnamed.append(entry)
            else:
                self._in_doubt = True

    def _name(self, first: _Entry) -> Numbered:
        job_id = first.id or first.digest.hexdigest()[:32]
        # Some servers give every reply the same id.
        created = first.id and first.reader and count(first.reader.call().created)
        if created and self._memory.setdefault(f"created/{job_id}", str(created)) != str(created):
            job_id = TurnKey(job_id, str(created)).job_id
        ids = dict.fromkeys(("runtime_job_id", "session_id", "turn_id"), job_id)
        self._recorder = Recorder({**ids, "generation": 0})
        for entry in self._unnamed:
            yield from self._record(self._recorder, entry)
        self._unnamed.clear()

    def _record(self, recorder: Recorder, entry: _Entry) -> Numbered:
        if entry.reader is None:
            recorder.lose(None, "unreadable")
        else:
            self._time = _time_of(entry.reader.call().created) or self._time
            recorder.begin(slot := Slot(self._given))
            recorder.finish_reading(slot, entry.reader, self._time)
        recorder.problems.clear()  # the events show each of them to whoever accounts for the file
        for event in recorder.take_events():
            yield entry.line, event


def _time_of(created: object) -> datetime | None:
    number = count(created) or 0
    millis = 1000 * number if 1000 * number <= LATEST else number  # some servers give milliseconds
    return to_datetime(millis) if 0 < millis <= LATEST else None
