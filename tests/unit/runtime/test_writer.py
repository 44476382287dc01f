import threading
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaException

from turnstream.kafka import clients
from turnstream.kafka.topics import Topic
from turnstream.runtime.membership import Grant
from turnstream.runtime.writer import TransactionWriter
from turnstream.settings import Settings


def test_a_call_that_ignores_its_timeout_fails_like_any_other(monkeypatch):
    """As librdkafka's does, now and then, after a broker's restart."""
    over = threading.Event()
    producer = SimpleNamespace(
        list_topics=None,
        init_transactions=lambda _: None,
        send_offsets_to_transaction=lambda *_: over.wait(60),
    )
    monkeypatch.setattr(clients, "producer", lambda *_, **__: producer)
    writer = TransactionWriter(Settings.load(), "member")
    monkeypatch.setattr(clients, "REQUEST_SECONDS", 0)
    with pytest.raises(KafkaException, match="did not return"):
        writer.send_offsets(Topic("topic", "id", 1), {0: 1}, Grant((0,), None))
    over.set()
