"""One pass over all closed turns.

It needs no transaction. Each revision stands alone, and its id follows from those before it, so one that is
written twice, by a run that was killed or by two at once, counts once.
"""

from collections.abc import Callable, Iterator

from turnstream.kafka import bulk, framing
from turnstream.kafka.avro_batches import AvroWriter
from turnstream.kafka.schemas import packaged
from turnstream.model.revision import Revision
from turnstream.repricing.changes import Repricer
from turnstream.repricing.history import PublishedTurns
from turnstream.settings import Settings


def reprice(
    settings: Settings,
    history: PublishedTurns,
    repricer: Repricer,
    advance: Callable[[int], None],
    *,
    apply: bool,
) -> None:
    """Blocks, and raises `TurnstreamError`. What changed is then in `repricer`."""
    batches = ([one for turn in turns for one in repricer.revise(turn)] for turns in history.batches(advance))
    if apply:
        bulk.write_all(settings, _records(settings, batches))
    else:
        for _ in batches:
            pass


def _records(settings: Settings, batches: Iterator[list[Revision[int]]]) -> Iterator[bulk.Record]:
    topic, schema = settings.revisions_topic, packaged("Revision")
    writer = AvroWriter(schema, framing.publish(settings, {topic: schema})[topic])
    for revisions in batches:
        for revision, value in zip(revisions, writer.write(revisions), strict=True):
            yield topic, value, revision.runtime_job_id.encode()
