"""Cuts a reply's bytes into JSON records, however they are split on arrival."""

import json
import re
import struct
from base64 import b64decode
from collections.abc import Callable
from typing import Any

import msgspec

Needs = Callable[[bytes], bool]

_CONDENSED_ABOVE = 1 << 20
_LONGEST_KEPT = 512
_STRING_OR_NUMBERS = re.compile(rb'"((?:[^"\\]++|\\.)*+)("|\\?\Z)|,[-+.,\deE\s]{512,},', re.DOTALL)
_AWS_PRELUDE = struct.Struct("!II4x")
_AWS_KIND = re.compile(rb":(?:event|exception)-type\x07\x00(.)", re.DOTALL)
_LARGEST_AWS_FRAME = 32 << 20


class Framing:
    """`needs` says whether some JSON could hold anything of use. What does not is never parsed."""

    # The stream has said that it is over.
    is_done = False

    def __init__(self, needs: Needs) -> None:
        self._needs = needs
        self._held = bytearray()

    def feed(self, data: bytes) -> list[Any]:
        raise NotImplementedError

    def end(self) -> list[Any]:
        return []


class WholeJson(Framing):
    """One record, or a list of them. A large body loses its long texts and vectors as it arrives."""

    _most_held = _CONDENSED_ABOVE

    def feed(self, data: bytes) -> list[Any]:
        if len(self._held) + len(data) <= self._most_held:
            self._held += data
            return []
        for start in range(0, len(data), _CONDENSED_ABOVE):
            self._held += data[start : start + _CONDENSED_ABOVE]
            if len(self._held) > self._most_held:
                self._held = bytearray(_STRING_OR_NUMBERS.sub(_condensed, self._held))
                self._most_held = max(_CONDENSED_ABOVE, 2 * len(self._held))
        return []

    def end(self) -> list[Any]:
        body, self._held = self._held, bytearray()
        try:
            found = _decode(body)
        except ValueError:  # cut, or no JSON
            return []
        return found if isinstance(found, list) else [found]


def _condensed(found: re.Match[bytes]) -> bytes:
    start, end = found.span(1)
    if start < 0:
        return b","
    if end - start <= _LONGEST_KEPT:
        return found[0]
    # A string that goes on stays too long, so that its rest is dropped too: it may begin inside a character.
    return b'"x"' if found[2] == b'"' else b'"' + b"x" * (_LONGEST_KEPT + 1) + found[2]


class ServerSentEvents(Framing):
    """Takes a network chunk at a time, where the libraries for this pull a line at a time."""

    _after_cr = False

    def feed(self, data: bytes) -> list[Any]:
        if self._after_cr or b"\r" in data:
            whole = data.removeprefix(b"\n") if self._after_cr else data
            self._after_cr = data.endswith(b"\r")
            data = whole.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if self._held or not data.endswith(b"\n\n"):
            held = self._held
            searched = max(len(held) - 1, 0)
            held += data
            if (end := held.rfind(b"\n\n", searched)) < 0:
                return []
            data = bytes(held[: end + 2])
            del held[: end + 2]
        self.is_done = data.endswith(b"[DONE]\n\n")
        return self._records(data) if self._needs(data) else []

    def end(self) -> list[Any]:
        rest, self._held = bytes(self._held), bytearray()
        try:
            return self._records(rest)
        except ValueError:  # cut inside an event
            return []

    def _records(self, events: bytes) -> list[Any]:
        return [_decode(data) for data in map(_data_of, events.split(b"\n\n")) if data.startswith(b"{")]


def _data_of(event: bytes) -> bytes:
    lines = event.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    return b"".join([line[5:] for line in lines if line.startswith(b"data:")]).lstrip()


class AwsEvents(Framing):
    """Gives `{kind: payload}`, as botocore does, but for a `chunk` the model's own event."""

    def feed(self, data: bytes) -> list[Any]:
        held, records = self._held, []
        held += data
        while len(held) >= _AWS_PRELUDE.size:
            size, headers_size = _AWS_PRELUDE.unpack_from(held)
            if not _AWS_PRELUDE.size + headers_size < size <= _LARGEST_AWS_FRAME:
                raise ValueError("not an event stream")
            if len(held) < size:
                break
            payload_start = _AWS_PRELUDE.size + headers_size
            frame = bytes(held[: size - 4])  # less its checksum
            del held[:size]
            if named := _AWS_KIND.search(frame, _AWS_PRELUDE.size, payload_start):
                kind, payload = frame[named.end() : named.end() + named[1][0]], frame[payload_start:]
                is_chunk = kind == b"chunk"
                event = b64decode(_decode(payload)["bytes"]) if is_chunk else b'{"%s":%s}' % (kind, payload)
                if kind.endswith(b"Exception") or self._needs(event):
                    records.append(_decode(event))
        return records


def _decode(data: bytes | bytearray) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:  # the SDKs' parser also takes a BOM, NaN and half an emoji
        return json.loads(data)
