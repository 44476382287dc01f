"""A table in memory, for accounting without a broker."""

from collections import Counter

from turnstream.accounting.state import Value


class MemoryTurns:
    """Nothing is ever committed, so its changes are all that it holds."""

    def __init__(self) -> None:
        self.changes: dict[bytes, Value | None] = {}
        self.reminders: dict[bytes, int] = {}
        self.tally: Counter[str] = Counter()

    def load(self, key: bytes) -> Value | None:
        return self.changes.get(key)

    def due(self, until: int) -> dict[bytes, Value]:
        values = self.changes.items()
        return {key: one for key, one in values if one and one.deadline is not None and one.deadline <= until}
