"""What the store holds of each topic, and how current that is."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import msgspec

from turnstream.kafka.schemas import Schema, packaged
from turnstream.model.times import to_datetime

Kind = Literal["summaries", "revisions", "open", "feed"]

SCHEMAS: dict[Kind, Schema] = {
    "summaries": packaged("TurnUsage"),
    "revisions": packaged("Revision"),
    "open": packaged("TurnUsage"),
    "feed": packaged("JobEvent"),
}
SUMMED: tuple[Kind, ...] = ("summaries", "revisions", "open")
OLD_AFTER_SECONDS = 15


class Coverage(msgspec.Struct, frozen=True):
    """How much of one topic the store holds: each partition from `starts` up to `positions`."""

    topic_id: str | None = None
    starts: dict[int, int] = {}
    positions: dict[int, int] = {}
    unreadable: int = 0
    archived: int = 0
    """How many records came from the store's history."""
    complete_at: int | None = None
    """It has every record that was in the topic at this time, in milliseconds."""
    lost_until: int | None = None
    """Records up to this time have expired or could not be read, so no period before it is exact."""


class Contents(msgspec.Struct):
    """Stored in the same transaction as the rows that it describes."""

    layout: str
    sources: dict[Kind, Coverage]
    label_names: list[str] = []
    lost_until: int | None = None
    """Like `Coverage.lost_until`, for the summaries that the store once had."""


@dataclass(frozen=True)
class FollowerProgress:
    """What a follower knows beyond `Coverage`, which an idle one writes less often."""

    complete_at: int | None = None
    behind: int = 0
    problem: str | None = None


@dataclass
class Freshness:
    complete_at: datetime | None
    """All that was in the topics by then is counted. None until they have been read to their ends once."""
    is_old: bool
    records_behind: int
    unreadable_records: int
    problem: str | None
    lost_until: datetime | None = None
    """Records up to then have expired or could not be read, so no period that starts before it is exact."""


def freshness(contents: Contents, progress: Mapping[Kind, FollowerProgress], *, is_final: bool) -> Freshness:
    """A store that `is_final` follows no topic, and so does not grow old."""
    kinds = SUMMED[:1] if is_final else SUMMED
    sources, followers = [contents.sources[kind] for kind in kinds], [progress[kind] for kind in kinds]
    at = min(
        max(source.complete_at, follower.complete_at or 0) if source.complete_at else 0
        for source, follower in zip(sources, followers, strict=True)
    )
    problem = next(filter(None, (one.problem for one in followers)), None)
    is_late = not is_final and time.time() - at / 1000 > OLD_AFTER_SECONDS
    return Freshness(
        complete_at=to_datetime(at or None),
        is_old=not at or is_late or problem is not None,
        records_behind=sum(one.behind for one in followers),
        unreadable_records=sum(one.unreadable for one in sources),
        problem=problem,
        lost_until=to_datetime(later(contents.lost_until, *(one.lost_until for one in sources))),
    )


def later(*times: int | None) -> int | None:
    return max((one for one in times if one is not None), default=None)


def now_millis() -> int:
    return time.time_ns() // 1_000_000
