"""Reading many logs, on several cores where that pays, and recording their turns."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

from msgspec import msgpack

from turnstream.errors import TurnstreamError
from turnstream.files.inputs import InputFile
from turnstream.files.logs.lines import LogReader
from turnstream.files.logs.turns import Log, LoggedTurn
from turnstream.files.options import Options
from turnstream.model.events import Event, Observation, Outcome
from turnstream.recording.recorder import Recorder
from turnstream.tuning import prepare_child

Kind = type[LogReader[Any]]

# Starting a process takes about as long as reading this much.
_BYTES_FOR_A_PROCESS = 48 << 20
_MOST_PROCESSES = 8
_MOST_FILES_AT_ONCE = 8


def read_logs(kind: Kind, files: Sequence[InputFile], options: Options) -> Iterator[Log]:
    """Each file's, in order."""
    processes = min(
        _cores(), _MOST_PROCESSES, len(files), sum(file.size for file in files) // _BYTES_FOR_A_PROCESS
    )
    if processes < 2 or not all(file.path.is_file() for file in files):
        yield from (_read_log(kind, options, file) for file in files)
        return
    # Not by fork, since this process may have threads by now.
    pool = ProcessPoolExecutor(processes, get_context("spawn"), prepare_child)
    try:
        # A few large files must not all go to one process.
        at_once = min(_MOST_FILES_AT_ONCE, 1 + len(files) // (32 * processes))
        packed = pool.map(partial(_read_packed, kind, options), files, chunksize=at_once)
        yield from map(msgpack.Decoder(Log).decode, packed)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _read_log(kind: Kind, options: Options, file: InputFile) -> Log:
    try:
        return kind(file, options.now_millis).read(file.raw_lines())
    except TurnstreamError as error:
        if not file.in_folder:
            raise
        # The agent deletes and compresses its old logs, perhaps just now.
        return Log(problems=[(1, str(error))] if file.path.exists() else [])


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _read_packed(kind: Kind, options: Options, file: InputFile) -> bytes:
    """It also accounts, which costs nearly as much as reading. Few turns are changed by another file."""
    log = _read_log(kind, options, file)
    if options.summarizer:
        for turn in log.turns:
            events = events_of(turn, to_send=False)
            for event in events if options.labels or options.provider else ():
                options.amend(event)
            turn.summary = None if turn.hides_calls else options.summarizer(events)
    return msgpack.encode(log)


def events_of(turn: LoggedTurn, *, to_send: bool) -> list[Event]:
    """With `to_send`, only those that no later line of the log can change."""
    ids = {"runtime_job_id": turn.job_id, "session_id": turn.session_id, "turn_id": turn.turn_id}
    recorder = Recorder({**ids, "generation": 0, "parent_job_id": turn.parent_job_id})
    for logged in turn.calls[:-1] if to_send and turn.last_call_is_open else turn.calls:
        logged.call.id = logged.id
        recorder.record(logged.call, _given_window(logged.window) if logged.window else None, logged.at)
    if turn.hides_calls:
        recorder.snapshot(Observation("exec", scope="provider_snapshot"))
    if status := turn.status or (None if to_send else turn.pending_status):
        if not turn.is_whole:
            recorder.doubt()
        recorder.end(Outcome(status, None, None, turn.failure_cause, turn.reported_usage), turn.ended_at)
    return recorder.take_events()


def _given_window(tokens: int) -> dict[str, object]:
    return {"context_limit_tokens": tokens, "context_window_source": "provider_reported"}
