"""The archive's tables, and how far they have come.

`summaries` and `revisions` take a numbered batch of records in each commit, with the offsets that it ends at.
`lines` is made from those two, a batch at a time, and each of its commits says which batches it has.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from turnstream.archive.delta import ArchiveTable
from turnstream.archive.lines import LINES
from turnstream.errors import TurnstreamError
from turnstream.kafka.avro_tables import arrow_schema
from turnstream.settings import Settings
from turnstream.store.contents import SCHEMAS

RecordKind = Literal["summaries", "revisions"]

KINDS: tuple[RecordKind, ...] = ("summaries", "revisions")

_GAPS = pa.schema(
    {"id": pa.string(), "topic": pa.string(), "cause": pa.string(), "lost_until": pa.timestamp("us", "UTC")}
)
_BATCH = "batch"


@dataclass(frozen=True)
class TopicProgress:
    """How far one topic has been read."""

    topic: str
    topic_key: int | None
    """Of the topic's id, since a mark is a number."""
    positions: dict[int, int]

    def is_on(self, topic_id: str) -> bool:
        return self.topic_key == topic_key(topic_id)

    def marks(self) -> dict[str, int]:
        return {
            f"{self.topic}/id": self.topic_key or 0,
            f"{self.topic}/partitions": len(self.positions),
            **{f"{self.topic}/{partition}": offset for partition, offset in self.positions.items()},
        }


class Archive:
    """Empty until `refresh` or `create`. Use it from one thread at a time."""

    def __init__(self, settings: Settings) -> None:
        self.url = _checked(settings.archive_url)
        self.topics: dict[RecordKind, str] = {
            "summaries": settings.turn_usage_topic,
            "revisions": settings.revisions_topic,
        }
        self.lines = ArchiveTable(f"{self.url}/lines", LINES, ["period_start", "summary_batch", "version"])
        self.records = {kind: ArchiveTable(f"{self.url}/{kind}", _stored(kind), [_BATCH]) for kind in KINDS}
        self.gaps = ArchiveTable(f"{self.url}/gaps", _GAPS, ["lost_until"])
        # In this order, a table is read no earlier than those that rest on it.
        self.tables = self.lines, *self.records.values(), self.gaps

    def create(self) -> None:
        if "://" not in self.url:
            try:
                Path(self.url).mkdir(parents=True, exist_ok=True, mode=0o700)
            except OSError as error:
                raise TurnstreamError(
                    f"cannot make the archive's folder {self.url}: {error.strerror}"
                ) from None
        for table in self.tables:
            table.create()

    def refresh(self) -> None:
        for table in self.tables:
            table.refresh()

    def progress(self, kind: RecordKind) -> TopicProgress:
        table, topic = self.records[kind], self.topics[kind]
        partitions = range(table.mark(f"{topic}/partitions") or 0)
        return TopicProgress(
            topic, table.mark(f"{topic}/id"), {one: table.mark(f"{topic}/{one}") or 0 for one in partitions}
        )

    def last_batch(self, kind: RecordKind) -> int:
        return self.records[kind].mark(_BATCH) or 0

    def last_batch_in_lines(self, kind: RecordKind) -> int:
        return self.lines.mark(kind) or 0

    def append(self, kind: RecordKind, records: pa.Table, progress: TopicProgress) -> pa.Table:
        """Gives the records back with their batch's number. Raises `Overtaken`."""
        number = self.last_batch(kind) + bool(records)
        records = records.append_column(_BATCH, pa.repeat(number, len(records)))
        self.records[kind].append(records, progress.marks() | {_BATCH: number})
        return records

    def gap_until(self) -> int | None:
        """Records were lost that may belong to any time before this, in milliseconds."""
        micros: int | None = pc.max(self.gaps.read(["lost_until"])["lost_until"].cast(pa.int64())).as_py()
        return micros and micros // 1000

    def accept_gaps(self) -> int:
        """Forgets them, and returns how many there were."""
        self.gaps.refresh()
        self.gaps.erase(noted := self.gaps.read(["id"]))
        return len(noted)


def topic_key(topic_id: str) -> int:
    return int.from_bytes(hashlib.sha256(topic_id.encode()).digest()[:7])


def _stored(kind: RecordKind) -> pa.Schema:
    added = pa.field("job_key", pa.int64()), pa.field(_BATCH, pa.int64())
    return pa.schema([*arrow_schema(SCHEMAS[kind]), *added])


def _checked(url: str | None) -> str:
    if url is None:
        raise TurnstreamError(
            "there is no archive; set TURNSTREAM_ARCHIVE_URL to a folder or s3://BUCKET/PATH"
        )
    if "://" not in (folder := url.removeprefix("file://")):
        return str(Path(folder).expanduser().absolute())
    if not url.startswith("s3://") or "@" in url:  # errors quote the address
        raise TurnstreamError(
            "TURNSTREAM_ARCHIVE_URL: expected a folder or s3://BUCKET/PATH; credentials go in AWS_* variables"
        )
    return url.rstrip("/")
