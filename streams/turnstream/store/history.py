"""Where the store finds what the topics no longer hold."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Protocol

import pyarrow as pa


@dataclass(frozen=True)
class Archived:
    positions: dict[int, int]
    """How far the batches cover each partition of the topic that was asked about."""
    gap_until: int | None
    """Records up to this time, in milliseconds, were lost before they were archived."""
    batches: Iterable[pa.Table]
    """The first record of each id, also from earlier topics of that name, in the store's Arrow schema."""


class ArchivedHistory(Protocol):
    def read(self, kind: Literal["summaries", "revisions"], topic_id: str) -> Archived:
        """All that it has, as of one moment. Raises `TurnstreamError`."""
