"""Codex's SDK, which talks JSON-RPC to an app-server with any number of threads."""

from importlib import import_module
from types import ModuleType
from typing import Any

from turnstream.client.capture import agent_runs
from turnstream.client.hooking import Wrapped
from turnstream.client.turns.writer import TurnWriter
from turnstream.client.wrapping import wrap
from turnstream.providers.agents import Recent
from turnstream.providers.codex import Codex

_PROMPTS = ("turn/start", "turn/steer", "review/start", "thread/compact/start", "thread/goal/set")
_SERVER = "_turnstream_server"


def hook(sdk: ModuleType) -> None:
    client = import_module(f"{sdk.__name__}.client").CodexClient
    wrap(client, "start", _start)
    wrap(client, "_write_message", _write)
    wrap(client, "_read_message", _read)


class _AppServer:
    """Knows whom each thread's running turn is for. One that two turns have prompted is for neither."""

    def __init__(self) -> None:
        self._reader = Codex()
        self._turns = Recent[str, list[TurnWriter]]()

    def prompted(self, request: dict[str, Any], turns: list[TurnWriter]) -> None:
        thread = request["params"]["threadId"]
        self._turns[thread] = turns if self._turns.get(thread, turns) == turns else []
        self.read(request)  # it may name another model

    def read(self, message: dict[str, Any]) -> None:
        reports = list(self._reader.feed(message))
        if message.get("method") == "turn/completed":
            agent_runs.send_bounds(self._turns.pop(message["params"]["threadId"], []), reports)


def _server_of(client: Any) -> _AppServer:
    server: _AppServer = vars(client).get(_SERVER) or vars(client).setdefault(_SERVER, _AppServer())
    return server


def _start(start: Wrapped, _: object, args: Any, kwargs: Any) -> Any:
    with agent_runs.launching():
        return start(*args, **kwargs)


def _write(write: Wrapped, client: Any, args: Any, kwargs: Any) -> Any:
    request = args[0] if args else kwargs.get("payload")
    if isinstance(request, dict) and request.get("method") in _PROMPTS:
        turns = agent_runs.prompted("Codex's SDK")
        with agent_runs.harmlessly():
            _server_of(client).prompted(request, turns)
    return write(*args, **kwargs)


def _read(read: Wrapped, client: Any, args: Any, kwargs: Any) -> Any:
    message = read(*args, **kwargs)
    with agent_runs.harmlessly():
        _server_of(client).read(message)
    return message
