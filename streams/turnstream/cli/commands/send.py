from collections.abc import Iterator
from typing import Any

from turnstream.cli import files, output


def command(paths: files.Files, format: files.Format = "events") -> None:
    """Send the events and tool calls in files to their topics. Exits 1 if a line was rejected."""
    from turnstream.cli.sending import decode_either, send
    from turnstream.settings import Settings

    settings = Settings.load()
    problems = files.Problems()

    def items() -> Iterator[Any]:
        for count, (_, item) in enumerate(files.read(paths, format, decode_either, problems), 1):
            if count % 1000 == 0:
                advance(1000)
            yield item

    with output.progress("records sent") as advance:
        sent = send(settings, items())
    output.complain(f"sent {sent:,} records")
    problems.exit_if_any()
