"""The header of an event that a worker sent on to the partition that owns its turn."""

import msgspec
from confluent_kafka import Message

from turnstream.model.decoding import Unreadable
from turnstream.model.limits import Count

HEADER = "turnstream-forwarded"


class Place(msgspec.Struct, gc=False):
    """Where the event was first found, and by which app."""

    app: str
    partition: Count
    offset: Count
    timestamp: Count | None


_decode = msgspec.json.Decoder(Place).decode


def forwarded_from(record: Message) -> Place | None:
    """None for a record as its producer wrote it. Raises `Unreadable`."""
    headers = dict(record.headers() or ())
    if HEADER not in headers:
        return None
    try:
        return _decode(headers[HEADER] or b"")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise Unreadable(f"header {HEADER}: expected the one that a worker writes") from None
