"""A Faust table that shows the partition of the batch in hand."""

from collections import Counter
from collections.abc import Callable
from typing import Any, Generic

import faust

from turnstream.runtime.app import App
from turnstream.runtime.codec import Codec, V
from turnstream.runtime.state import PartitionState


class TransactionalTable(faust.Table[bytes, V], Generic[V]):
    """Writes reach Kafka with the batch's transaction, and RocksDB after it.

    A value changed in place must be written back. No key may start with 0xFF.
    """

    def __init__(self, app: App, name: str, *, codec: Codec[V]) -> None:
        super().__init__(app, name=name)
        self.codec = codec
        self.bound: PartitionState[V] | None = None

    @property
    def data(self) -> PartitionState[V]:  # type: ignore[override]
        """Faust reads `in`, `len` and iteration through this."""
        if self.bound is None:
            raise LookupError(f"table {self.name} was used outside a batch of one of its partitions")
        return self.bound

    @property
    def tally(self) -> Counter[str]:
        """Counts that are committed and restored with the partition."""
        return self.data.tally

    @property
    def changes(self) -> dict[bytes, V | None]:
        """What the next commit stores; None deletes. A plain dict, so that a look-up costs no call."""
        return self.data.changes

    @property
    def reminders(self) -> dict[bytes, int]:
        """When the agent wants a batch for a key's sake, earliest first. It removes those that it has served.

        Unlike a deadline, a reminder is not held back after an assignment, and does not outlive one.
        """
        return self.data.reminders

    @property
    def load(self) -> Callable[[bytes], V | None]:
        """Reads one value of this batch's partition, whether changed or stored."""
        return self.data.load

    def due(self, until: int) -> dict[bytes, V]:
        return self.data.due(until)

    def __getitem__(self, key: bytes) -> Any:
        return self.data[key]

    def __setitem__(self, key: bytes, value: V) -> None:
        self.data[key] = value

    def __delitem__(self, key: bytes) -> None:
        del self.data[key]
