"""Saved files in any of the formats, as events."""

from collections.abc import Iterable, Iterator

from turnstream.errors import TurnstreamError
from turnstream.files.call_files import CallFile
from turnstream.files.documents import Document, documents
from turnstream.model.decoding import Unreadable
from turnstream.model.events import Event, ObservationEvent, Outcome, OutcomeEvent
from turnstream.providers.agents import Report
from turnstream.providers.formats import AGENT_READERS, CALL_READERS, EXPECTED_FORMAT, mismatch

Found = Iterator[tuple[int, Event | Unreadable]]


def read_file(format: str, lines: Iterable[tuple[int, bytes]]) -> Found:
    """One file's numbered lines as valid events and problems, each with its line, in bounded memory."""
    if format in CALL_READERS:
        return _read_calls(format, documents(lines))
    if format in AGENT_READERS:
        return _read_agent(format, documents(lines))
    raise TurnstreamError(EXPECTED_FORMAT)


def _read_calls(format: str, records: Iterable[Document]) -> Found:
    kind, line = CALL_READERS[format], 0
    file = CallFile(kind)
    for line, record in records:
        if isinstance(record, Unreadable) or not kind.accepts(record):
            yield line, record if isinstance(record, Unreadable) else Unreadable(mismatch(format, record))
            yield from file.add_unreadable(line)
        else:
            yield from file.add(line, record)
    yield from file.finish(line)


def _read_agent(format: str, records: Iterable[Document]) -> Found:
    reader, line = AGENT_READERS[format](), 0
    for line, record in records:
        try:
            if isinstance(record, Unreadable):
                raise record
            if not reader.recognises(record):
                raise Unreadable(mismatch(format, record))
            for report in reader.feed(record):
                yield line, _event(report)
        except Unreadable as problem:
            reader.missed()
            yield line, problem
    for report in reader.finish():
        yield line, _event(report)


def _event(report: Report) -> Event:
    key, payload = report
    job, (session, turn) = key.job_id, key
    if isinstance(payload, Outcome):
        return OutcomeEvent(
            runtime_job_id=job, session_id=session, turn_id=turn, generation=0, outcome=payload
        )
    return ObservationEvent(
        runtime_job_id=job, session_id=session, turn_id=turn, generation=0, observation=payload
    )
