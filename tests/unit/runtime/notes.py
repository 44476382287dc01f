"""A table's values, as simple as the runtime allows."""

import msgspec

from turnstream.runtime.codec import Codec
from turnstream.runtime.state import PartitionState


class Note(msgspec.Struct):
    text: str
    deadline: int | None = None


_decode = msgspec.json.Decoder(Note).decode
CODEC = Codec(msgspec.json.encode, _decode, lambda stored: _decode(stored).deadline, lambda _: 100)


def state_over(store, cached_notes=1000):
    return PartitionState(store, CODEC, 100 * cached_notes)


def commit(state):
    """Returns the changelog's records."""
    records = state.encode_changes()
    state.committed(records, None, 0.0)
    return records
