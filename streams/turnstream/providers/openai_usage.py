"""The usage of OpenAI's APIs, as OpenAI and the servers that imitate it fill it in."""

from typing import NamedTuple

from turnstream.providers.billing import (
    MODALITIES,
    add_cached_parts,
    add_context,
    add_units,
    read_stated_cost,
    set_hourly_writes,
)
from turnstream.providers.calls import Call
from turnstream.providers.consistency import agreed, checked_usage
from turnstream.providers.fields import Fields, count, fields, total


class Keys(NamedTuple):
    input: str
    output: str
    input_details: str
    output_details: str


CHAT = Keys("prompt_tokens", "completion_tokens", "prompt_tokens_details", "completion_tokens_details")
RESPONSES = Keys("input_tokens", "output_tokens", "input_tokens_details", "output_tokens_details")
REALTIME = Keys("input_tokens", "output_tokens", "input_token_details", "output_token_details")

# Each may stand in the usage or in its input's details.
_READS = (
    "cached_tokens",
    "prompt_cache_hit_tokens",
    "num_cached_tokens",
    "cache_read_input_tokens",
    "cache_read_tokens",
    "cached_input_tokens",
    "cached_content_token_count",
)
_WRITES = (
    "cache_write_tokens",
    "cache_write_input_tokens",
    "cache_creation_input_tokens",
    "cache_creation_tokens",
    "cached_creation_tokens",
)
_REASONING = ("reasoning_tokens", "thinking_tokens", "thoughts_token_count")
_INPUT_DETAILS = (CHAT.input_details, RESPONSES.input_details, REALTIME.input_details, "prompt_token_details")
_OUTPUT_DETAILS = (CHAT.output_details, RESPONSES.output_details, REALTIME.output_details)
_MODALITY_KEYS = tuple(f"{modality}_tokens" for modality in MODALITIES)
_SERVER_TOOLS = {
    "web_search_requests": "web_searches",
    "web_search_calls": "web_searches",
    "search_web": "web_searches",
    "x_search_calls": "social_searches",
    "file_search_calls": "storage_searches",
    "document_search_calls": "storage_searches",
    "code_interpreter_calls": "code_executions",
}
_FREE_TOOLS = ("mcp_calls", "tool_calls_requested")
_TOOL_COUNTS = (
    "server_tool_use",
    "server_tool_use_details",
    "server_side_tool_usage_details",
    "tool_calls_details",
)
# Nearly every usage object has no other member, and needs no search for other servers' own.
_USUAL = {keys: frozenset({*keys, "total_tokens"}) for keys in (CHAT, RESPONSES, REALTIME)}


def read_usage(call: Call, usage: Fields, keys: Keys, has_text: bool) -> None:
    """Puts a usage object's counts into `call`, in place of any earlier ones."""
    call.usage = call.billed_units = call.stated_nano_usd = None
    input, output = count(usage.get(keys.input)), count(usage.get(keys.output))
    whole = count(usage.get("total_tokens"))
    is_usual = _USUAL[keys].issuperset(usage)
    if not is_usual:
        read_stated_cost(call, usage)
        input, output = _under_both_names(usage, RESPONSES if keys is CHAT else CHAT, input, output, whole)
    if input is None and output is None:
        return
    inputs, outputs = fields(usage.get(keys.input_details)), fields(usage.get(keys.output_details))
    places = [inputs] if is_usual else [usage, *(fields(usage.get(key)) for key in _INPUT_DETAILS)]
    reads = _stated(places, _READS)
    read = agreed(*reads)
    if read is None and input and any((count(one) or 0) > input for one in reads if one):
        input = None  # it leaves out the cache, whose size is in doubt
    write = agreed(*writes) if (writes := _stated(places, _WRITES)) else None
    reasoning = count(outputs.get("reasoning_tokens"))
    if not is_usual:
        places = [usage, *(fields(usage.get(key)) for key in _OUTPUT_DETAILS)]
        reasoning = agreed(*_stated(places, _REASONING))
        if (missed := count(usage.get("prompt_cache_miss_tokens"))) and total(read, missed) != input:
            read = None
        # Perplexity, known by these members, leaves its reasoning out of both the output and the total.
        is_perplexity = "citation_tokens" in usage or "num_search_queries" in usage
        if is_perplexity and output and usage.get("reasoning_tokens") and whole == total(input, output):
            output, whole = total(output, reasoning), total(whole, reasoning)
    call.usage = checked_usage(input, output, read, write, reasoning, whole, has_text=has_text)

    if write:
        add_units(
            call, "cache_write_12h_tokens", _detail(inputs, "cache_write_tokens_details", "ttl_12h_tokens")
        )
        lifetimes = inputs.get("cache_creation_token_details") or usage.get("cache_creation")
        set_hourly_writes(
            call, fields(lifetimes or inputs.get("cache_creation")).get("ephemeral_1h_input_tokens")
        )
    _add_modalities(call, inputs, outputs)
    if not is_usual:
        _add_server_tools(call, usage)


def _under_both_names(
    usage: Fields, other: Keys, input: int | None, output: int | None, whole: int | None
) -> tuple[int | None, int | None]:
    """Bridges add the other API's names. Where the two differ, only the total can say which is right."""
    other_input, other_output = count(usage.get(other.input)), count(usage.get(other.output))
    if not whole:
        return input and agreed(input, other_input), output and agreed(output, other_output)
    renamed = input or other_input, output or other_output
    return renamed if total(*renamed) == whole else (input, output)


def _stated(places: list[Fields], keys: tuple[str, ...]) -> list[object]:
    found: list[object] = []
    for place in places:
        # A place has few members, and most of these keys are rare.
        for key in place if type(place) is dict else keys:
            if key in keys and (stated := place.get(key)) is not None:
                found.append(stated)
    return found


def _detail(details: Fields, group: str, key: str) -> object:
    return fields(details.get(group)).get(key)


def _add_modalities(call: Call, inputs: Fields, outputs: Fields) -> None:
    for key in filter(inputs.get, _MODALITY_KEYS):
        add_units(call, f"input_{key}", inputs.get(key))
    for key in filter(outputs.get, _MODALITY_KEYS):
        add_units(call, f"output_{key}", outputs.get(key))
    if cached := fields(inputs.get("cached_tokens_details")):
        add_cached_parts(call, {one: cached.get(f"{one}_tokens") for one in MODALITIES})


def _add_server_tools(call: Call, usage: Fields) -> None:
    add_units(call, "citation_tokens", usage.get("citation_tokens"))
    add_units(call, "web_searches", usage.get("num_search_queries"))
    add_units(call, "other_tool_calls", usage.get("num_sources_used"))
    add_context(call, "search_context_size", usage.get("search_context_size"))
    # A server that gives several of these says the same in each.
    tools = next(filter(None, (fields(usage.get(key)) for key in _TOOL_COUNTS)), {})
    for tool in tools:
        if tool not in _FREE_TOOLS:
            calls = tools.get(tool)
            add_units(
                call, _SERVER_TOOLS.get(tool, "other_tool_calls"), fields(calls).get("invocation", calls)
            )
