"""The sizes of a context and of changes to it. Content comes in; only counts and a digest go out."""

from collections.abc import Sequence
from typing import Any

import msgspec

from turnstream.client.signals import raise_if_from_handler
from turnstream.model.decoding import Unreadable
from turnstream.model.events import Transform, TransformSource
from turnstream.providers.fields import fields

_BYTES_PER_TOKEN = 4


class ContextSize(msgspec.Struct, frozen=True):
    """For `Turn.observe(context=...)`. The estimate never enters a total or an occupancy."""

    history_messages: int | None = None
    history_bytes: int | None = None
    model_messages: int | None = None
    model_messages_bytes: int | None = None
    estimated_input_tokens: int | None = None


def measure_context(
    *,
    history: Sequence[object] | None = None,
    messages: Sequence[object] | None = None,
    system: object = None,
) -> ContextSize:
    """Counts messages, and the bytes of their compact JSON. Never raises: what has no JSON has no size.

    `history` is the conversation before the request was assembled; system messages in it are left out.
    `messages` is what the model is sent. `system` is its instruction, where the API takes that apart.
    """
    try:
        if isinstance(history, list | tuple):
            history = [one for one in history if fields(one).get("role") not in ("system", "developer")]
        if system and isinstance(messages, list | tuple):
            messages = [{"role": "system", "content": system}, *messages]
    except Exception as error:
        raise_if_from_handler(error)
        return ContextSize()
    sent, size = _measure(messages)
    return ContextSize(*_measure(history), sent, size, None if size is None else -(-size // _BYTES_PER_TOKEN))


def measure_transform(id: str, source: TransformSource, before: object, after: object) -> Transform:
    """Raises `Unreadable` for a tool's output that is neither text nor bytes and has no JSON."""
    if source == "tool_output_artifact":
        from hashlib import sha256  # slow to import

        whole, elided = _as_bytes(before), _as_bytes(after)
        if whole is None or elided is None:
            raise Unreadable("before, after: expected the output as text, bytes or JSON data")
        return Transform(id, source, len(whole), len(elided), 0, sha256(whole).hexdigest())
    (had, before_bytes), (has, after_bytes) = _measure(before), _measure(after)
    dropped = None if had is None or has is None else max(0, had - has)
    return Transform(id, source, before_bytes, after_bytes, dropped)


def _measure(messages: object) -> tuple[int | None, int | None]:
    if not isinstance(messages, list | tuple):
        return None, None
    encoded = _as_json(messages)
    return len(messages), None if encoded is None else len(encoded)


def _as_bytes(output: object) -> bytes | None:
    if isinstance(output, str):
        return output.encode(
            errors="surrogateescape"
        )  # how Python holds a program's output that is not UTF-8
    if isinstance(output, bytes | bytearray | memoryview):
        return bytes(output)
    return None if output is None else _as_json(output)


def _as_json(value: object) -> bytes | None:
    try:
        return msgspec.json.encode(value, enc_hook=_as_sent)
    except Exception as error:
        raise_if_from_handler(error)
        return None


def _as_sent(model: Any) -> Any:
    """An SDK's object, with the members that the SDK would send."""
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
