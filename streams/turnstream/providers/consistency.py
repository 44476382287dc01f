"""The one check that a provider's figures agree with each other, whatever their format."""

from msgspec.structs import astuple, replace

from turnstream.model.events import ModelUsage
from turnstream.model.limits import MAX_COUNT
from turnstream.providers.fields import count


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
    elif not (lacks_cache and surplus > 0 and input):
        assert input is not None and output is not None
        lacks_cache = False
        if readings := _readings(input, output, cache, cache_write or 0, thought, total):
            whole_input, whole_output = readings.pop() if len(readings) == 1 else (None, None)
        elif surplus > 0 and input and reasoning is None and not cache_apart:  # only the total shows it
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


def _fitting(tokens: int | None) -> int | None:
    return None if tokens is None or tokens > MAX_COUNT else tokens


def agreed(*spellings: object) -> int | None:
    """The count that a reply gives under several names. A 0 beside another figure is a placeholder."""
    found = None
    for stated in spellings:
        if stated is not None:
            if (value := count(stated)) is None or (value and found and value != found):
                return None
            found = value or found or 0
    return found


def after_running(earlier: ModelUsage, latest: ModelUsage | None) -> ModelUsage | None:
    """A stream's latest figure, given that a running count never falls."""
    if latest is None:
        return None
    counts = [
        None if now is not None and now < (before or 0) else now
        for before, now in zip(astuple(earlier)[1:], astuple(latest)[1:], strict=True)
    ]
    usage = ModelUsage(latest.input_includes_cache, *counts)
    if usage.input_tokens is None or usage.input_tokens != earlier.input_tokens:
        return usage
    # The input is the same, so its parts are too, though this figure leaves them out or gives a 0.
    read, write = earlier.cache_read_input_tokens, earlier.cache_write_input_tokens
    if read and not latest.cache_read_input_tokens:
        usage = replace(usage, cache_read_input_tokens=read)
    if write and not latest.cache_write_input_tokens:
        usage = replace(usage, cache_write_input_tokens=write)
    return usage


def highest(earlier: ModelUsage | None, latest: ModelUsage | None) -> ModelUsage | None:
    """The most that each running count has been."""
    if earlier is None or latest is None:
        return earlier or latest
    pairs = zip(astuple(earlier)[1:], astuple(latest)[1:], strict=True)
    counts = [now if before is None else max(before, now or 0) for before, now in pairs]
    return ModelUsage(latest.input_includes_cache, *counts)
