"""The transactional producer."""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException, Message

from turnstream.kafka import clients
from turnstream.kafka.gate import GatedProducer
from turnstream.kafka.topics import Topic
from turnstream.runtime.batch import Outgoing
from turnstream.runtime.membership import Grant, to_commit
from turnstream.settings import Settings

# Short, because a dead worker's open transaction holds up readers until it times out.
_TRANSACTION_TIMEOUT_MS = 10_000


def transaction_timeout_seconds(settings: Settings) -> float:
    """How long a commit may take: the broker's limit, or ours on each of its calls."""
    millis = settings.kafka.get("transaction.timeout.ms", "")
    return min(
        (int(millis) if millis.isdecimal() else _TRANSACTION_TIMEOUT_MS) / 1000, clients.REQUEST_SECONDS
    )


class _ConnectionWatch(logging.Logger):
    """librdkafka repeats a lost request by itself, and tells only its log."""

    saw_trouble = False

    def log(self, level: int, msg: object, *args: object, **_: object) -> None:
        self.saw_trouble |= args[0] in ("FAIL", "REQTMOUT")


class TransactionWriter:
    """After any `KafkaException` from it, close it and build another: that ends its transaction for sure."""

    def __init__(self, settings: Settings, transactional_id: str) -> None:
        self._watch = _ConnectionWatch("librdkafka")
        properties = {
            "transactional.id": transactional_id,
            "transaction.timeout.ms": _TRANSACTION_TIMEOUT_MS,
            "linger.ms": 20,  # the commit does not wait for it
        }
        fixed = {"logger": self._watch, "log_level": 6, "log.connection.close": True}
        self._producer = GatedProducer(settings, properties, fixed=fixed)
        _in_time(self._producer.client.init_transactions)
        self._changelog_ends: dict[int, int] = {}

    @property
    def is_suspect(self) -> bool:
        """A request to end a transaction may still be on its way, and would end the next one too early."""
        return self._watch.saw_trouble

    def begin(self) -> None:
        self._changelog_ends = {}
        self._producer.client.begin_transaction()

    def send(self, records: Iterable[Outgoing]) -> None:
        self._producer.produce_all(records)

    def send_changes(self, topic: str, partition: int, changes: Mapping[bytes, bytes | None]) -> None:
        *earlier, last = changes.items()
        self._producer.produce_all([(topic, value, key, partition, None) for key, value in earlier])
        self._producer.produce(topic, last[1], last[0], partition, on_delivery=self._note_end)

    def send_offsets(self, topic: Topic, positions: Mapping[int, int], grant: Grant) -> None:
        """This is where the group fences a former owner. It waits, while the records sent so far travel."""
        offsets = to_commit(topic, positions)
        _in_time(self._producer.client.send_offsets_to_transaction, offsets, grant.group_metadata)

    def commit(self) -> dict[int, int]:
        """Returns the offset after the last change that each changelog partition was sent."""
        if missing := self._producer.flush(clients.REQUEST_SECONDS):
            raise KafkaException(
                KafkaError(KafkaError._TIMED_OUT, f"{missing} records were not taken in time")
            )
        _in_time(self._producer.client.commit_transaction)
        self._producer.poll(0)  # also reads the log, for `is_suspect`
        return self._changelog_ends

    def close(self) -> None:
        with suppress(KafkaException):
            self._producer.client.purge(blocking=False)
        del self._producer

    def _note_end(self, error: KafkaError | None, message: Message) -> None:
        # A record that was sent twice may be acknowledged without its offset.
        if error is None and (offset := message.offset()) is not None and offset >= 0:
            self._changelog_ends[message.partition() or 0] = offset + 1


def _in_time(call: Callable[..., object], *arguments: object) -> None:
    """Makes a call that takes a timeout last, and leaves it behind if it overstays that.

    After a broker's restart, librdkafka can lose a transactional request together with its timer.
    """
    # Not a `Future`: its exception would form a cycle, and keep a failed producer and its threads alive.
    error: KafkaError | None = KafkaError(KafkaError._TIMED_OUT, f"{call.__name__} did not return")

    def run() -> None:
        nonlocal error
        try:
            call(*arguments, clients.REQUEST_SECONDS)
            error = None
        except KafkaException as failure:
            error = failure.args[0]

    thread = threading.Thread(target=run, name="transaction", daemon=True)
    thread.start()
    thread.join(clients.REQUEST_SECONDS + 1)
    if error is not None:
        raise KafkaException(error)
