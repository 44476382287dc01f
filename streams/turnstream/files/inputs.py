"""A file to read, and its lines."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from turnstream.errors import TurnstreamError

Line = tuple[str, int]
"""A file's name, and a line's number in it."""

LONGEST_LINE = 64 << 20  # a provider's response may hold images; an event's own limit is far lower
_BUFFER_BYTES = 1 << 18
_REFUSED_STARTS = {
    **dict.fromkeys(
        (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, b"{\0", b"[\0"), "it is in UTF-16; save it as UTF-8"
    ),
    b"\x1f\x8b": "it is packed with gzip; unpack it, or end its name in .gz",
}


class ProblemListener(Protocol):
    """Hears what is wrong with the input."""

    def report(self, line: Line, reason: str, detail: str) -> None: ...

    def skip(self, name: str, why: str) -> None:
        """For a file or folder that may hold usage, and was not read."""

    def note(self, text: str) -> None:
        """For what is worth saying, and no fault."""


class InputFile(NamedTuple):
    path: Path
    # What messages call it.
    name: str
    # It was found in a folder, which may hold other things too.
    in_folder: bool = False
    size: int = 0
    modified_millis: int | None = None

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        try:
            with self._unpacked() as file:
                if refusal := _REFUSED_STARTS.get(file.peek(2)[:2]):
                    raise TurnstreamError(f"cannot read {self.name}: {refusal}")
                yield file
        except (OSError, EOFError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or "it is damaged"
            raise TurnstreamError(f"cannot read {self.name}: {cause}") from None

    def _unpacked(self) -> io.BufferedReader:
        suffix = self.path.suffix.lower()
        if suffix == ".gz":
            return io.BufferedReader(gzip.open(self.path), _BUFFER_BYTES)
        if suffix == ".zst":  # Codex compresses its old rollouts
            import pyarrow

            return io.BufferedReader(pyarrow.input_stream(self.path, "zstd"), _BUFFER_BYTES)
        source = sys.stdin.fileno() if str(self.path) == "-" else self.path
        return io.BufferedReader(io.FileIO(source, closefd=source is self.path), _BUFFER_BYTES)

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """Without blank lines, a BOM or line ends. Bytes that are not UTF-8 come through, to be refused."""
        with self.open() as file, io.TextIOWrapper(file, "utf-8-sig", "surrogateescape") as text:
            for number, line in enumerate(iter(partial(text.readline, LONGEST_LINE), ""), 1):
                rest = line
                while len(rest) == LONGEST_LINE and not rest.endswith("\n"):
                    rest = text.readline(LONGEST_LINE)
                if line := line.strip():
                    yield number, line.encode("utf-8", "surrogateescape")

    def raw_lines(self) -> Iterator[tuple[int, bytes]]:
        """As they are in the file, which is much quicker. One that is too long is cut short."""
        with self.open() as file:
            for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE), b""), 1):
                rest = line
                while len(rest) == LONGEST_LINE and not rest.endswith(b"\n"):
                    rest, line = file.readline(LONGEST_LINE), line[:1000] + b"\n"
                yield number, line
