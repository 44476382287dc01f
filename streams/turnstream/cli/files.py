"""Users' files, as numbered lines and as events."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from turnstream.cli.output import complain
from turnstream.errors import TurnstreamError

Files = Annotated[
    list[Path], typer.Argument(help="JSON Lines files; - is standard input.", metavar="FILE...")
]
Format = Annotated[
    str,
    typer.Option(
        "--from",
        help="events, codex, claude-sdk, or one file a turn of: openai-chat, openai-responses, anthropic, "
        "gemini, bedrock.",
        metavar="FORMAT",
    ),
]

Line = tuple[str, int]
"""A file's name, and a line's number in it."""

_NOT_LINES = "expected one JSON object a line, got an indented document; `jq -c` rewrites it"
_LONGEST_LINE = 64 << 20  # a provider's response may hold images; an event's own limit is far lower


class Problems:
    """Reports each rejected line at once, and the exit code at the end."""

    def __init__(self) -> None:
        self._count = 0

    def report(self, line: Line, reason: str, detail: str) -> None:
        self._count += 1
        complain(f"{line[0]}:{line[1]}: {reason}: {detail}")

    def exit_if_any(self) -> None:
        if self._count:
            raise typer.Exit(1)


def read(
    paths: list[Path], format: str, decode: Callable[[bytes], Any], problems: Problems
) -> Iterator[tuple[Line, Any]]:
    """What `decode` makes of each line, or the events of another format. Checks every path first."""
    from turnstream.model.decoding import UnknownKind, Unreadable

    if format != "events":
        from turnstream.files import read_file
        from turnstream.providers.formats import FILE_FORMATS

        if format not in FILE_FORMATS:
            raise TurnstreamError(f"--from: expected one of events, {', '.join(FILE_FORMATS)}")
    for path in paths:
        if str(path) != "-" and (path.is_dir() or not path.exists()):
            raise TurnstreamError(
                f"cannot read {path}: {'it is a folder' if path.is_dir() else 'no such file'}"
            )
    for path in paths:
        name, skipped = str(path), 0
        if format != "events":
            for number, item in read_file(format, _lines(path)):
                if isinstance(item, Unreadable):
                    problems.report((name, number), item.reason, item.detail)
                else:
                    yield (name, number), item
            continue
        for number, raw in _lines(path):
            try:
                yield (name, number), decode(raw)
            except Unreadable as problem:
                if number == 1 and raw in (b"[", b"{"):
                    problems.report((name, 1), "invalid", _NOT_LINES)
                    break
                problems.report((name, number), problem.reason, problem.detail)
            except UnknownKind:
                skipped += 1
        if skipped:
            complain(f"{name}: skipped {skipped:,} of an unknown kind")


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Without blank lines, a BOM or line ends. Bytes that are not UTF-8 come through, for their reject."""
    source = sys.stdin.fileno() if str(path) == "-" else path
    try:
        with open(source, encoding="utf-8-sig", errors="surrogateescape", closefd=source is path) as file:
            for number, line in enumerate(iter(partial(file.readline, _LONGEST_LINE), ""), 1):
                rest = line
                while len(rest) == _LONGEST_LINE and not rest.endswith("\n"):
                    rest = file.readline(_LONGEST_LINE)
                if line := line.strip():
                    yield number, line.encode("utf-8", "surrogateescape")
    except OSError as error:
        raise TurnstreamError(f"cannot read {path}: {error.strerror}") from None
