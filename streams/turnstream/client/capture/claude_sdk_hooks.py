"""The Claude Agent SDK, which talks to a Claude Code process through a transport."""

import os
import re
from collections.abc import AsyncIterator
from importlib import import_module
from types import ModuleType
from typing import Any

from turnstream.client.capture import agent_runs
from turnstream.client.hooking import Wrapped
from turnstream.client.turns.writer import TurnWriter
from turnstream.client.wrapping import wrap
from turnstream.providers.claude_sdk import ClaudeSdk

# A quote within JSON's text is escaped, so content cannot look like this.
_PROMPT = re.compile(r'"type": ?"user"')
_CONTROL = re.compile(r'\{"type": ?"control_')
_RESUMING = {"resume", "continue"}
_CONVERSATION = "_turnstream_conversation"


def hook(sdk: ModuleType) -> None:
    stock = import_module(f"{sdk.__name__}._internal.transport.subprocess_cli").SubprocessCLITransport
    wrap(stock, "connect", _connect)
    _hook_transport(stock)
    wrap(import_module(f"{sdk.__name__}._internal.query").Query, "__init__", _use_transport)


class _Conversation:
    """One process's messages. What its totals grow by is a turn's only while no other turn has work in it."""

    def __init__(self, options: Any) -> None:
        is_resumed = not options or options.resume or options.continue_conversation
        self._reader = ClaudeSdk(is_fresh=not (is_resumed or _RESUMING & set(options.extra_args)))
        self._base_url = (os.environ | getattr(options, "env", {})).get("ANTHROPIC_BASE_URL")
        self._turns: list[TurnWriter] = []
        self._is_answering = self._is_mixed = False
        self._background_tasks: set[object] = set()

    def prompted(self, turns: list[TurnWriter]) -> None:
        if turns != self._turns and (self._is_answering or self._background_tasks):
            self.abandon()
            self._is_mixed = True
        self._turns, self._is_answering = turns, True

    def read(self, message: dict[str, Any]) -> None:
        if message.get("subtype") == "task_started":
            self._background_tasks.add(message.get("task_id"))
        elif message.get("subtype") == "task_notification":
            self._background_tasks.discard(message.get("task_id"))
        self._send(list(self._reader.feed(message)))
        if message.get("type") == "result":
            self._is_answering = bool(message.get("queued_turn_count"))
            self._is_mixed &= bool(self._is_answering or self._background_tasks)

    def abandon(self) -> None:
        self._send(list(self._reader.abandon()))

    def _send(self, reports: list[Any]) -> None:
        if reports and not self._is_mixed:
            agent_runs.send_bounds(self._turns, reports, self._base_url)


def _hook_transport(kind: type) -> None:
    # A subclass of a hooked one may call its methods, which must not see each message twice.
    if not hasattr(kind, _CONVERSATION):
        setattr(kind, _CONVERSATION, None)
        wrap(kind, "write", _write)
        wrap(kind, "read_messages", _read)


def _use_transport(init: Wrapped, query: Any, args: Any, kwargs: Any) -> None:
    init(*args, **kwargs)
    with agent_runs.harmlessly():
        _hook_transport(type(query.transport))


async def _connect(connect: Wrapped, _: object, args: Any, kwargs: Any) -> Any:
    with agent_runs.launching():
        return await connect(*args, **kwargs)


async def _write(write: Wrapped, transport: Any, args: Any, kwargs: Any) -> Any:
    data = args[0] if args else kwargs.get("data")
    if isinstance(data, str) and not _CONTROL.match(data) and _PROMPT.search(data):
        turns = agent_runs.prompted("the Claude Agent SDK")
        if conversation := getattr(transport, _CONVERSATION):
            with agent_runs.harmlessly():
                conversation.prompted(turns)
    return await write(*args, **kwargs)


def _read(read: Wrapped, transport: Any, args: Any, kwargs: Any) -> Any:
    messages = read(*args, **kwargs)
    with agent_runs.harmlessly():
        setattr(transport, _CONVERSATION, conversation := _Conversation(getattr(transport, "_options", None)))
        return _shown(messages, conversation)
    return messages


async def _shown(messages: AsyncIterator[Any], conversation: _Conversation) -> AsyncIterator[Any]:
    try:
        async for message in messages:
            with agent_runs.harmlessly():
                conversation.read(message)
            yield message
    finally:
        with agent_runs.harmlessly():
            conversation.abandon()
