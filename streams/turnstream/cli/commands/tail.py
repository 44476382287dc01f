from typing import Annotated

import typer

from turnstream.cli import output
from turnstream.errors import TurnstreamError

_TOPICS = "turn-usage, job-events, rejects, schemas, observations or tool-calls"


def command(
    topic: Annotated[str, typer.Argument(help=f"{_TOPICS}.")] = "turn-usage",
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on waiting for new records.")] = False,
) -> None:
    """Print a topic's committed records from the start, decoded. Exits 1 if one was unreadable."""
    from turnstream.cli.decoded import COLUMNS, Decoded
    from turnstream.settings import Settings

    settings = Settings.load()
    topic = {name: short for short, name in settings.topics.items()}.get(topic, topic)
    if topic not in COLUMNS:
        raise TurnstreamError(f"TOPIC: expected {_TOPICS}")
    decoded = Decoded(settings, topic)
    output.show(decoded.batches(follow=follow), COLUMNS[topic], live=follow)
    raise typer.Exit(1 if decoded.unreadable else 0)
