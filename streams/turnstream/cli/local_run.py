"""The local stack with both workers on it, for `demo` and `dev`."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

from turnstream.cli.output import complain
from turnstream.local import Process, Stack, free_port
from turnstream.settings import PREFIX, Settings

# These describe the user's own servers. Neither they nor their secrets apply to the local ones.
ELSEWHERE = tuple(PREFIX + name for name in ("KAFKA_", "TEMPORAL_", "SCHEMA_REGISTRY_", "WEB_HOST"))


@dataclass(frozen=True)
class LocalRun:
    stack: Stack
    settings: Settings
    workers: list[Process]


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
        settings = Settings.load()
        complain("Starting the workers...")
        workers = [
            Process(name, [sys.executable, "-m", "turnstream", name], log=folder / f"{name}.log")
            for name in ("worker", "trajectory-worker")
        ]
        for worker in workers:
            started.callback(worker.start().kill)
        workers[0].wait_until(lambda: _is_ready(settings.web_port))
        yield LocalRun(stack, settings, workers)


def _is_ready(port: int) -> bool:
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()
