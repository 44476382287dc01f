"""Events and tool calls as records of the topics that workers read."""

import msgspec

from turnstream.model.events import Event
from turnstream.model.tool_call import ToolCall
from turnstream.settings import EmitterSettings

Record = tuple[str, bytes, bytes]
"""A topic, a key and a value."""

_encode = msgspec.json.Encoder().encode


def record_of(settings: EmitterSettings, item: Event | ToolCall) -> Record:
    """With known fields only, and under the key that takes it straight to its owner."""
    if isinstance(item, ToolCall):
        return settings.tool_calls_topic, item.trace_id.encode(), _encode(item)
    return settings.observations_topic, item.runtime_job_id.encode(), _encode(item)
