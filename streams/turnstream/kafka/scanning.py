"""Reading a whole topic from its start."""

import time
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing

from confluent_kafka import Message

from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, offsets, topics
from turnstream.kafka.fetcher import INPUT_FETCH_BYTES, Fetcher
from turnstream.settings import EmitterSettings, KafkaSettings

_PATIENCE_SECONDS = 60


def scan(
    settings: KafkaSettings,
    topic: str,
    *,
    follow: bool = False,
    partitions: Iterable[int] | None = None,
    first: Mapping[int, int] | None = None,
) -> Generator[list[Message], None, None]:
    """Committed records, a batch at a time: all that were there at the call, or for ever with `follow`.

    `first` gives offsets to begin at. Raises `TurnstreamError` rather than end early.
    """
    admin = clients.admin(settings)
    chosen = list(range(topics.require(admin, topic).partitions) if partitions is None else partitions)
    inputs = (
        (settings.observations_topic, settings.tool_calls_topic)
        if isinstance(settings, EmitterSettings)
        else ()
    )
    fetch_bytes = INPUT_FETCH_BYTES if topic in inputs else None
    fetcher = Fetcher(settings, settings.app_id, topic, may_skip=True, fetch_bytes=fetch_bytes)
    with clients.explained(f"read topic {topic}"), closing(fetcher):
        starts = offsets.starts(admin, topic, chosen)
        fetcher.add({number: max(start, (first or {}).get(number, 0)) for number, start in starts.items()})
        # The true ends: committed records may lie behind a transaction that is still open.
        ends = offsets.ends(admin, topic, chosen)
        heard_at = time.monotonic()
        while follow or any(fetcher.positions[partition] < end for partition, end in ends.items()):
            for records in fetcher.fetch(2000, 0.2).values():
                yield records
                heard_at = time.monotonic()
            if not follow and time.monotonic() - heard_at > _PATIENCE_SECONDS:
                raise TurnstreamError(f"cannot read {topic} to its end: no broker, or an open transaction")
