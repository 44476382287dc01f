"""The tools that OpenAI's Responses API runs itself, and bills beside the model's tokens."""

from collections import Counter

from turnstream.providers.billing import add_context, add_units
from turnstream.providers.calls import Call
from turnstream.providers.fields import Fields, count, fields, items, name
from turnstream.providers.openai_usage import RESPONSES, read_usage

_UNITS = {
    "web_search_call": "web_searches",
    "x_search_call": "social_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_executions",
    "image_generation_call": "image_generations",
}
# The caller runs these, or they cost only their tokens.
_FREE = frozenset(
    f"{tool}_call"
    for tool in (
        "function",
        "custom_tool",
        "computer",
        "local_shell",
        "apply_patch",
        "mcp",
        "tool_search",
        "clock",
    )
)


def unit_of(item: Fields) -> str | None:
    """What an item of a response's output is billed as, if it is."""
    kind = name(item.get("type")) or ""
    if not kind.endswith("_call") or kind in _FREE:
        return None
    if kind == "web_search_call" and fields(item.get("action")).get("type") not in ("search", None):
        return None  # it opened a page that a search had found
    if kind == "shell_call" and fields(item.get("environment")).get("type") in ("local", None):
        return None
    return _UNITS.get(kind, "other_tool_calls")


def add_tools(call: Call, response: Fields, seen: Counter[str]) -> None:
    """`seen` counts the output's items by unit. A count that the response states wins over it."""
    stated = fields(response.get("tool_usage"))
    if searches := count(fields(stated.get("web_search")).get("num_requests")):
        seen["web_searches"] = searches
    images = fields(stated.get("image_gen"))
    if images.get("input_tokens") or images.get("output_tokens"):
        call.passes = [_image_call(images, response)]
        del seen["image_generations"]
    for unit, calls in seen.items():
        if unit not in (call.billed_units or ()):
            add_units(call, unit, calls)
    if seen["web_searches"] and any(map(_is_preview, items(response.get("tools")))):
        add_context(call, "web_search", "preview")
    # The model read its input again after each tool.
    call.multi_pass = bool(seen or call.passes)


def _is_preview(tool: object) -> bool:
    return (name(fields(tool).get("type")) or "").startswith("web_search_preview")


def _image_call(usage: Fields, response: Fields) -> Call:
    tools = map(fields, items(response.get("tools")))
    model = next((name(one.get("model")) for one in tools if one.get("type") == "image_generation"), None)
    call = Call(model=model or "image_generation")  # never the main model, whose prices are not its own
    read_usage(call, usage, RESPONSES, has_text=True)
    if not usage.get(RESPONSES.output_details):
        add_units(call, "output_image_tokens", usage.get(RESPONSES.output))
    add_units(
        call, "cache_image_read_tokens", fields(usage.get("cached_tokens_details")).get("cached_image_tokens")
    )
    return call
