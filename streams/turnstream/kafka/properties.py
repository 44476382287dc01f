"""The user's Kafka properties, fitted to each kind of client.

They are set once for all clients, and librdkafka refuses many a value that suits one kind on another.
"""

from collections.abc import Mapping
from typing import Any

from turnstream.errors import TurnstreamError
from turnstream.settings import KafkaSettings

Properties = Mapping[str, Any]

_ALIASES = {
    "compression.codec": "compression.type",
    "delivery.timeout.ms": "message.timeout.ms",
    "fetch.message.max.bytes": "max.partition.fetch.bytes",
    "queue.buffering.max.ms": "linger.ms",
    "sasl.mechanisms": "sasl.mechanism",
    "topic.compression.codec": "compression.type",
    "topic.compression.type": "compression.type",
    "topic.delivery.timeout.ms": "message.timeout.ms",
    "topic.message.timeout.ms": "message.timeout.ms",
}
# A reader that chooses these does so to bound its memory.
_FETCH_SIZES = (
    "fetch.max.bytes",
    "max.partition.fetch.bytes",
    "queued.max.messages.kbytes",
    "queued.min.messages",
)
# librdkafka's defaults and limits.
_BATCH_BYTES = 1_000_000
_LEAST_MESSAGE_BYTES = 1000
_MESSAGE_MS = 300_000
_RECEIVE_BYTES = 100_000_000
_TRANSACTION_MS = 60_000


def of_user(settings: KafkaSettings) -> dict[str, str]:
    return {_ALIASES.get(name, name): value for name, value in settings.kafka.items()}


def message_timeout_seconds(settings: KafkaSettings) -> float | None:
    """How long the user lets an Emitter or `send` try to deliver a record. Nothing else heeds it."""
    return _number(of_user(settings), "message.timeout.ms", 0) / 1000 or None


def for_admin(ours: Properties, settings: KafkaSettings) -> dict[str, Any]:
    """An admin client is a producer to librdkafka, and so is checked as one."""
    return _merged(ours, settings, "message.max.bytes", "linger.ms", "enable.gapless.guarantee")


def for_consumer(ours: Properties, chosen: Properties, settings: KafkaSettings) -> dict[str, Any]:
    """`chosen` is what this consumer has of its own."""
    kept = (name for name in _FETCH_SIZES if name in chosen)
    fitted = _merged({**ours, **chosen}, settings, "message.max.bytes", *kept)
    fetch_bytes = fitted["fetch.max.bytes"] = max(_number(fitted, "fetch.max.bytes"), _LEAST_MESSAGE_BYTES)
    fitted["message.max.bytes"] = min(_number(fitted, "message.max.bytes", _BATCH_BYTES), fetch_bytes)
    if _number(fitted, "receive.message.max.bytes", 0) < max(_RECEIVE_BYTES, fetch_bytes + 512):
        fitted.pop("receive.message.max.bytes", None)  # librdkafka then makes room for a whole fetch
    return fitted


def for_producer(ours: Properties, settings: KafkaSettings) -> dict[str, Any]:
    fitted = _merged(ours, settings)
    # A lower limit still bounds batches, but no legal record is refused before the broker has seen it.
    if (limit := _number(fitted, "message.max.bytes")) < ours["message.max.bytes"]:
        fitted["message.max.bytes"] = ours["message.max.bytes"]
        fitted["batch.size"] = min(limit, _number(fitted, "batch.size", _BATCH_BYTES))
    timeout = _number(fitted, "message.timeout.ms", _MESSAGE_MS)
    if "transactional.id" in fitted:
        timeout = _number(fitted, "transaction.timeout.ms", _TRANSACTION_MS)
        if _number(fitted, "socket.timeout.ms", 0) > timeout:
            del fitted["socket.timeout.ms"]
    if timeout and _number(fitted, "linger.ms", 5) > timeout / 4:
        fitted["linger.ms"] = timeout // 4
    if not fitted["enable.idempotence"] or "transactional.id" in fitted:
        fitted.pop("enable.gapless.guarantee", None)
    return fitted


def _merged(ours: Properties, settings: KafkaSettings, *ignored: str) -> dict[str, Any]:
    users = of_user(settings)
    for name in ("message.timeout.ms", *ignored):
        users.pop(name, None)
    merged = {**ours, **users}
    if "reconnect.backoff.ms" in merged:
        least, most = _number(merged, "reconnect.backoff.ms"), _number(merged, "reconnect.backoff.max.ms")
        if "reconnect.backoff.ms" in users:
            merged["reconnect.backoff.max.ms"] = max(least, most)
        else:
            merged["reconnect.backoff.ms"] = min(least, most)
    return merged


def _number(properties: Properties, name: str, default: int | None = None) -> int:
    try:
        number = int(float(properties.get(name, default)))
    except (ValueError, OverflowError):
        number = -1
    if number < 0:
        raise TurnstreamError(f"TURNSTREAM_KAFKA_{name.upper().replace('.', '_')}: expected a number from 0")
    return number
