"""Gemini's `usageMetadata`, in the wire's spelling or its Python SDK's."""

from turnstream.model.events import ModelUsage
from turnstream.providers.billing import add_cached_parts, add_units
from turnstream.providers.calls import Call
from turnstream.providers.consistency import checked_usage
from turnstream.providers.fields import Fields, camel, count, fields, items, name, total

# A document's pages are billed as images. Text is whatever the others leave.
_MODALITIES = {"AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}
_COUNTED = ("prompt", "candidates", "response", "thoughts", "tooluseprompt", "cachedcontent", "total")
_DETAILS = {
    "promptTokensDetails": "input_{}_tokens",
    "toolUsePromptTokensDetails": "input_{}_tokens",
    "candidatesTokensDetails": "output_{}_tokens",
    "responseTokensDetails": "output_{}_tokens",
}


def read_usage(metadata: Fields, has_text: bool) -> ModelUsage | None:
    """Gemini omits zeros, but no call has a prompt of 0."""
    prompt = count(camel(metadata, "promptTokenCount")) or None
    # The Live API has its own name for the output.
    written = count(camel(metadata, "candidatesTokenCount") or camel(metadata, "responseTokenCount"), 0)
    thoughts = count(camel(metadata, "thoughtsTokenCount"), 0)
    if prompt is None and not (written or thoughts):  # Vertex sends no count until the last chunk
        return None
    stated_total = count(camel(metadata, "totalTokenCount"))
    if not stated_total and any(_is_unknown_count(key) and metadata.get(key) for key in metadata):
        return None  # an absent count may be this one, and no total would show it
    return checked_usage(
        total(prompt, count(camel(metadata, "toolUsePromptTokenCount"), 0)),
        None if thoughts is None else written,
        count(camel(metadata, "cachedContentTokenCount"), 0 if prompt else None),
        None,
        thoughts,
        stated_total,
        reasoning_apart=True,
        has_text=has_text,
    )


def _is_unknown_count(key: object) -> bool:
    word = str(key).replace("_", "").lower()
    return word.endswith(("tokencount", "tokens")) and word.removesuffix("tokencount") not in _COUNTED


def read_tier(metadata: Fields) -> str | None:
    traffic = name(camel(metadata, "trafficType"))
    if traffic is None or traffic in ("ON_DEMAND", "TRAFFIC_TYPE_UNSPECIFIED"):
        return name(camel(metadata, "serviceTier"))
    return name(traffic.removeprefix("ON_DEMAND_").lower())


def add_token_units(call: Call, metadata: Fields) -> None:
    add_units(call, "input_tool_tokens", camel(metadata, "toolUsePromptTokenCount"))
    for key, unit in _DETAILS.items():
        if parts := camel(metadata, key):
            for modality, tokens in _by_modality(parts).items():
                if modality != "text":
                    add_units(call, unit.format(modality), tokens)
    if call.billed_units:
        add_cached_parts(call, _by_modality(camel(metadata, "cacheTokensDetails")))


def _by_modality(parts: object) -> dict[str, int]:
    tokens: dict[str, int] = {}
    for part in map(fields, items(parts)):
        modality = _MODALITIES.get(name(part.get("modality")) or "", "text")
        tokens[modality] = tokens.get(modality, 0) + (count(camel(part, "tokenCount")) or 0)
    return tokens
