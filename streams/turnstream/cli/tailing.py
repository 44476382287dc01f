"""Which of a topic's records `tail` prints."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain
from typing import Any

from confluent_kafka import Message

from turnstream.cli.decoded import DecodedTopic
from turnstream.kafka import clients, offsets, topics
from turnstream.kafka.scanning import scan
from turnstream.model.times import to_datetime, to_millis
from turnstream.settings import Settings

# A turn's time comes from its producer's clock, which may be ahead of the worker's that wrote its summary.
_CLOCK_SLACK_MILLIS = 86_400_000
_WIDENING = 8

_Pair = tuple[Message, Any]


class Tail:
    """The records of `decoded` from `since` on."""

    def __init__(self, settings: Settings, decoded: DecodedTopic, since: datetime | None) -> None:
        self._has_summaries = decoded.name == settings.turn_usage_topic
        self._settings = settings
        self._decoded = decoded
        self._since = since

    def batches(self, *, last: int | None, follow: bool) -> Iterator[list[Any]]:
        """With `last`, only that many of those written so far, the newest last."""
        first = None
        if last is not None or self._since:
            first, ends = self._bounds()
        if last is not None:
            assert first is not None
            yield self._last(last, first, ends)
            if not follow:
                return
            first = ends
        for records in scan(self._settings, self._decoded.name, follow=follow, first=first):
            if self._since:
                yield [row for _, row in self._fitting(records)]
            else:
                yield self._decoded.read(records)[1]

    def _bounds(self) -> tuple[dict[int, int], dict[int, int]]:
        """By partition, the first offset that may fit, and the end."""
        admin, topic = clients.admin(self._settings), self._decoded.name
        partitions = range(topics.require(admin, topic).partitions)
        with clients.explained(f"read topic {topic}"):
            ends = offsets.ends(admin, topic, partitions)
            if self._since is None:
                return offsets.starts(admin, topic, partitions), ends
            millis = to_millis(self._since) - (_CLOCK_SLACK_MILLIS if self._has_summaries else 0)
            return ends | offsets.at_time(admin, topic, partitions, millis), ends

    def _last(self, count: int, first: Mapping[int, int], ends: Mapping[int, int]) -> list[Any]:
        """Reads ever further back, until each partition has given `count` records or all that it has."""
        found: dict[int, deque[_Pair]] = {}
        wanting, width = [partition for partition in ends if count], 2 * count
        while wanting:
            starts = {partition: max(first[partition], ends[partition] - width) for partition in wanting}
            found |= {partition: deque(maxlen=count) for partition in wanting}
            for records in scan(self._settings, self._decoded.name, partitions=wanting, first=starts):
                partition = records[0].partition() or 0
                older = [record for record in records if (record.offset() or 0) < ends[partition]]
                found[partition].extend(self._fitting(older))
            wanting = [one for one in wanting if len(found[one]) < count and starts[one] > first[one]]
            width *= _WIDENING
        pairs = sorted(chain(*found.values()), key=lambda pair: clients.timestamp_of(pair[0]) or 0)
        return [row for _, row in pairs[-count:]]

    def _fitting(self, records: Sequence[Message]) -> list[_Pair]:
        pairs = list(zip(*self._decoded.read(records), strict=True))
        if since := self._since:
            pairs = [pair for pair in pairs if (time := self._time_of(*pair)) and time >= since]
        return pairs

    def _time_of(self, record: Message, row: Any) -> datetime | None:
        if self._has_summaries:  # the close, if a producer's clock says that it ended after that
            return min(filter(None, (row["usage"].ended_at, row["usage"].closed_at)), default=None)
        return to_datetime(clients.timestamp_of(record))
