"""Whether the archive has all that the topics have."""

import time

from confluent_kafka.admin import AdminClient

from turnstream.archive.tables import KINDS, Archive, RecordKind, TopicProgress, topic_key
from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, offsets, topics
from turnstream.settings import Settings

SLACK_SECONDS = 60
"""An archive that is no further behind than this is at work."""

_POLL_SECONDS = 0.5


def wait_until_current(settings: Settings, archive: Archive, patience: float, slack: float = 0) -> None:
    """Leaves it at a version that has every record written up to `slack` seconds ago.

    Raises `TurnstreamError` once it has stood still for `patience` seconds.
    """
    admin = clients.admin(settings)
    needed = {kind: _needed(admin, topic, slack) for kind, topic in archive.topics.items()}
    versions, moved_at = None, time.monotonic()
    while True:
        archive.refresh()
        if not (behind := [needed[kind].topic for kind in KINDS if not _has(archive, kind, needed[kind])]):
            return
        if versions and versions != [table.version for table in archive.tables]:
            moved_at = time.monotonic()
        elif time.monotonic() - moved_at >= patience:
            raise TurnstreamError(
                f"the archive is behind {' and '.join(behind)}; check that `turnstream archive` is running"
            )
        versions = [table.version for table in archive.tables]
        time.sleep(_POLL_SECONDS)


def _needed(admin: AdminClient, name: str, slack: float) -> TopicProgress:
    topic = topics.require(admin, name)
    with clients.explained(f"find the end of topic {name}"):
        ends = offsets.ends(admin, name, range(topic.partitions))
        if slack:
            ends |= offsets.at_time(admin, name, ends, int(1000 * (time.time() - slack)))
    return TopicProgress(name, topic_key(topic.id), ends)


def _has(archive: Archive, kind: RecordKind, needed: TopicProgress) -> bool:
    progress = archive.progress(kind)
    return (
        progress.topic_key == needed.topic_key
        and all(progress.positions.get(one, 0) >= end for one, end in needed.positions.items())
        and archive.last_batch_in_lines(kind) == archive.last_batch(kind)
    )
