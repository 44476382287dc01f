from collections.abc import Iterator
from typing import Any

from turnstream.cli import files, output


def command(
    paths: files.Files = None,
    formats: files.Formats = None,
    labels: files.Labels = None,
    provider: files.Provider = None,
) -> None:
    """Send the events and tool calls in files to their topics. Exits 1 if a line was rejected."""
    from turnstream.cli.sending import send
    from turnstream.files.memory import remembered
    from turnstream.settings import Settings

    settings = Settings.load()
    problems = files.Problems()
    destination = f"{settings.url or settings.brokers} {settings.observations_topic}"
    with remembered(destination, problems) as memory:
        records = files.read(
            paths or [],
            formats or [],
            problems,
            labels=files.parse_labels(labels),
            provider=provider,
            trace_labels=settings.trace_labels,
            sent=memory,
        )

        def items() -> Iterator[Any]:
            for count, (_, item) in enumerate(records, 1):
                if count % 1000 == 0:
                    advance(1000)
                yield item

        with output.progress("records sent") as advance:
            sent = send(settings, items())
    output.complain(f"sent {sent:,} records")
    problems.exit_if_any()
