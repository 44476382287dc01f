"""Saved files in any of the formats, as events."""

from collections.abc import Iterable, Iterator

from turnstream.errors import TurnstreamError
from turnstream.files.call_files import CallFile
from turnstream.files.documents import Document, documents
from turnstream.files.memory import Memory
from turnstream.model.decoding import Unreadable
from turnstream.model.events import Event, Outcome
from turnstream.providers.agents import Recent, Report, TurnKey
from turnstream.providers.formats import AGENT_READERS, CALL_READERS, EXPECTED_FORMAT, mismatch
from turnstream.recording.recorder import Recorder

Found = Iterator[tuple[int, Event | Unreadable]]


def read_file(
    format: str, lines: Iterable[tuple[int, bytes]], memory: Memory | None = None, provider: str | None = None
) -> Found:
    """One file's numbered lines as valid events and problems, each with its line, in bounded memory.

    Files that share a `memory` are told apart even if their first replies have the same id.
    """
    if format in CALL_READERS:
        return _read_calls(format, documents(lines), {} if memory is None else memory, provider)
    if format in AGENT_READERS:
        return _read_agent(format, documents(lines))
    raise TurnstreamError(EXPECTED_FORMAT)


def _read_calls(format: str, records: Iterable[Document], memory: Memory, provider: str | None) -> Found:
    kind, line = CALL_READERS[format], 0
    file = CallFile(kind, memory, provider)
    for line, record in records:
        if isinstance(record, Unreadable) or not kind.accepts(record):
            yield line, record if isinstance(record, Unreadable) else Unreadable(mismatch(format, record))
            yield from file.add_unreadable(line)
        else:
            yield from file.add(line, record)
    yield from file.finish(line)


def _read_agent(format: str, records: Iterable[Document]) -> Found:
    reader, line = AGENT_READERS[format](), 0
    recorders = Recent[TurnKey, Recorder]()
    for line, record in records:
        try:
            if isinstance(record, Unreadable):
                raise record
            if not reader.recognises(record):
                raise Unreadable(mismatch(format, record))
            for report in reader.feed(record):
                yield from ((line, event) for event in _recorded(recorders, report))
        except Unreadable as problem:
            reader.missed()
            yield line, problem
    for report in reader.finish():
        yield from ((line, event) for event in _recorded(recorders, report))


def _recorded(recorders: Recent[TurnKey, Recorder], report: Report) -> list[Event]:
    key, payload = report
    recorder = recorders.pop(key, None) or Recorder(key.envelope)
    if isinstance(payload, Outcome):
        recorder.end(payload)
    else:
        recorder.snapshot(payload)
        recorders[key] = recorder
    return recorder.take_events()
