"""The record of an input that was not accepted."""

from typing import Literal

from msgspec import Struct

from turnstream.model.events import Event

RejectReason = Literal["invalid", "too_large", "conflict", "late", "capacity", "refused"]


class Reject(Struct, gc=False):
    """Where the input was, and why. `detail` holds no value from it; `event` only its known fields."""

    topic: str
    partition: int
    offset: int
    timestamp: int | None
    runtime_job_id: str | None
    reason: RejectReason
    detail: str
    event: Event | None = None
