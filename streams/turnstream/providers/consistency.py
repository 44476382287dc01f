"""The one check that a provider's figures agree with each other, whatever their format."""

from turnstream.model.events import ModelUsage
from turnstream.model.limits import MAX_COUNT


def checked_usage(
    input: int | None,
    output: int | None,
    cache_read: int | None = None,
    cache_write: int | None = None,
    reasoning: int | None = None,
    total: int | None = None,
    *,
    cache_apart: bool = False,
    reasoning_apart: bool = False,
    has_text: bool = False,
) -> ModelUsage | None:
    """The one reading of a call's counts under which they agree. A count that stays in doubt is None.

    `cache_apart` and `reasoning_apart` say that the format leaves those out of `input` and `output`. That
    holds unless the figures rule it out. `has_text` says that the model is known to have written something.
    """
    cache, thought = (cache_read or 0) + (cache_write or 0), reasoning or 0
    if input == 0 and not cache and (has_text or output or thought):  # a placeholder, as are its parts
        input = cache_read = cache_write = None
    if has_text and output == 0:
        output, reasoning = None, reasoning or None

    whole_input, whole_output = input, output
    if input is not None and (cache_apart or cache > input):
        whole_input = input + cache
    if output is not None and (reasoning_apart or thought > output):
        whole_output = output + thought
    lacks_cache = cache_apart and (cache_read is None or cache_write is None)

    if not total:  # a total of 0 says nothing
        pass
    elif whole_input is None or whole_output is None:
        if (whole_input or whole_output or 0) > total:
            whole_input = whole_output = None
        elif whole_input == total and not (has_text or thought):  # no room for output, as in an embedding
            whole_output = 0
    elif (surplus := total - whole_input - whole_output) == 0:
        if lacks_cache:  # nor for a cache count that was left out
            cache_read, cache_write, lacks_cache = cache_read or 0, cache_write or 0, False
    elif not (lacks_cache and surplus > 0):
        assert input is not None and output is not None
        lacks_cache = False
        if readings := _readings(input, output, cache, cache_write or 0, thought, total):
            whole_input, whole_output = readings.pop() if len(readings) == 1 else (None, None)
        elif surplus > 0 and reasoning is None and not cache_apart:  # reasoning that only the total shows
            whole_output, reasoning = whole_output + surplus, surplus
        elif total == input + output:  # a part is too big for its whole, and the total has no room for it
            whole_input = input if cache <= input else None
            whole_output = output if thought <= output else None
        elif surplus > 0 and thought and not (cache or reasoning_apart):
            whole_output = None
        else:
            whole_input = whole_output = None

    if lacks_cache and whole_input is not None:
        whole_input = input
    if whole_input is None and whole_output is None and not (cache or thought):
        return None
    return ModelUsage(
        not lacks_cache, _fitting(whole_input), _fitting(whole_output), cache_read, cache_write, reasoning
    )


def _readings(
    input: int, output: int, cache: int, cache_write: int, reasoning: int, total: int
) -> set[tuple[int, int]]:
    """Each whole input and output that hold their parts and add up to the total."""
    return {
        (whole_input, whole_output)
        for whole_input in (input, input + cache_write, input + cache)
        for whole_output in (output, output + reasoning)
        if whole_input + whole_output == total and cache <= whole_input and reasoning <= whole_output
    }


def _fitting(count: int | None) -> int | None:
    return None if count is None or count > MAX_COUNT else count
