"""The usage object of OpenAI's two APIs, as OpenAI and the servers that imitate it fill it in."""

from turnstream.model.events import ModelUsage
from turnstream.providers.fields import Fields, count, fields

Keys = tuple[str, str, str, str]

CHAT: Keys = "prompt_tokens", "completion_tokens", "prompt_tokens_details", "completion_tokens_details"
RESPONSES: Keys = "input_tokens", "output_tokens", "input_tokens_details", "output_tokens_details"
_OTHER_CACHE_READS = ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens")


def read_usage(usage: Fields, keys: Keys) -> ModelUsage | None:
    input_key, output_key, input_details, output_details = keys
    input, output = count(usage.get(input_key)), count(usage.get(output_key))
    if input is None and output is None:
        return None
    cache = fields(usage.get(input_details))
    read, write = count(cache.get("cached_tokens")), count(cache.get("cache_write_tokens"))
    for key in _OTHER_CACHE_READS:
        if key in usage and not read and (other := count(usage.get(key))) is not None:
            read = other
    reasoning = count(fields(usage.get(output_details)).get("reasoning_tokens"))

    # Some servers leave tokens out of the input or the output. Their total tells.
    whole = count(usage.get("total_tokens"))
    if input is not None and output is not None and whole and (missing := whole - input - output) > 0:
        if missing != reasoning and missing == (read or 0) + (write or 0):
            input += missing
        elif missing == reasoning or not reasoning:
            output, reasoning = output + missing, missing
        else:
            output = None
    return ModelUsage(True, input, output, read, write, reasoning)
