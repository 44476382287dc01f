"""The files that a user named, or that are in the folders that they named, and their lines."""

import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from turnstream.errors import TurnstreamError

Line = tuple[str, int]
"""A file's name, and a line's number in it."""

LONGEST_LINE = 64 << 20  # a provider's response may hold images; an event's own limit is far lower
_BUFFER_BYTES = 1 << 18


class Listener(Protocol):
    """Hears what is wrong with the input."""

    def report(self, line: Line, reason: str, detail: str) -> None: ...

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
            if self.path.suffix == ".zst":  # Codex compresses its old rollouts
                import pyarrow

                with io.BufferedReader(pyarrow.input_stream(self.path), _BUFFER_BYTES) as unpacked:
                    yield unpacked
                return
            source = sys.stdin.fileno() if str(self.path) == "-" else self.path
            with open(source, "rb", _BUFFER_BYTES, closefd=source is self.path) as file:
                yield file
        except OSError as error:
            raise TurnstreamError(f"cannot read {self.name}: {error.strerror or 'it is damaged'}") from None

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


def find_files(paths: Iterable[Path], endings: tuple[str, ...], *, private: bool = False) -> list[InputFile]:
    """Checks every path. With `private`, messages leave out folders, whose names reveal projects."""
    files = []
    for path in paths:
        if str(path) == "-":
            files.append(InputFile(path, "-"))
        elif path.is_dir():
            inside = (one for one in path.rglob("*") if one.name.endswith(endings) and one.name[0] != ".")
            for one in filter(Path.is_file, sorted(inside)):
                with suppress(FileNotFoundError):  # an agent deletes its old logs, perhaps just now
                    files.append(_described(one, private, in_folder=True))
        elif path.exists():
            files.append(_described(path, private, in_folder=False))
        else:
            raise TurnstreamError(f"cannot read {path}: no such file or folder")
    return files


def _described(path: Path, private: bool, in_folder: bool) -> InputFile:
    status = path.stat()
    name = path.name if private else str(path)
    return InputFile(path, name, in_folder, status.st_size, status.st_mtime_ns // 1_000_000)
