"""What the relay, the workflow and the reader of histories agree on. All of it is stored in Temporal."""

from collections.abc import Mapping

import msgspec
from temporalio.api.common.v1 import Payload

SIGNAL = "tool-call"
CALL_ID_HEADER = "turnstream-call-id"
FORMAT = 1


def payload(value: object) -> Payload:
    """As the default converter of every Temporal SDK reads it."""
    return Payload(metadata={"encoding": b"json/plain"}, data=msgspec.json.encode(value))


def call_id_in(headers: Mapping[str, Payload]) -> str | None:
    if CALL_ID_HEADER not in headers:
        return None
    try:
        return msgspec.json.decode(headers[CALL_ID_HEADER].data, type=str)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
