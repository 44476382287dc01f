"""The header of an event that a worker sent on to the partition that owns its turn."""

from operator import call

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
    """None for a record as its producer wrote it. Raises `Unreadable`. Ask only once for a record."""
    try:
        # For a name that is not UTF-8 the client sets an error yet returns a list with a NULL in it. `call`
        # always notices; a warmed-up method call does not, and nor does a second request.
        headers = call(Message.headers, record)
    except (UnicodeDecodeError, SystemError):
        return None  # not a worker's, then
    if not headers or HEADER not in (headers := dict(headers)):
        return None
    try:
        return _decode(headers[HEADER] or b"")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise Unreadable(f"header {HEADER}: expected the one that a worker writes") from None
