"""Reading many logs, on several cores where that pays, and recording their turns."""

import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

from msgspec import msgpack

from turnstream.errors import TurnstreamError
from turnstream.files.inputs import InputFile
from turnstream.files.logs.lines import LogReader
from turnstream.files.logs.turns import Log, LoggedTurn
from turnstream.model.events import Event, Observation, Outcome
from turnstream.recording.recorder import Recorder

Kind = type[LogReader[Any]]

# Starting a process takes about as long as reading this much.
_BYTES_FOR_A_PROCESS = 48 << 20
_MOST_PROCESSES = 8
_FILES_AT_ONCE = 4


def read_logs(
    kind: Kind, files: Sequence[InputFile], now_millis: int, meanwhile: Callable[[], object]
) -> Iterator[Log]:
    """Each file's, in order. `meanwhile` is work for this process while others read."""
    processes = min(
        _cores(), _MOST_PROCESSES, len(files), sum(file.size for file in files) // _BYTES_FOR_A_PROCESS
    )
    if processes < 2 or not all(file.path.is_file() for file in files):
        yield from (read_log(kind, now_millis, file) for file in files)
        return
    # Not by fork, since this process may have threads by now.
    pool = ProcessPoolExecutor(processes, get_context("spawn"), _leave_interrupts_to_the_parent)
    try:
        packed = pool.map(partial(_read_packed, kind, now_millis), files, chunksize=_FILES_AT_ONCE)
        meanwhile()
        yield from map(msgpack.Decoder(Log).decode, packed)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def read_log(kind: Kind, now_millis: int, file: InputFile) -> Log:
    try:
        return kind(file, now_millis).read(file.raw_lines())
    except TurnstreamError as error:
        if not file.in_folder:
            raise
        # The agent deletes and compresses its old logs, perhaps just now.
        return Log(problems=[(1, str(error))] if file.path.exists() else [])


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _read_packed(kind: Kind, now_millis: int, file: InputFile) -> bytes:
    return msgpack.encode(read_log(kind, now_millis, file))


def _leave_interrupts_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def events_of(turn: LoggedTurn, *, to_send: bool) -> list[Event]:
    """With `to_send`, only those that no later line of the log can change."""
    ids = {"runtime_job_id": turn.job_id, "session_id": turn.session_id, "turn_id": turn.turn_id}
    recorder = Recorder({**ids, "generation": 0, "parent_job_id": turn.parent_job_id})
    for logged in turn.calls[:-1] if to_send and turn.last_call_is_open else turn.calls:
        logged.call.id = logged.id
        window = {"context_limit_tokens": logged.window, "context_window_source": "provider_reported"}
        recorder.record(logged.call, window if logged.window else None, logged.at)
    if turn.hides_calls:
        recorder.snapshot(Observation("exec", scope="provider_snapshot"))
    if status := turn.status or (None if to_send else turn.pending_status):
        if not turn.is_whole:
            recorder.doubt()
        recorder.end(Outcome(status, None, None, turn.failure_cause, turn.reported_usage), turn.ended_at)
    return recorder.take_events()
