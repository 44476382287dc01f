"""How much one transaction may take, learnt from how long the last ones took."""

_FIRST_PARTITIONS = 16
_MOST_RECORDS = 1_000_000
_SLOW_SECONDS = 1.0
_QUICK_SECONDS = 0.1
_SLOW_LINK_PARTS = 4
_MOST_WRITERS = 4


class TransactionSize:
    """A commit costs a request for each partition that it writes, and time for each byte.

    It outlives assignments, so that work which timed out is done again in smaller parts.
    """

    def __init__(self, timeout_seconds: float) -> None:
        self.writers = 1
        self.partitions = _FIRST_PARTITIONS
        self.records = _MOST_RECORDS
        self._risky_seconds = timeout_seconds / 2

    def learn(self, seconds: float, partitions: int, records: int, *, held: int, failed: bool) -> None:
        """A commit of `records` from `partitions`, of all that are `held`, took or failed in `seconds`."""
        if seconds > _SLOW_SECONDS / 2:
            self.writers = min(-(-held // _FIRST_PARTITIONS), _MOST_WRITERS) or 1
        elif seconds < _QUICK_SECONDS and records and not failed:
            self.writers = 1
        if seconds > self._risky_seconds:
            divisor = 4 if failed else 2
            self.partitions = max(partitions // divisor, 1)
            self.records = max(records // divisor, 1)
        elif not failed:
            if seconds < self._risky_seconds / 2:
                self._grow(seconds, partitions, records)
            if seconds > _SLOW_SECONDS / 2:
                self._keep_latency_low(seconds, partitions, held)

    def _grow(self, seconds: float, partitions: int, records: int) -> None:
        """From what was committed: a trickle's quick commits must not bring back a size that timed out."""
        factor = 4 if seconds < self._risky_seconds / 8 else 2
        self.records = min(max(factor * records, self.records), _MOST_RECORDS)
        if partitions >= self.partitions:
            self.partitions *= 2

    def _keep_latency_low(self, seconds: float, partitions: int, held: int) -> None:
        """In parts, a record waits for one round of the partitions as before, and then for a shorter commit.

        But only in a few: where each partition's outputs scatter, a smaller part is no quicker.
        """
        smallest = max(-(-held // _SLOW_LINK_PARTS), _FIRST_PARTITIONS * self.writers)
        self.partitions = min(self.partitions, max(int(partitions * _SLOW_SECONDS / seconds), smallest))
