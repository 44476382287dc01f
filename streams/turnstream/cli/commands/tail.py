from datetime import UTC, datetime
from typing import Annotated

import typer

from turnstream.cli import output
from turnstream.errors import TurnstreamError
from turnstream.tuning import collect_seldom

_TOPICS = "turn-usage, revisions, open-turns, job-events, rejects, schemas, observations or tool-calls"


def command(
    topic: Annotated[str, typer.Argument(help=f"{_TOPICS}.")] = "turn-usage",
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on waiting for new records.")] = False,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY:VALUE", help="Only such turns, as in label.customer:acme. May be repeated."
        ),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="From a date or time in UTC, or an age such as 2h.")
    ] = None,
    last: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=100_000, help="Only the N newest so far.")
    ] = None,
) -> None:
    """Print a topic's committed records, decoded. Exits 1 if one was unreadable."""
    from turnstream.cli.decoded import COLUMNS, DecodedTopic
    from turnstream.cli.tailing import Tail
    from turnstream.reports.periods import parse_time
    from turnstream.reports.query import Query
    from turnstream.settings import Settings

    settings = Settings.load()
    topic = {name: short for short, name in settings.topics.items()}.get(topic, topic)
    if topic not in COLUMNS:
        raise TurnstreamError(f"TOPIC: expected {_TOPICS}")
    mask = None
    if (query := Query.parse(where=where or ())).where:
        if topic != "turn-usage":
            raise TurnstreamError("--where: expected the topic turn-usage; it chooses among summaries")
        from turnstream.reports.matching import SummaryFilter  # DuckDB is slow to import

        mask = SummaryFilter(query).mask
    decoded = DecodedTopic(settings, topic, mask)
    tail = Tail(settings, decoded, parse_time(since, UTC, datetime.now(UTC)) if since else None)
    collect_seldom()
    output.show(tail.batches(last=last, follow=follow), COLUMNS[topic], live=follow)
    raise typer.Exit(1 if decoded.unreadable else 0)
