"""Records that have been fetched, and wait for a transaction with room for them."""

from collections.abc import Callable, Mapping

from confluent_kafka import Message

_MOST_RECORDS = 10_000
_MOST_BYTES = 8 << 20


class WaitingRecords:
    """Empty between fetches, unless a slow link has made transactions small. Oldest partition first."""

    def __init__(self) -> None:
        self._records: dict[int, list[Message]] = {}

    def __bool__(self) -> bool:
        return bool(self._records)

    @property
    def is_full(self) -> bool:
        lists = self._records.values()
        return (
            sum(map(len, lists)) >= _MOST_RECORDS or sum(sum(map(len, one)) for one in lists) >= _MOST_BYTES
        )

    def add(self, fetched: Mapping[int, list[Message]]) -> None:
        for partition, records in fetched.items():
            self._records.setdefault(partition, []).extend(records)

    def take(self, most: int, admit: Callable[[int], bool]) -> dict[int, list[Message]]:
        """Up to `most` records, from the partitions that `admit` lets in."""
        taken = {}
        for partition in list(self._records):
            if most > 0 and admit(partition):
                records = self._records.pop(partition)
                if len(records) > most:
                    records, self._records[partition] = records[:most], records[most:]
                taken[partition] = records
                most -= len(records)
        return taken

    def positions(self, fetched_until: Mapping[int, int]) -> dict[int, int]:
        """How far each partition has been handed out."""
        firsts = {partition: records[0].offset() or 0 for partition, records in self._records.items()}
        return {**fetched_until, **firsts}
