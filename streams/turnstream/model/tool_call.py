"""A tool call's metadata: all that the mirror may send."""

from typing import Annotated

from msgspec import Meta, Struct

from turnstream.model.limits import Count, Id


class ToolCall(Struct, frozen=True, gc=False):
    """One call of a tool, without its arguments or its result."""

    server: Id
    tool: Id
    outcome: Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_]*$(?!\n)", max_length=32)]
    elapsed_millis: Count
    trace_id: Id
