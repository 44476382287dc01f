"""The archive as the store loads it."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from turnstream.archive.tables import Archive, RecordKind
from turnstream.settings import Settings
from turnstream.store.history import Archived

_BATCH_BYTES = 64 << 20


class ArchiveHistory:
    """For any number of threads. Raises `TurnstreamError`."""

    def __init__(self, settings: Settings) -> None:
        Archive(settings)  # checks the address
        self._settings = settings

    def read(self, kind: RecordKind, topic_id: str) -> Archived:
        archive = Archive(self._settings)
        table = archive.records[kind]
        table.refresh()
        archive.gaps.refresh()
        progress = archive.progress(kind)
        batches = (batch.drop_columns(["job_key", "batch"]) for batch in table.batches())
        return Archived(
            positions=progress.positions if progress.is_on(topic_id) else {},
            gap_until=archive.gap_until(),
            batches=_joined(batches),
        )


def _joined(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    parts, size = [], 0
    for batch in batches:
        parts.append(batch)
        size += batch.nbytes
        if size >= _BATCH_BYTES:
            yield pa.concat_tables(parts).combine_chunks()
            parts, size = [], 0
    if parts:
        yield pa.concat_tables(parts).combine_chunks()
