"""Events and tool calls to their topics, rightly keyed."""

from collections.abc import Iterable
from functools import partial

from turnstream.couriers.gateway import post_all
from turnstream.kafka import bulk, clients, topics
from turnstream.kafka.inputs import record_of
from turnstream.model.events import Event
from turnstream.model.tool_call import ToolCall
from turnstream.settings import Settings


def send(settings: Settings, items: Iterable[Event | ToolCall]) -> int:
    """Sends known fields only. Returns how many, once the broker has them all; else raises."""
    records = map(partial(record_of, settings), items)
    if settings.url:
        return post_all(settings, records)
    topics.ensure(clients.admin(settings), settings, (settings.observations_topic, settings.tool_calls_topic))
    return bulk.write_all(settings, ((topic, value, key) for topic, key, value in records))
