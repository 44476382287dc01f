"""What the runtime needs to know of a table's values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

# Keys that start with this byte are the runtime's own, in the changelog and in the store.
RESERVED = b"\xff"


class Expiring(Protocol):
    @property
    def deadline(self) -> int | None:
        """When the agent wants to see the value again, in milliseconds."""


V = TypeVar("V", bound=Expiring)


@dataclass(frozen=True)
class Codec(Generic[V]):
    """`decode` and `stored_deadline` raise `TurnstreamError` for a format that they do not know."""

    encode: Callable[[V], bytes]
    decode: Callable[[bytes], V]
    stored_deadline: Callable[[bytes], int | None]
    cached_bytes: Callable[[V], int]
    """About what the value costs in memory; 0 if it is not worth keeping there."""
