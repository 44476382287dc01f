"""Decoding a log's lines: only the members that matter, and nothing of lines that only hold content."""

import re
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from turnstream.files.inputs import InputFile
from turnstream.files.logs.turns import Log
from turnstream.model.decoding import Unreadable
from turnstream.providers.fields import fields
from turnstream.providers.formats import mismatch

Record = TypeVar("Record")

# Below this, decoding a line costs less than finding out whether to.
_LONG_LINE = 1200
_MOST_PROBLEMS = 100
_NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
# JavaScript writes half a pair when it cuts a string short.
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


class LogReader(ABC, Generic[Record]):
    """Reads one file."""

    FORMAT: ClassVar[str]
    # The values of `type` on the lines that matter.
    KINDS: ClassVar[tuple[str, ...]]
    # Gives such a log away even if no line of it can be read.
    MARK: ClassVar[bytes]
    DECODER: ClassVar[msgspec.json.Decoder[Any]]

    def __init__(self, file: InputFile, now_millis: int) -> None:
        self._file = file
        self._now_millis = now_millis
        self._log = Log(modified_millis=file.modified_millis)
        # Some line has shown that the file is such a log.
        self._recognised = False

    @abstractmethod
    def _can_skip(self, line: bytes) -> bool:
        """Whether the ends of a long line show that it does not matter."""

    @abstractmethod
    def _take(self, record: Record) -> None:
        """Raises `Unreadable` for a line that has counts in a shape that we do not know."""

    def _missed(self) -> None:
        """Told that a line could not be read."""

    def _finish(self) -> None:
        """Told that the file has no more lines."""

    def read(self, lines: Iterable[tuple[int, bytes]]) -> Log:
        decode, take, can_skip = self.DECODER.decode, self._take, self._can_skip
        first: tuple[int, bytes] | None = None
        for number, line in lines:
            if len(line) > _LONG_LINE and can_skip(line) and self._recognised:
                continue
            try:
                record = decode(line)
            except _NOT_JSON:
                record = self._second_try(number, line)
            if first is None and line.strip():
                first = number, line
            if record is not None:
                try:
                    take(record)
                except Unreadable as problem:
                    self._problem(number, problem.detail)
        self._finish()
        if self._recognised:
            return self._log
        return Log(
            problems=[(first[0], self._refusal(first[1]))] if first and not self._file.in_folder else []
        )

    def _second_try(self, number: int, line: bytes) -> Any:
        self._recognised = self._recognised or self.MARK in line
        if not (text := _SURROGATE.sub(rb"\\u00", line.removeprefix(BOM_UTF8)).strip()):
            return None
        try:
            return self.DECODER.decode(text)
        except msgspec.ValidationError as error:
            # Its message has the member's path and types, and never a value.
            if fields(_plain(text)).get("type") in self.KINDS or not isinstance(_plain(text), dict):
                self._problem(number, f"record: {error}")
        except _NOT_JSON:
            if line.endswith(b"\n") or b"\r" in text:  # else the agent is writing it just now
                self._problem(number, "record: expected one JSON object a line, in UTF-8")
        return None

    def _problem(self, number: int, detail: str) -> None:
        self._missed()
        if len(self._log.problems) < _MOST_PROBLEMS:
            self._log.problems.append((number, detail))

    def _refusal(self, line: bytes) -> str:
        if isinstance(record := _plain(line.removeprefix(BOM_UTF8)), dict):
            return mismatch(self.FORMAT, record)
        return f"record: expected the {self.FORMAT} format: one JSON object a line, in UTF-8"


def _plain(line: bytes) -> object:
    with suppress(*_NOT_JSON):
        return msgspec.json.decode(line)
    return None
