"""The local stack with Turnstream's own processes on it, for `demo`, `dev` and `up`."""

import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from turnstream.cli.output import complain
from turnstream.errors import TurnstreamError
from turnstream.local import Process, Stack, free_port
from turnstream.local.ports import HOST
from turnstream.local.supervisor import Supervisor
from turnstream.settings import PREFIX, Settings

# These describe the user's own servers. Neither they nor their secrets apply to the local ones.
ELSEWHERE = tuple(PREFIX + name for name in ("KAFKA_", "TEMPORAL_", "SCHEMA_REGISTRY_", "URL", "WEB_HOST"))

_EVERY_ADDRESS = {"0.0.0.0": HOST, "::": "::1"}
_USUAL_GATEWAY_PORT = 4318


@dataclass
class LocalRun:
    stack: Stack
    settings: Settings
    folder: Path
    # Ends a process when the run does.
    _own: Callable[[Process], None]
    workers: list[Process] = field(default_factory=list)
    _starting: dict[Process, tuple[str, int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.supervisor = Supervisor(complain)
        for server in self.stack.processes:
            self.supervisor.watch(server)

    def start(self, command: str, port: int | None = None, host: str = HOST) -> None:
        """Runs one more `turnstream` command, whose probes are at `port`. The last to start stops first."""
        words, log = [sys.executable, "-m", "turnstream", command], self.folder / "logs" / f"{command}.log"
        process = Process(command, words, log=log, environment={f"{PREFIX}WEB_HOST": host})
        self._own(process.start())
        self.workers.append(process)
        self.supervisor.watch(process)
        if port:
            self._starting[process] = _EVERY_ADDRESS.get(host, host), port

    def start_servers(self, host: str = HOST) -> None:
        """The page and the gateway, which alone may listen beyond loopback."""
        self.start("serve", self.settings.serve_port, host)
        self.start("gateway", self.settings.gateway_port, host)

    def wait_until_ready(self) -> None:
        """However long it takes, since after a crash there may be much to read again.

        A command that fails to start ends the run. One that is killed is started again.
        """
        while self._starting:
            for process, address in list(self._starting.items()):
                if (process.exit_code or 0) > 0:
                    raise process.failure("could not start")
                if _is_ready(*address):
                    del self._starting[process]
            self.supervisor.check()
            time.sleep(0.05)

    def announce(self, host: str = HOST) -> None:
        settings, shown = self.settings, f"[{host}]" if ":" in host else host
        complain("Ready. In another shell:")
        exports = {**self.stack.environment(), "TURNSTREAM_APP_ID": settings.app_id}
        if settings.gateway_port != _USUAL_GATEWAY_PORT and not settings.gateway_token:
            # Else the TypeScript client would post to the usual port, and so to whatever holds it.
            exports["TURNSTREAM_URL"] = f"http://{HOST}:{settings.gateway_port}"
        for name, value in exports.items():
            print(f"export {name}={value}", flush=True)
        complain(f"Page: http://{shown}:{settings.serve_port}/")
        complain(f"Gateway: http://{shown}:{settings.gateway_port}/v1/events and /v1/traces")
        complain(f"Metrics: http://{HOST}:{settings.web_port}/metrics")


@contextmanager
def running(*, ignored: tuple[str, ...], temporal_ui: bool = False) -> Iterator[LocalRun]:
    """Points this process's settings at a fresh stack, less the variables that start with `ignored`."""
    settings = _own_settings(ignored)
    for name, usual in (("SERVE_PORT", settings.serve_port), ("GATEWAY_PORT", settings.gateway_port)):
        if not os.environ.get(PREFIX + name) and _why_not_free(HOST, usual):
            os.environ[PREFIX + name] = str(free_port())
    os.environ.setdefault("TURNSTREAM_WEB_PORT", str(free_port()))
    with TemporaryDirectory(prefix="turnstream-") as folder:
        stack = Stack(Path(folder), temporal_ui=temporal_ui)
        with _started(stack, Path(folder), is_kept=False) as run:
            yield run


@contextmanager
def running_for_good() -> Iterator[tuple[LocalRun, str]]:
    """The same on the data folder and the usual ports. Also gives the host for the page and the gateway."""
    kafka_port, temporal_port = _local_port("BROKERS", 9092), _local_port("TEMPORAL_HOST", 7233)
    host = os.environ.get(f"{PREFIX}WEB_HOST") or HOST
    settings = _own_settings(ELSEWHERE)
    if host != HOST:
        from turnstream.web.access import Access

        Access(host, settings.serve_token, "SERVE_TOKEN")  # each raises if it would be open to all
        Access(host, settings.gateway_token, "GATEWAY_TOKEN")
    folder = settings.data_dir.absolute()
    with _alone_in(folder):
        wanted = {
            "BROKERS": (HOST, kafka_port),
            "TEMPORAL_HOST": (HOST, temporal_port),
            "WEB_PORT": (HOST, settings.web_port),
            "SERVE_PORT": (host, settings.serve_port),
            "GATEWAY_PORT": (host, settings.gateway_port),
        } | ({"ARCHIVE_PORT": (HOST, settings.archive_port)} if settings.archive_url else {})
        for name, (address, port) in wanted.items():
            if why := _why_not_free(address, port):
                raise TurnstreamError(
                    f"cannot listen on {address}:{port}: {why}; choose another in {PREFIX}{name}"
                )
        stack = Stack(folder, kafka_port=kafka_port, temporal_port=temporal_port, is_kept=True)
        with _started(stack, folder, is_kept=True) as run:
            yield run, host


@contextmanager
def _started(stack: Stack, folder: Path, *, is_kept: bool) -> Iterator[LocalRun]:
    for signum in (signal.SIGINT, signal.SIGTERM):  # a shell's background job inherits an ignored SIGINT
        signal.signal(signum, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # but `nohup` means it
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    with ExitStack() as started:

        def own(service: Process | Stack) -> None:
            started.callback(service.kill)
            if is_kept:  # else its data is thrown away, and an orderly stop would only cost time
                started.callback(service.stop)

        complain("Starting Kafka, Temporal and Redis...")
        for server in stack.processes:
            server.log_path = folder / "logs" / server.log_path.name
        own(stack.start())
        os.environ.update(stack.environment(), TURNSTREAM_DATA_DIR=str(folder))
        run = LocalRun(stack, Settings.load(), folder, own)
        complain("Starting the workers...")
        run.start("trajectory-worker")
        run.start("worker", run.settings.web_port)
        run.wait_until_ready()
        yield run


def _own_settings(ignored: tuple[str, ...]) -> Settings:
    """A bad one fails here, before the servers start."""
    for name in [name for name in os.environ if name.startswith(ignored)]:
        del os.environ[name]
    return Settings.load()


def _local_port(setting: str, usual: int) -> int:
    """Clients on this machine find the server by the same setting."""
    host, _, port = (os.environ.get(PREFIX + setting) or f"{HOST}:{usual}").rpartition(":")
    if host not in (HOST, "localhost") or not (port.isdecimal() and 0 < int(port) < 2**16):
        raise TurnstreamError(
            f"{PREFIX}{setting}: `up` runs this server; unset it, or choose a port as in {HOST}:{usual}"
        )
    return int(port)


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / "up.lock")
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        held = lock.acquire(timeout=0)
    except Timeout:
        raise TurnstreamError(f"another `turnstream up` is running on {folder}") from None
    except OSError as error:
        raise TurnstreamError(f"cannot use {PREFIX}DATA_DIR {folder}: {error.strerror}") from None
    with held:
        yield


def _why_not_free(host: str, port: int) -> str | None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        return (error.strerror or "").partition(" (")[0] or "no such address"
    return None


def _is_ready(host: str, port: int) -> bool:
    connection = HTTPConnection(host, port, timeout=5)
    try:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()
