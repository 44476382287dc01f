"""Files and folders in any format, as events."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from turnstream.errors import TurnstreamError
from turnstream.files.events import read_events
from turnstream.files.inputs import InputFile, Line, Listener, find_files
from turnstream.files.replies import read_file
from turnstream.model.decoding import Unreadable
from turnstream.model.events import Event, ObservationEvent
from turnstream.model.tool_call import ToolCall
from turnstream.providers.formats import FILE_FORMATS

Records = Iterator[tuple[Line, Event | ToolCall]]

FORMATS = ("events", *FILE_FORMATS)
_JSON_ENDINGS = (".json", ".jsonl", ".ndjson")


@dataclass(frozen=True)
class Options:
    format: str
    now_millis: int
    labels: dict[str, str] = field(default_factory=dict)
    provider: str | None = None
    # The records go to Kafka, so tool calls are wanted, and nothing that a later reading may change.
    to_send: bool = False
    trace_labels: tuple[str, ...] = ()


def read_paths(
    paths: list[Path], options: Options, listener: Listener, advance: Callable[[int], None]
) -> Records:
    """Logs and traces are read before this returns, as a turn may span files. `advance` counts them."""
    format = options.format
    if format not in FORMATS:
        raise TurnstreamError(f"--from: expected one of {', '.join(FORMATS)}")
    files = find_files(paths, _JSON_ENDINGS)
    if not files:
        listener.note(f"found no file to read as {format}")
    records = _one_by_one(files, options, listener)
    return _amended(records, options) if options.labels or options.provider else records


def _one_by_one(files: Iterable[InputFile], options: Options, listener: Listener) -> Records:
    for file in files:
        if options.format == "events":
            yield from read_events(file, listener, with_tool_calls=options.to_send)
            continue
        for number, found in read_file(options.format, file.lines()):
            if isinstance(found, Unreadable):
                listener.report((file.name, number), found.reason, found.detail)
            else:
                yield (file.name, number), found


def _amended(records: Records, options: Options) -> Records:
    """With the user's labels and provider. Only an event that was written with a provider keeps its own."""
    labels, provider, keeps_own = options.labels, options.provider, options.format == "events"
    for line, record in records:
        if labels and not isinstance(record, ToolCall):
            record.labels = record.labels | labels if record.labels else labels
        if (
            provider
            and isinstance(record, ObservationEvent)
            and not (keeps_own and record.observation.provider)
        ):
            record.observation.provider = provider
        yield line, record
