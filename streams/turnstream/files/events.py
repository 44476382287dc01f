"""Files of our own records: events, tool calls, and the summaries that `tail` prints."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain

import msgspec

from turnstream.files.documents import object_texts
from turnstream.files.inputs import InputFile, Line, ProblemListener
from turnstream.model.decoding import UnknownKind, Unreadable, decode_event, decode_tool_call
from turnstream.model.events import Event
from turnstream.model.summary import Summary, TurnUsage, with_millis
from turnstream.model.summary_lines import with_lines
from turnstream.model.tool_call import ToolCall

_REVISIONS = ("late_call", "repriced", "lost_input")


class _Kinded(msgspec.Struct):
    kind: object = None


class _PrintedSummary(msgspec.Struct):
    usage: TurnUsage


def decode_either(raw: bytes) -> Event | ToolCall:
    """A line with a `tool` and no `kind` is a tool call."""
    if b'"tool"' in raw and _kind_of(raw) is None:
        return decode_tool_call(raw)
    return decode_event(raw)


def read_events(
    file: InputFile, listener: ProblemListener, to_send: bool
) -> Iterator[tuple[Line, Event | ToolCall | Summary[int]]]:
    decode: Callable[[bytes], Event | ToolCall] = decode_either if to_send else decode_event
    name, read, skipped = file.name, 0, 0
    for number, raw in _texts(file):
        try:
            if isinstance(raw, Unreadable):
                raise raw
            try:
                yield (name, number), decode(raw)
            except UnknownKind:
                if (summary := _summary_in(raw, to_send)) is None:
                    skipped += 1
                    continue
                yield (name, number), summary
            read += 1
        except Unreadable as problem:
            listener.report((name, number), problem.reason, problem.detail)
    if skipped and not read:
        listener.skip(name, "it holds only records of an unknown kind")
    elif skipped:
        listener.note(f"{name}: skipped {skipped:,} of an unknown kind")


def _texts(file: InputFile) -> Iterator[tuple[int, bytes | Unreadable]]:
    """The first line tells a document from one object a line, where a damaged line costs no other."""
    lines = file.lines()
    for number, line in lines:
        if line[:1] == b"[" or line == b"{":
            yield from object_texts(chain([(number, line)], lines))
            return
        lines = chain([(number, line)], lines)
        break
    for number, line in lines:
        if b"}{" in line or b"} {" in line:
            yield from object_texts([(number, line)])
        else:
            yield number, line


def _kind_of(raw: bytes) -> object:
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return msgspec.json.decode(raw, type=_Kinded).kind
    return ""


def _summary_in(raw: bytes, to_send: bool) -> Summary[int] | None:
    kind = _kind_of(raw)
    if kind in _REVISIONS:
        raise Unreadable("kind: expected an event or a summary; revisions are read only from their topic")
    if kind != "turn_usage":
        return None
    if to_send:
        raise Unreadable("kind: expected an event; only a worker writes summaries")
    try:
        return with_lines(with_millis(msgspec.json.decode(raw, type=_PrintedSummary).usage))
    except msgspec.ValidationError as error:
        field = str(error).partition(" - at ")[2].strip("`$.") or "usage"
        raise Unreadable(f"{field}: expected a summary as `turnstream tail` prints it") from None
