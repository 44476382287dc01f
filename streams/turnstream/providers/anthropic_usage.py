"""The usage object of Anthropic's Messages API, which Claude's SDK and Claude Code repeat."""

from turnstream.providers.billing import (
    STANDARD,
    UNKNOWN,
    add_context,
    add_units,
    read_stated_cost,
    set_hourly_writes,
)
from turnstream.providers.calls import Call
from turnstream.providers.consistency import agreed, checked_usage
from turnstream.providers.fields import Fields, count, fields, items, name, total

INPUTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
# Bridges add these, from OpenAI's API.
FOREIGN = ("total_tokens", "prompt_tokens", "cached_tokens", "prompt_tokens_details")
# OpenRouter adds these.
STATED = ("cost", "cost_details", "is_byok")
MEMBERS = (
    *INPUTS,
    *FOREIGN,
    *("output_tokens", "output_tokens_details", "cache_creation"),
    *("server_tool_use", "service_tier", "iterations", "speed", "inference_geo"),
    *STATED,
)
_FREE_TOOLS = ("web_fetch_requests", "tool_search_requests")
# Of the refusals that come before any output, Anthropic bills only these.
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")


def read_usage(call: Call, usage: Fields, has_text: bool) -> Call:
    """Puts into `call` its counts, what selects its price, and the passes that its counts leave out."""
    read_counts(call, usage, has_text)
    read_stated_cost(call, usage)
    call.service_tier = name(usage.get("service_tier"))
    for key in ("speed", "inference_geo"):
        if (value := usage.get(key)) not in STANDARD:
            add_context(call, key, value)
    tools = fields(usage.get("server_tool_use"))
    for tool in tools:
        if calls := tools.get(tool):
            call.multi_pass = True
            if tool not in _FREE_TOOLS:
                add_units(
                    call, "web_searches" if tool == "web_search_requests" else "other_tool_calls", calls
                )
    listed = items(usage.get("iterations"))
    if len(listed) == 1 and fields(listed[0]).get("type") == "message":
        call.multi_pass = False
    elif listed:
        iterations = [fields(one) for one in listed]
        left_out = _left_out(usage, iterations)
        call.passes = [_pass(one) for one in left_out]
        call.multi_pass = len(iterations) - len(left_out) > 1
        call.model = _fallback_model(iterations) or call.model
    return call


def note_refusal(call: Call, message: Fields) -> None:
    """Once `call` has its usage. `message` has the `stop_reason`, and perhaps the `stop_details`."""
    if message.get("stop_reason") == "refusal" and _wrote_nothing(call):
        details = message.get("stop_details", UNKNOWN)
        add_context(call, "refusal", UNKNOWN if details == UNKNOWN else refusal_billing(details))


def refusal_billing(details: object) -> str:
    return "billable" if fields(details).get("category") in _BILLED_REFUSALS else "unbilled"


def _pass(iteration: Fields) -> Call:
    call = read_counts(Call(model=name(iteration.get("model"))), iteration)
    if iteration.get("type") in ("message", "fallback_message") and _wrote_nothing(call):
        add_context(call, "refusal", UNKNOWN)  # the model declined, and only the content says why
    return call


def _wrote_nothing(call: Call) -> bool:
    return call.usage is not None and call.usage.output_tokens == 0


def read_counts(call: Call, usage: Fields, has_text: bool = False) -> Call:
    details, lifetimes = usage.get("output_tokens_details"), fields(usage.get("cache_creation"))
    hourly = lifetimes.get("ephemeral_1h_input_tokens")
    write = count(usage.get("cache_creation_input_tokens"))
    if not write and lifetimes:
        write = total(count(hourly, 0), count(lifetimes.get("ephemeral_5m_input_tokens"), 0)) or write
    input, output = count(usage.get("input_tokens")), count(usage.get("output_tokens"))
    read, whole = count(usage.get("cache_read_input_tokens")), count(usage.get("total_tokens"))
    if "prompt_tokens" in usage or "cached_tokens" in usage or "prompt_tokens_details" in usage:
        prompt = count(usage.get("prompt_tokens"))
        whole = whole or (total(prompt, output) if prompt else None)
        cached = agreed(
            usage.get("cached_tokens"), fields(usage.get("prompt_tokens_details")).get("cached_tokens")
        )
        if cached and not (read or whole) and cached <= (input or 0):
            input = None  # nothing shows whether it includes them
        read = agreed(read, cached)
    call.usage = checked_usage(
        input,
        output,
        read,
        write,
        count(fields(details).get("thinking_tokens")) if details else None,
        whole,
        cache_apart=True,
        has_text=has_text,
    )
    if hourly is None and write and write == lifetimes.get("ephemeral_5m_input_tokens"):
        hourly = 0
    set_hourly_writes(call, hourly)
    return call


def _left_out(usage: Fields, iterations: list[Fields]) -> list[Fields]:
    """The passes that the top-level counts omit: compaction, advisors, and a model that declined."""
    if all(
        total(*(count(one.get(key)) for one in iterations)) == count(usage.get(key))
        for key in ("input_tokens", "output_tokens")
    ):
        return []
    served_by = _fallback_model(iterations)
    return [
        one
        for one in iterations
        if one.get("type") not in ("message", "fallback_message")
        or (served_by and one.get("model") not in (served_by, None))
    ]


def _fallback_model(iterations: list[Fields]) -> str | None:
    for one in iterations:
        if one.get("type") == "fallback_message":
            return name(one.get("model"))
    return None
