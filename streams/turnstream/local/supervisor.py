"""Keeps processes running, and their logs small."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from turnstream.errors import TurnstreamError
from turnstream.local.process import Process

LOG_BYTES = 8 << 20
"""A log that has passed this size moves to `NAME.1`, over the one before."""

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30
# A process that has run for this long is restarted as promptly as the first time.
_STEADY_SECONDS = 60


@dataclass
class _Watched:
    process: Process
    launched_at: float
    pause: float = 0
    restart_at: float | None = None


class Supervisor:
    def __init__(self, tell: Callable[[str], None], clock: Callable[[], float] = time.monotonic) -> None:
        self._watched: list[_Watched] = []
        self._tell = tell
        self._clock = clock

    def watch(self, process: Process) -> None:
        self._watched.append(_Watched(process, self._clock()))

    def check(self) -> None:
        """Call it a few times a second. It never gives up on a process, and waits for none."""
        for one in self._watched:
            _trim_log(one.process)
            now = self._clock()
            if one.restart_at is None and not one.process.is_running():
                self._schedule(one, one.process.failure(f"stopped with code {one.process.exit_code}"))
            elif one.restart_at is not None and now >= one.restart_at:
                one.restart_at, one.launched_at = None, now
                try:
                    one.process.launch()
                except (TurnstreamError, OSError) as error:  # as on a full disk
                    self._schedule(one, error)

    def _schedule(self, one: _Watched, why: Exception) -> None:
        now = self._clock()
        earlier = 0 if now - one.launched_at > _STEADY_SECONDS else one.pause
        one.pause = min(max(2 * earlier, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
        one.restart_at = now + one.pause
        with suppress(OSError):  # our own output may be on the disk that is full
            self._tell(f"{why}. Starting it again in {one.pause:g} s.")


def _trim_log(process: Process) -> None:
    """The process keeps the file open and appends, so it is copied and emptied, not renamed."""
    path = process.log_path
    with suppress(OSError):
        if path.stat().st_size > LOG_BYTES:
            try:
                shutil.copyfile(path, f"{path}.1")
            finally:
                os.truncate(path, 0)
