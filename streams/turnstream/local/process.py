"""A child process that cannot outlive its parent."""

import contextlib
import os
import re
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from turnstream.errors import TurnstreamError

# Leads the child's process group and kills it when its input closes, as it does however the parent ends.
# It ignores the hang-up that an orphaned group gets when one of its members is frozen.
_WATCHDOG = ("/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0")
# Java's stack frames, and the advice that Maven appends to every error.
_NOISE = re.compile(r"\s+(at |\.\.\. \d+ )|\[ERROR\]\s*($|To see|Re-run|For more|\[Help)")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_COMPLAINT = re.compile(r"error|exception|fatal|failed", re.IGNORECASE)


class Service(ABC):
    """Something that runs in the background. Starting has two steps, so that several can start at once."""

    @abstractmethod
    def launch(self) -> None:
        """Begin to start, unless running."""

    @abstractmethod
    def wait_ready(self) -> None:
        """Block until it serves, or raise TurnstreamError."""

    @abstractmethod
    def stop(self) -> object:
        """Shut down in good order. Does nothing unless running."""

    @abstractmethod
    def kill(self) -> None:
        """End at once, as in a crash. Does nothing unless running."""

    def start(self) -> Self:
        """Return once it serves. A start that fails or is interrupted leaves nothing running."""
        try:
            self.launch()
            self.wait_ready()
        except BaseException:
            self.kill()
            raise
        return self

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        try:
            self.stop()
        finally:
            self.kill()  # A second Ctrl-C cuts the orderly stop short.


class Process(Service):
    """A restartable command. Its output is appended to `log`; `environment` adds to the parent's.

    It runs in a process group of its own, so Ctrl-C reaches only the parent, which chooses the order
    of stopping. Whatever it spawns ends with it.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        log: Path,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.command = command
        self.log_path = log
        self.environment = dict(environment or {})
        self._child: subprocess.Popen[bytes] | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._log_offset = 0

    @property
    def pid(self) -> int:
        if self._child is None:
            raise TurnstreamError(f"{self.name} has no process id; start it first.")
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        """None until it has ended; negative when a signal ended it."""
        return self._child.poll() if self._child else None

    def is_running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def launch(self) -> None:
        if self.is_running():
            return
        self.kill()  # An earlier run that ended by itself still has its watchdog.
        try:
            self.log_path.parent.mkdir(parents=True, exist_ok=True)
            with self.log_path.open("ab") as log:
                self._log_offset = log.tell()
                self._watchdog = subprocess.Popen(
                    _WATCHDOG, stdin=subprocess.PIPE, stdout=log, stderr=log, process_group=0
                )
                self._child = subprocess.Popen(
                    self.command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env={**os.environ, **self.environment},
                    process_group=self._watchdog.pid,
                )
        except OSError as error:
            self.kill()
            raise TurnstreamError(f"{self.name} could not be run: {error}") from error

    def wait_ready(self) -> None:
        """A plain command is ready once launched."""

    def wait_until(self, ready: Callable[[], object], timeout: float = 120) -> None:
        """Block until `ready()` is true. Raises as soon as the process exits, or at the timeout."""
        deadline = time.monotonic() + timeout
        while self.is_running():
            if ready():
                return
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready after {timeout:g} s")
            time.sleep(0.05)
        raise self.failure(f"exited with code {self.exit_code} before it was ready")

    def wait(self, timeout: float | None = None) -> int:
        """Block until it ends by itself, and return its exit code."""
        if self._child is None:
            raise TurnstreamError(f"{self.name} cannot be waited for; start it first.")
        try:
            return self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            raise self.failure(f"was still running after {timeout:g} s") from None

    def run(self) -> None:
        """Run to the end, and raise unless it succeeds."""
        with self:
            if code := self.wait():
                raise self.failure(f"failed with code {code}")

    def stop(self, timeout: float = 30) -> int | None:
        """Send SIGTERM, then SIGKILL after `timeout` seconds. Returns the exit code."""
        try:
            if self._child:
                self._child.terminate()
                self._child.send_signal(signal.SIGCONT)  # A frozen process cannot act on SIGTERM.
                self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.kill()
        return self.exit_code

    def kill(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()
        if self._watchdog:
            # The watchdog is not yet reaped, so its id cannot have passed to another group.
            watchdog, self._watchdog = self._watchdog, None
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(watchdog.pid, signal.SIGKILL)
            watchdog.communicate()

    def output(self) -> str:
        """What it has written since it was last launched."""
        with contextlib.suppress(FileNotFoundError), self.log_path.open("rb") as log:
            was_trimmed = log.seek(0, os.SEEK_END) < self._log_offset
            log.seek(0 if was_trimmed else self._log_offset)
            return log.read().decode(errors="replace")
        return ""

    def failure(self, what: str) -> TurnstreamError:
        """An error that says what happened to it, and quotes its log."""
        return TurnstreamError(f"{self.name} {what}: {_last_words(self.output())} (see {self.log_path})")


def _last_words(output: str) -> str:
    """The last complaint, else the last line: a server logs its shutdown after the cause of it."""
    output = _COLOUR.sub("", output)
    lines = [line.strip() for line in output.splitlines() if line.strip() and not _NOISE.match(line)]
    telling = [line for line in lines if _COMPLAINT.search(line)] or lines
    return telling[-1][:400] if telling else "it wrote nothing"
