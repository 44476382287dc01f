"""The time up to which deadlines may fire. A backlog or an outage holds it back."""

import threading
import time
from collections.abc import Sequence

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from turnstream.kafka import offsets

_PROBE_SECONDS = 0.5
_OUTAGE_SECONDS = 2.0


class DeadlineClock:
    """Asks for the partitions' true ends, on a thread of its own, for the life of one assignment.

    A partition read up to the end that it had at some time has nothing left from before that time.
    """

    def __init__(
        self, admin: AdminClient, topic: str, partitions: Sequence[int], hold_seconds: float
    ) -> None:
        self._latest: tuple[int, dict[int, int]] | None = None
        self._awaited: dict[int, tuple[int, int]] = {}
        self._settled: dict[int, int] = {}
        self._closed = threading.Event()
        arguments = admin, topic, partitions, hold_seconds
        threading.Thread(target=self._probe, args=arguments, name="deadline-clock", daemon=True).start()

    def settled_until(self, partition: int, position: int) -> int:
        """In milliseconds; 0 within `hold_seconds` of the assignment or of an outage."""
        if (latest := self._latest) is None:
            return 0
        newest = latest[0], latest[1][partition]
        # Keep an older end until it is reached: under steady input the newest may never be.
        for asked_at, end in (self._awaited.pop(partition, newest), newest):
            if position < end:
                self._awaited[partition] = asked_at, end
                break
            self._settled[partition] = asked_at
        return self._settled.get(partition, 0)

    def close(self) -> None:
        self._closed.set()

    def _probe(self, admin: AdminClient, topic: str, partitions: Sequence[int], hold_seconds: float) -> None:
        answered = time.monotonic()
        hold_until = answered + hold_seconds
        while not self._closed.wait(_PROBE_SECONDS):
            asked, asked_at = time.monotonic(), int(time.time() * 1000)
            try:
                ends = offsets.ends(admin, topic, partitions)
            except KafkaException:
                ends = None
            previous, answered = answered, time.monotonic()
            # After an outage, producers need time to deliver what they held.
            if ends is None or answered - previous > _OUTAGE_SECONDS:
                hold_until = answered + hold_seconds
            self._latest = (asked_at, ends) if ends is not None and asked >= hold_until else None
