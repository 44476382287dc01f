"""The local stack with both workers on it, for `demo` and `dev`."""

import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

from turnstream.cli.output import complain
from turnstream.local import Process, Stack, free_port
from turnstream.local.ports import HOST
from turnstream.settings import PREFIX, Settings

# These describe the user's own servers. Neither they nor their secrets apply to the local ones.
ELSEWHERE = tuple(PREFIX + name for name in ("KAFKA_", "TEMPORAL_", "SCHEMA_REGISTRY_", "WEB_HOST"))


@dataclass(frozen=True)
class LocalRun:
    stack: Stack
    settings: Settings
    folder: Path
    workers: list[Process]
    _started: ExitStack

    def start(self, command: str, **environment: str) -> Process:
        """Runs one more `turnstream` command until the stack stops."""
        words = [sys.executable, "-m", "turnstream", command]
        process = Process(command, words, log=self.folder / f"{command}.log", environment=environment)
        self._started.callback(process.start().kill)
        self.workers.append(process)
        return process

    def start_server(self, command: str, port_setting: str) -> tuple[Process, int]:
        """On the port that is set, else on the usual one if that is free, else on any."""
        variable, port = PREFIX + port_setting.upper(), getattr(self.settings, port_setting)
        if not os.environ.get(variable):
            try:
                socket.create_server((HOST, port)).close()
            except OSError:
                port = free_port()
        return self.start(command, **{variable: str(port)}), port


@contextmanager
def running(*, ignored: tuple[str, ...], temporal_ui: bool = False) -> Iterator[LocalRun]:
    """Points this process's settings at a fresh stack, less the variables that start with `ignored`."""
    for name in [name for name in os.environ if name.startswith(ignored)]:
        del os.environ[name]
    Settings.load()  # a bad setting fails before the servers start
    for signum in (signal.SIGINT, signal.SIGTERM):  # a shell's background job inherits an ignored SIGINT
        signal.signal(signum, signal.default_int_handler)
    with ExitStack() as started:
        folder = Path(started.enter_context(TemporaryDirectory(prefix="turnstream-")))
        complain("Starting Kafka, Temporal and Redis...")
        stack = Stack(folder, temporal_ui=temporal_ui).start()
        started.callback(stack.kill)  # their data is thrown away, so an orderly stop would only cost time
        os.environ.update(stack.environment(), TURNSTREAM_DATA_DIR=str(folder / "data"))
        os.environ.setdefault("TURNSTREAM_WEB_PORT", str(free_port()))
        run = LocalRun(stack, Settings.load(), folder, [], started)
        complain("Starting the workers...")
        worker = run.start("worker")
        run.start("trajectory-worker")
        wait_until_ready(worker, run.settings.web_port)
        yield run


def wait_until_ready(server: Process, port: int) -> None:
    server.wait_until(lambda: _is_ready(port))


def _is_ready(port: int) -> bool:
    connection = HTTPConnection(HOST, port, timeout=5)
    try:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()
