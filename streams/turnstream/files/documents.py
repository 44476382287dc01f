"""The JSON objects in a saved file: one a line, pretty-printed, in an array, or as server-sent events."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import msgspec

from turnstream.model.decoding import Unreadable

T = TypeVar("T")
Document = tuple[int, dict[str, Any] | Unreadable]

# Responses hold content, images included, so they may be far larger than an event.
MAX_DOCUMENT_BYTES = 64 << 20

_SSE_FILLER = (b"event:", b"id:", b"retry:", b":")
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_BETWEEN = re.compile(r"[\s,]*")
# Loggers write NaN and half a surrogate pair, which the standard decoder takes. Fractions stay text,
# so that no float rounds a count.
_decode_first = json.JSONDecoder(parse_float=str).raw_decode
_decode_plain = msgspec.json.Decoder(dict, float_hook=str).decode


def documents(lines: Iterable[tuple[int, bytes]]) -> Iterator[Document]:
    """Each object with the line that it starts on. Holds one at a time, even of an array."""
    return _documents(lines, lambda record, text: record)


def object_texts(lines: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, bytes | Unreadable]]:
    """The same, each as it is written."""
    return _documents(lines, lambda record, text: text.encode() if isinstance(text, str) else text)


def _documents(
    lines: Iterable[tuple[int, bytes]], form: Callable[[dict[str, Any], str | bytes], T]
) -> Iterator[tuple[int, T | Unreadable]]:
    pending = bytearray()
    start = depth = open_arrays = number = 0
    for number, line in lines:
        if not depth and line[:1] == b"{" and len(line) <= MAX_DOCUMENT_BYTES:
            try:
                record = _decode_plain(line)  # the usual line, in a third of the time
            except (ValueError, RecursionError):
                pass
            else:
                yield number, form(record, line)
                continue
        line = line.strip()
        if depth and line.startswith((b"{", b"data:")) and not pending.endswith((b"[", b",", b":")):
            yield start, Unreadable("record: expected JSON; the object is cut short")
            depth = 0
        if depth:
            del pending[MAX_DOCUMENT_BYTES + 1 :]  # enough to be refused
            pending += b"\n" + line
            depth = max(0, depth + _nesting(line))
            if depth:
                continue
            text = bytes(pending)
            pending.clear()
        else:
            start, text = number, line
            if text.startswith(b"data:"):
                text = text[5:].lstrip()
            if text == b"[DONE]" or text.startswith(_SSE_FILLER):
                continue
            if text.startswith(b"[") and text[1:].lstrip()[:1] in (b"", b"{", b"]"):
                open_arrays, text = open_arrays + 1, text[1:]
            text = text.lstrip(b", \t")
            if (
                text.startswith(b"{")
                and text.endswith((b"{", b"[", b","))
                and (depth := max(0, _nesting(text)))
            ):
                pending[:] = text
                continue
        if open_arrays and text.rstrip().endswith(b"]"):
            open_arrays, text = open_arrays - 1, text.rstrip()[:-1]
        for found in _objects(text):
            yield start, found if isinstance(found, Unreadable) else form(*found)
    if depth or open_arrays:
        yield start if depth else number, Unreadable("record: expected JSON; the file is cut short")


def _nesting(line: bytes) -> int:
    outside_strings = _STRING.sub(b"", line)
    return outside_strings.count(b"{") - outside_strings.count(b"}")


def _objects(raw: bytes) -> Iterator[tuple[dict[str, Any], str] | Unreadable]:
    """Of any number of values, with commas or nothing between them."""
    if len(raw) > MAX_DOCUMENT_BYTES:
        yield Unreadable("record: expected at most 64 MiB", reason="too_large")
        return
    try:
        text, end = raw.decode(), 0
        while (gap := _BETWEEN.match(text, end)) and (start := gap.end()) < len(text):
            value, end = _decode_first(text, start)
            if not isinstance(value, dict):
                yield Unreadable("record: expected a JSON object")
                return
            yield value, text[start:end]
    except UnicodeDecodeError as error:
        yield Unreadable(f"record: expected UTF-8 (byte {error.start})")
    except json.JSONDecodeError as error:
        yield Unreadable(
            f"record: expected JSON; {error.msg.removesuffix(' at')} at character {error.pos + 1}"
        )
    except (RecursionError, ValueError):
        yield Unreadable("record: expected less nesting and shorter numbers")
