"""A table in memory, for accounting without a broker."""

from collections import Counter
from collections.abc import Iterable, Mapping

from turnstream.accounting.state import Value


class MemoryTurns:
    def __init__(self) -> None:
        self.values: dict[bytes, Value] = {}
        self.tally: Counter[str] = Counter()

    def prefetch(self, keys: Iterable[bytes]) -> dict[bytes, Value]:
        values = self.values
        return {key: values[key] for key in keys if key in values}

    def due(self, until: int) -> dict[bytes, Value]:
        values = self.values.items()
        return {key: value for key, value in values if value.deadline is not None and value.deadline <= until}

    def update(self, changes: Mapping[bytes, Value | None]) -> None:
        for key, value in changes.items():
            if value is None:
                self.values.pop(key, None)
            else:
                self.values[key] = value
