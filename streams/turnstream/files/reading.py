"""Files and folders in any format, as events."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

from turnstream.errors import TurnstreamError
from turnstream.files.events import read_events
from turnstream.files.finding import LOG_FORMATS, find_files, usual_folders
from turnstream.files.inputs import InputFile, Line, ProblemListener
from turnstream.files.logs.claude_code import Transcript
from turnstream.files.logs.codex import CodexLog, first_lines
from turnstream.files.logs.codex_exec import with_shares
from turnstream.files.logs.reading import Kind, events_of, read_logs
from turnstream.files.logs.turns import Log, merged
from turnstream.files.memory import Memory
from turnstream.files.options import Options
from turnstream.files.replies import read_file
from turnstream.model.decoding import Unreadable
from turnstream.model.events import Event
from turnstream.model.summary import Summary
from turnstream.model.tool_call import ToolCall
from turnstream.providers.formats import FILE_FORMATS

Records = Iterator[tuple[Line, Event | ToolCall | Summary[int]]]

FORMATS = ("events", *FILE_FORMATS, "claude-code", "otlp")


def read_paths(
    paths: list[Path],
    options: Options,
    listener: ProblemListener,
    advance: Callable[[int], None],
    memory: Memory | None = None,
) -> Records:
    """Logs and traces are read before this returns, as a turn may span files. `advance` counts them.

    With no path, logs are read from their usual folders. `memory` is that of earlier readings.
    """
    if not set(options.formats) <= set(FORMATS):
        raise TurnstreamError(f"--from: expected one of {', '.join(FORMATS)}")
    if len(options.formats) > 1 and not set(options.formats) <= set(LOG_FORMATS):
        raise TurnstreamError(f"--from: expected one format; only {' and '.join(LOG_FORMATS)} go together")
    memory = {} if memory is None else memory
    found = {format: _files(paths, format, options, listener) for format in options.formats}
    if not (paths or any(found.values())):
        folders = ", ".join(str(folder) for format in found for folder in usual_folders(format))
        raise TurnstreamError(f"found no log in {folders}; name the folder that has them")
    each = [_read(format, files, options, listener, advance, memory) for format, files in found.items()]
    records = each[0] if len(each) == 1 else chain(*each)
    return _amended(records, options) if options.labels or options.provider else records


def _files(paths: list[Path], format: str, options: Options, listener: ProblemListener) -> list[InputFile]:
    files = find_files(paths or filter(Path.is_dir, usual_folders(format)), format, listener)
    if len(options.formats) > 1:
        files = [file for file in files if file.in_folder or _log_format(file) == format]
    if not files:
        listener.note(f"found no file to read as {format}")
    return files


def _log_format(file: InputFile) -> str:
    if not file.path.is_file():
        raise TurnstreamError("--from: expected one format for a pipe, which can be read only once")
    return "codex" if first_lines(file.lines())[1] else "claude-code"


def _read(
    format: str,
    files: list[InputFile],
    options: Options,
    listener: ProblemListener,
    advance: Callable[[int], None],
    memory: Memory,
) -> Records:
    if format == "claude-code":
        return _logged(_read_logs(Transcript, files, options, listener, advance), options, memory)
    if format == "codex":
        return _codex(files, options, listener, advance, memory)
    if format == "otlp":
        return _traces(files, options, listener, advance)
    if format == "events":
        return chain.from_iterable(read_events(file, listener, options.to_send) for file in files)
    return chain.from_iterable(
        _replies(format, file, file.lines(), listener, memory, options.provider) for file in files
    )


def _replies(
    format: str,
    file: InputFile,
    lines: Iterable[tuple[int, bytes]],
    listener: ProblemListener,
    memory: Memory,
    provider: str | None = None,
) -> Records:
    for number, found in read_file(format, lines, memory, provider):
        if isinstance(found, Unreadable):
            listener.report((file.name, number), found.reason, found.detail)
        else:
            yield (file.name, number), found


def _read_logs(
    kind: Kind,
    files: list[InputFile],
    options: Options,
    listener: ProblemListener,
    advance: Callable[[int], None],
) -> list[Log]:
    logs = []
    for log, file in zip(read_logs(kind, files, options), files, strict=True):
        logs.append(_reported(log, file, listener))
        advance(1)
    if files and not any(log.turns or log.problems for log in logs):
        listener.note(f"found no {kind.FORMAT} log with a model call in it")
    return logs


def _reported(log: Log, file: InputFile, listener: ProblemListener) -> Log:
    for number, detail in log.problems:
        listener.report((file.name, number), "invalid", detail)
    return log


def _logged(logs: list[Log], options: Options, memory: Memory) -> Records:
    """A turn may come from several files, so a message about one of its events names its job."""
    for turn in with_shares(merged(logs, memory if options.to_send else None), memory):
        if summary := turn.summary:
            summary.session_id, summary.parent_job_id = turn.session_id, turn.parent_job_id
            yield (turn.job_id, 1), summary
            continue
        for number, event in enumerate(events_of(turn, to_send=options.to_send), 1):
            yield (turn.job_id, number), event


def _codex(
    files: list[InputFile],
    options: Options,
    listener: ProblemListener,
    advance: Callable[[int], None],
    memory: Memory,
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
                _replies("codex", file, file.lines() if is_saved else chain(head, lines), listener, memory)
            )
    logs += _read_logs(CodexLog, saved_logs, options, listener, advance)
    return chain(_logged(logs, options, memory), *notifications)


def _traces(
    files: list[InputFile], options: Options, listener: ProblemListener, advance: Callable[[int], None]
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
        elif isinstance(record, Summary):
            record.labels = record.labels | options.labels
        yield line, record
