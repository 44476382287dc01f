"""Events and tool calls to their topics, rightly keyed."""

from collections.abc import Iterable

from confluent_kafka import KafkaError, Message

from turnstream.errors import TurnstreamError
from turnstream.kafka import clients, topics
from turnstream.kafka.inputs import record_of
from turnstream.model.events import Event
from turnstream.model.tool_call import ToolCall
from turnstream.settings import Settings

_QUEUED_RECORDS = 50_000


def send(settings: Settings, items: Iterable[Event | ToolCall]) -> int:
    """Sends known fields only. Returns how many, once the broker has them all; else raises."""
    inputs = settings.observations_topic, settings.tool_calls_topic
    topics.ensure(clients.admin(settings), settings, inputs)
    failures: list[KafkaError] = []

    def note(error: KafkaError, _: Message) -> None:
        failures.append(error)

    properties = {
        "on_delivery": note,
        "delivery.report.only.error": True,
        "message.timeout.ms": 30_000,
        "linger.ms": 20,
    }
    producer = clients.producer(settings, properties, fixed={"queue.buffering.max.messages": 0})
    clients.hasten(producer, inputs[0])
    sent = 0
    with clients.explained("send"):
        try:
            for item in items:
                topic, key, value = record_of(settings, item)
                producer.produce(topic, value, key)
                sent += 1
                if sent % 1000 == 0:
                    producer.poll(0)
                    while len(producer) > _QUEUED_RECORDS:
                        producer.poll(0.01)
                    if failures:
                        break
        finally:
            producer.flush()
    if failures:
        raise TurnstreamError(
            f"cannot send ({failures[0].str()}); {sent - len(failures):,} records arrived. "
            "Sending events again is safe"
        )
    return sent
