"""The bounds on input, and the field types that carry them."""

from typing import Annotated

from msgspec import Meta

MAX_RECORD_BYTES = 1 << 20
MAX_NAME_BYTES = 256
MAX_COUNT = 2**63 - 1
MAX_LABELS = 16
MAX_OBSERVATIONS = 20_000
MAX_TRANSFORMS = 10_000
MAX_MODEL_ENTRIES = 64
MAX_LINES_BYTES = 256 << 10
LINES_THAT_ALWAYS_FIT = 12  # even with every field at its limit
MAX_PRICE_CONTEXT = 8
MAX_BILLED_UNITS = 16

# msgspec counts characters; `decoding` counts the bytes of text that is not ASCII.
Name = Annotated[str, Meta(max_length=MAX_NAME_BYTES)]
Id = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_BYTES)]
Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
