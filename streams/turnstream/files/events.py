"""Files of our own events and tool calls, one a line."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec

from turnstream.files.inputs import InputFile, Line, Listener
from turnstream.model.decoding import UnknownKind, Unreadable, decode_event, decode_tool_call
from turnstream.model.events import Event
from turnstream.model.tool_call import ToolCall

_NOT_LINES = "expected one JSON object a line, got an indented document; `jq -c` rewrites it"


class _Kinded(msgspec.Struct):
    kind: object = None


def decode_either(raw: bytes) -> Event | ToolCall:
    """A line with a `tool` and no `kind` is a tool call."""
    if b'"tool"' in raw:
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            if msgspec.json.decode(raw, type=_Kinded).kind is None:
                return decode_tool_call(raw)
    return decode_event(raw)


def read_events(
    file: InputFile, listener: Listener, with_tool_calls: bool
) -> Iterator[tuple[Line, Event | ToolCall]]:
    decode: Callable[[bytes], Event | ToolCall] = decode_either if with_tool_calls else decode_event
    name, skipped = file.name, 0
    for number, raw in file.lines():
        try:
            yield (name, number), decode(raw)
        except Unreadable as problem:
            if number == 1 and raw in (b"[", b"{"):
                listener.report((name, 1), "invalid", _NOT_LINES)
                break
            listener.report((name, number), problem.reason, problem.detail)
        except UnknownKind:
            skipped += 1
    if skipped:
        listener.note(f"{name}: skipped {skipped:,} of an unknown kind")
