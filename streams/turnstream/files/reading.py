"""Files and folders in any format, as events."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

from turnstream.errors import TurnstreamError
from turnstream.files.events import read_events
from turnstream.files.inputs import InputFile, Line, Listener, find_files
from turnstream.files.logs.claude_code import Transcript
from turnstream.files.logs.codex import CodexLog, first_lines, with_shares
from turnstream.files.logs.reading import Kind, events_of, read_logs
from turnstream.files.logs.turns import Log, merged
from turnstream.files.options import Options
from turnstream.files.replies import read_file
from turnstream.model.decoding import Unreadable
from turnstream.model.events import Event
from turnstream.model.summary import Summary
from turnstream.model.tool_call import ToolCall
from turnstream.providers.formats import FILE_FORMATS

Records = Iterator[tuple[Line, Event | ToolCall | Summary[int]]]

FORMATS = ("events", *FILE_FORMATS, "claude-code", "otlp")
_JSON_ENDINGS = (".json", ".jsonl", ".ndjson")
_ENDINGS = {
    "claude-code": (".jsonl",),
    "codex": (*_JSON_ENDINGS, ".jsonl.zst"),
    "otlp": (*_JSON_ENDINGS, ".pb", ".binpb"),
}
_LOGS = ("claude-code", "codex")


def read_paths(
    paths: list[Path], options: Options, listener: Listener, advance: Callable[[int], None]
) -> Records:
    """Logs and traces are read before this returns, as a turn may span files. `advance` counts them."""
    format = options.format
    if format not in FORMATS:
        raise TurnstreamError(f"--from: expected one of {', '.join(FORMATS)}")
    files = find_files(paths, _ENDINGS.get(format, _JSON_ENDINGS), private=format in _LOGS)
    if not files:
        listener.note(f"found no file to read as {format}")
    records: Records
    if format == "claude-code":
        records = _logged(_read_logs(Transcript, files, options, listener, advance), options)
    elif format == "codex":
        records = _codex(files, options, listener, advance)
    elif format == "otlp":
        records = _traces(files, options, listener, advance)
    elif format == "events":
        records = chain.from_iterable(read_events(file, listener, options.to_send) for file in files)
    else:
        records = chain.from_iterable(_replies(format, file, file.lines(), listener) for file in files)
    return _amended(records, options) if options.labels or options.provider else records


def _replies(format: str, file: InputFile, lines: Iterable[tuple[int, bytes]], listener: Listener) -> Records:
    for number, found in read_file(format, lines):
        if isinstance(found, Unreadable):
            listener.report((file.name, number), found.reason, found.detail)
        else:
            yield (file.name, number), found


def _read_logs(
    kind: Kind, files: list[InputFile], options: Options, listener: Listener, advance: Callable[[int], None]
) -> list[Log]:
    logs = []
    for log, file in zip(read_logs(kind, files, options), files, strict=True):
        logs.append(_reported(log, file, listener))
        advance(1)
    if files and not any(log.turns or log.problems for log in logs):
        listener.note(f"found no {kind.FORMAT} log with a model call in it")
    return logs


def _reported(log: Log, file: InputFile, listener: Listener) -> Log:
    for number, detail in log.problems:
        listener.report((file.name, number), "invalid", detail)
    return log


def _logged(logs: list[Log], options: Options) -> Records:
    """A turn may come from several files, so a message about one of its events names its job."""
    for turn in with_shares(merged(logs)):
        if summary := turn.summary:
            summary.session_id, summary.parent_job_id = turn.session_id, turn.parent_job_id
            yield (turn.job_id, 1), summary
            continue
        for number, event in enumerate(events_of(turn, to_send=options.to_send), 1):
            yield (turn.job_id, number), event


def _codex(
    files: list[InputFile], options: Options, listener: Listener, advance: Callable[[int], None]
) -> Records:
    saved_logs, logs, notifications = [], [], []
    for file in files:
        is_saved, lines = file.path.is_file(), file.lines()
        try:
            head, kind = first_lines(lines)
        except TurnstreamError:
            if not file.in_folder:
                raise
            head, kind = [], None  # reading it as a log says what is wrong
        if is_saved and (kind == "log" or (kind is None and file.in_folder)):
            saved_logs.append(file)
        elif kind == "log":  # a pipe, which can be read only once
            whole_lines = ((number, line + b"\n") for number, line in chain(head, lines))
            logs.append(_reported(CodexLog(file, options.now_millis).read(whole_lines), file, listener))
        else:
            notifications.append(
                _replies("codex", file, file.lines() if is_saved else chain(head, lines), listener)
            )
    logs += _read_logs(CodexLog, saved_logs, options, listener, advance)
    return chain(_logged(logs, options), *notifications)


def _traces(
    files: list[InputFile], options: Options, listener: Listener, advance: Callable[[int], None]
) -> Records:
    # Protobuf is slow to import.
    from turnstream.files.exports import SavedExports
    from turnstream.traces.assembly import ROOTLESS_MILLIS

    exports = SavedExports(options.trace_labels)
    for file in files:
        with file.open() as opened:
            for number, problem in exports.add(opened):
                listener.report((file.name, number), problem.reason, problem.detail)
        advance(1)
    records = exports.records(options.now_millis - ROOTLESS_MILLIS if options.to_send else None)
    wanted = (one for one in records if options.to_send or not isinstance(one, ToolCall))
    return ((("traces", number), record) for number, record in enumerate(wanted, 1))


def _amended(records: Records, options: Options) -> Records:
    for line, record in records:
        if isinstance(record, Event):
            options.amend(record)
        yield line, record
