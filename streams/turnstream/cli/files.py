"""The arguments of the commands that read files, and what they say about bad lines."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from turnstream.cli.output import complain, progress
from turnstream.errors import TurnstreamError

Files = Annotated[
    list[Path] | None,
    typer.Argument(
        help="Files or folders; - is standard input. Without any, claude-code and codex find their own.",
        metavar="[PATH]...",
    ),
]
Formats = Annotated[
    list[str] | None,
    typer.Option(
        "--from",
        help="events (the default), otlp, claude-code, claude-sdk, codex, or one file a turn of: "
        "openai-chat, openai-responses, anthropic, gemini, bedrock. Give it twice for claude-code and codex.",
        metavar="FORMAT",
    ),
]
Labels = Annotated[
    list[str] | None,
    typer.Option("--label", help="A label for every turn. May be repeated.", metavar="NAME=VALUE"),
]
Provider = Annotated[
    str | None,
    typer.Option(
        "--provider", help="Who served the calls, for their prices: openai, anthropic, aws, ...", metavar="ID"
    ),
]


class Problems:
    """Reports each rejected line at once, and the exit code at the end."""

    def __init__(self) -> None:
        self.has_unread = False
        """Some input was refused or not read, so no sum over the rest is exact."""

    def report(self, line: tuple[str, int], reason: str, detail: str) -> None:
        self.has_unread = True
        complain(f"{line[0]}:{line[1]}: {reason}: {detail}")

    def skip(self, name: str, why: str) -> None:
        self.has_unread = True
        complain(f"{name}: not read: {why}")

    def note(self, text: str) -> None:
        complain(text)

    def exit_if_any(self) -> None:
        if self.has_unread:
            raise typer.Exit(1)


def parse_labels(given: list[str] | None) -> dict[str, str]:
    from turnstream.model.limits import MAX_LABELS, MAX_NAME_BYTES
    from turnstream.providers.fields import name

    labels: dict[str, str] = {}
    for pair in given or ():
        key, _, value = pair.partition("=")
        if not (name(key) and name(value)):
            raise TurnstreamError(f"--label: expected NAME=VALUE, each of 1 to {MAX_NAME_BYTES} bytes")
        if labels.setdefault(key, value) != value:
            raise TurnstreamError(f"--label: expected one value for {key}")
    if len(labels) > MAX_LABELS:
        raise TurnstreamError(f"--label: expected at most {MAX_LABELS}")
    return labels


def read(
    paths: list[Path],
    formats: Sequence[str],
    problems: Problems,
    *,
    labels: dict[str, str] | None,
    provider: str | None,
    trace_labels: tuple[str, ...],
    sent: dict[str, str] | None = None,
    summarizer: Callable[[list[Any]], Any] | None = None,
) -> Iterator[tuple[tuple[str, int], Any]]:
    """Each event, with its file and line. Checks every path first. `sent` is the memory of `send`."""
    from turnstream.files.options import Options
    from turnstream.files.reading import read_paths
    from turnstream.model.limits import MAX_NAME_BYTES
    from turnstream.providers.fields import name

    if provider is not None and not name(provider):
        raise TurnstreamError(f"--provider: expected an id of 1 to {MAX_NAME_BYTES} bytes, such as openai")
    chosen, now = (
        tuple(dict.fromkeys([formats] if isinstance(formats, str) else formats)) or ("events",),
        time.time_ns() // 1_000_000,
    )
    options = Options(chosen, now, labels or {}, provider, sent is not None, trace_labels, summarizer)
    with progress("files read") as advance:
        return read_paths(paths, options, problems, advance, sent)
