"""What a child turn needs of its parent, as a map of text that can travel to another process."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from turnstream.model.limits import Id, Name

_KEYS = {
    "runtime_job_id": "turnstream-parent-job-id",
    "session_id": "turnstream-session-id",
    "trace_id": "turnstream-trace-id",
}
_LABELS = "turnstream-labels"


class _Parent(msgspec.Struct):
    runtime_job_id: Id
    session_id: Id
    trace_id: Name | None
    labels: dict[str, str] | None


def carrier_of(envelope: Mapping[str, Any]) -> dict[str, str]:
    carrier = {key: envelope[field] for field, key in _KEYS.items() if envelope[field]}
    if labels := envelope["labels"]:
        carrier[_LABELS] = json.dumps(labels, separators=(",", ":"))
    return carrier


def parent_in(carrier: Any) -> dict[str, Any] | None:
    """The parent's part of an envelope, or None if this is no carrier. Other keys are ignored."""
    try:
        found = {field: carrier.get(key) for field, key in _KEYS.items()}
        found["labels"] = msgspec.json.decode(carrier.get(_LABELS) or "null")
        return msgspec.structs.asdict(msgspec.convert(found, _Parent))
    except (AttributeError, TypeError, ValueError, RecursionError):
        return None
