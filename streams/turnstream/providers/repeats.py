"""What it means when a provider's id comes again. Some servers give every response the same one."""

from typing import Literal

from msgspec.structs import astuple

from turnstream.model.limits import MAX_OBSERVATIONS
from turnstream.providers.calls import Call

# The first call under each id, and each further one under its id and input.
SeenCalls = dict[str | tuple[str, int], Call]


def judge_repeat(seen: SeenCalls, id: str, call: Call) -> Literal["same", "another", "doubtful"]:
    """For an id that is in `seen`. Only another input proves another call, since output can grow."""
    earlier, input = seen[id], _fixed_input(call)
    first_input = _fixed_input(earlier)
    if input and first_input and input != first_input and _convention(call) == _convention(earlier):
        if (id, input) not in seen:
            if len(seen) <= MAX_OBSERVATIONS:
                seen[id, input] = call
            return "another"
        earlier = seen[id, input]
    return "same" if is_same_call(earlier, call) else "doubtful"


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


def _fixed_input(call: Call) -> int | None:
    """With server tools, a call's input grows too."""
    return call.usage.input_tokens if call.usage and not call.multi_pass else None


def _convention(call: Call) -> bool | None:
    return call.usage.input_includes_cache if call.usage else None
