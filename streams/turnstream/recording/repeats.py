"""What it means when a provider's id comes again. Some servers give every response the same one."""

from typing import Literal

from msgspec.structs import astuple

from turnstream.providers.calls import Call
from turnstream.providers.fields import count

Verdict = Literal["same", "another", "doubtful"]


class SeenCalls:
    """A turn's calls by id, each with the id of the observation that was sent for it."""

    def __init__(self) -> None:
        self.first: dict[str, tuple[Call, str]] = {}
        self._further: dict[tuple[object, ...], tuple[Call, str]] = {}

    def add(self, id: str, call: Call, sent_as: str) -> None:
        if id in self.first:
            self._further.setdefault(_key(id, call), (call, sent_as))
        else:
            self.first[id] = call, sent_as

    def judge(self, id: str, call: Call) -> tuple[Verdict, str]:
        """For an id that has been seen. Also gives the observation that the call repeats or contradicts."""
        earlier, sent_as = self.first[id]
        if are_distinct(earlier, call):
            if (further := self._further.get(_key(id, call))) is None:
                return "another", sent_as
            earlier, sent_as = further
        # Another model alone proves nothing, since a router may rename it in the course of a stream.
        same = is_same_call(earlier, call) and not _differ(earlier.model, call.model)
        return "same" if same else "doubtful", sent_as


def are_distinct(one: Call, other: Call) -> bool:
    """Whether two replies under one id are surely two calls. Their outputs prove nothing: one can grow."""
    if one.usage is None or other.usage is None:
        return False
    if one.usage.input_includes_cache == other.usage.input_includes_cache and _differ(
        _fixed_input(one), _fixed_input(other)
    ):
        return True
    return _differ(_created(one), _created(other))


def is_same_call(earlier: Call, later: Call) -> bool:
    """A message that an SDK built from a stream may lack details that the stream had."""
    one, other = earlier.usage, later.usage
    if one is None or other is None:
        return one is other
    return (
        (one.input_tokens, one.output_tokens) == (other.input_tokens, other.output_tokens)
        and all(a == b or a is None or b is None for a, b in zip(astuple(one), astuple(other), strict=True))
        and len(later.passes) <= len(earlier.passes)
    )


def _differ(one: object, other: object) -> bool:
    return bool(one and other and one != other)


def _key(id: str, call: Call) -> tuple[object, ...]:
    return id, _fixed_input(call), _created(call)


def _created(call: Call) -> int | None:
    """An SDK's object may hold it as a float."""
    return count(call.created)


def _fixed_input(call: Call) -> int | None:
    """With server tools, a call's input grows too."""
    return call.usage.input_tokens if call.usage and not call.multi_pass else None
