"""Saved OTLP exports. A trace may be spread over any number of files."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from io import BytesIO
from itertools import chain, islice
from typing import BinaryIO

from turnstream.model.decoding import Unreadable
from turnstream.model.events import Event
from turnstream.model.tool_call import ToolCall
from turnstream.traces import otlp_json, otlp_protobuf
from turnstream.traces.export import Export
from turnstream.traces.turns import TraceReport

_JSON_START = re.compile(rb'\s*[\[{][\s\[{]*("\w+"\s*:|[\]}]\s*$)')
# Between exports that were written one after the other.
_JOINT = re.compile(rb'(?<=\})\s*+(?=\{\s*+"(?:resourceSpans|batches)")')


class SavedExports:
    """Holds only what is kept of each span."""

    def __init__(self, label_attributes: Iterable[str] = ()) -> None:
        self._export = Export(label_attributes)

    def add(self, file: BinaryIO) -> Iterator[tuple[int, Unreadable]]:
        """Reads a file of protobuf, JSON or JSON Lines. Yields its problems, each with its line."""
        rejected = self._export.rejected
        for line, read, document in _documents(file):
            yield from ((line, problem) for problem in self._read(read, document))
            while rejected:
                reason, spans = rejected.popitem()
                yield line, Unreadable(f"{reason} (spans left out: {spans:,})")

    def _read(self, read: Callable[[bytes, Export], None], document: bytes) -> Iterator[Unreadable]:
        try:
            read(document, self._export)
        except Unreadable as problem:
            parts = _JOINT.split(document) if read is otlp_json.read else []
            if len(parts) < 2:
                yield problem
                return
            for part in parts:
                yield from self._read(read, part)

    def records(self, unfinished_after_millis: int | None = None) -> Iterator[Event | ToolCall]:
        """Leaves out a trace that has no root and a span that ended after this time: it is still going on."""
        for trace_id, spans in self._export.traces.items():
            if (
                unfinished_after_millis is None
                or not all(span.parent for span in spans)
                or max(span.end for span in spans) // 1000 <= unfinished_after_millis
            ):
                yield from TraceReport(trace_id, spans).records


def _documents(file: BinaryIO) -> Iterator[tuple[int, Callable[[bytes, Export], None], bytes]]:
    first = file.readline().removeprefix(codecs.BOM_UTF8)
    if first == b"\n":  # an empty line, or the tag that an export in protobuf starts with
        whole = first + file.read()
        if whole.strip() and not _JSON_START.match(whole):
            yield 1, otlp_protobuf.read, whole
            return
        file = BytesIO(whole[1:])
    lines = enumerate(chain.from_iterable(map(bytes.splitlines, chain([first], file))), 1)
    filled = ((number, line) for number, line in lines if line.strip())
    head = list(islice(filled, 2))
    if head and head[0][1].strip() != b"[" and any(_is_whole(line) for _, line in head):
        yield from ((number, otlp_json.read, line) for number, line in chain(head, filled))
    elif head:
        yield head[0][0], otlp_json.read, b"\n".join(line for _, line in chain(head, filled))


def _is_whole(line: bytes) -> bool:
    return line.startswith((b"{", b"[")) and line.rstrip().endswith((b"}", b"]"))
