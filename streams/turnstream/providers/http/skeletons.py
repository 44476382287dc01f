"""What a client without readers may pass on of a request and its reply: a skeleton, which holds no content.

A rule is a leaf, or a map from members to their rules. It applies to each item of a list, and a member that
has no rule is left out. The readers must make the same of a skeleton as of the whole.
`tools/write_typescript_tables.py` copies these tables into the TypeScript client.
"""

from typing import TypeAlias

from turnstream.providers.anthropic_usage import _BILLED_REFUSALS
from turnstream.providers.fields import snake_case
from turnstream.providers.http.bedrock import METRICS

Rule: TypeAlias = "str | dict[str, Rule]"

NAME = "name"
"""A model's name, which events hold too."""
ID = "id"
"""The same, for the reply's id. A reply that comes again under its id is from a cache."""
WORD = "word"
"""One of an API's own words, such as a finish reason, or a number."""
FILLED = "filled"
"""Only whether it is empty."""
WRITTEN = "written"
"""The same, for the model's output. Events that only add to that can be skipped."""
COUNTS = "counts"
"""Numbers under any key, at any depth, and `IN_COUNTS`."""
DISTINCT = "distinct"
"""Only which items of a list are equal."""
ERROR_WORD = "error_word"
"""A number, or a word that names a failure's cause."""
ERROR_PHRASE = "error_phrase"
"""Of a message, the phrase that names a failure's cause."""

# These stand among a map's members.
OTHERWISE = "$otherwise"
"""The leaf for a value that is no object."""
FIRST_ITEM = "$first"
"""Of a list, only the first item is kept."""
ONE_OF = "$one_of"
"""The only texts that are kept, with spaces between them."""
IF_TYPE = "$if_type"
"""Further members for an object of some `type`."""


def _all(rule: Rule, members: str) -> dict[str, Rule]:
    return dict.fromkeys(members.split(), rule)


def _in_both_spellings(rule: Rule) -> Rule:
    if isinstance(rule, str):
        return rule
    return {one: _in_both_spellings(below) for key, below in rule.items() for one in (key, snake_case(key))}


IN_COUNTS: dict[str, Rule] = {
    "model": NAME,
    **_all(WORD, "type service_tier serviceTier speed inference_geo search_context_size currency ttl"),
    **_all(WORD, "modality trafficType traffic_type"),
}

_CLUES = _all(ERROR_WORD, "code Code type status") | _all(ERROR_PHRASE, "message Message")
_ERROR: Rule = {**_CLUES, "error": _CLUES, OTHERWISE: ERROR_WORD}
_TYPED: Rule = {"type": WORD}
# Without these, a framework's result would pass for a provider's reply.
_ANY_REPLY = {"error": _ERROR, **_all(FILLED, "parts kind response_metadata cached finishReason totalUsage")}
_ANY_REPLY |= {"providerMetadata": FILLED, "object": WORD, "usage": COUNTS}

_SAID: Rule = {
    **_all(WRITTEN, "content tool_calls function_call refusal audio images"),
    **_all(WRITTEN, "reasoning_content reasoning reasoning_details thinking_blocks"),
    **_all(FILLED, "role executed_tools"),
    "annotations": _TYPED,
}
_CHAT: Rule = {
    **_ANY_REPLY,
    "id": ID,
    "model": NAME,
    **_all(WORD, "service_tier created"),
    "choices": {
        **_all(WORD, "index finish_reason"),
        **_all(_SAID, "message delta"),
        "text": WRITTEN,
        "usage": COUNTS,
    },
    "x_groq": {"usage": COUNTS},
    "data": {FIRST_ITEM: "", "embedding": FILLED},
}

_ITEM: Rule = {
    "type": WORD,
    **_all(_TYPED, "action environment caller"),
    **_all(_all(FILLED, "text transcript refusal"), "content summary"),
}
_RESPONSE: dict[str, Rule] = {
    **_ANY_REPLY,
    "id": ID,
    "model": NAME,
    **_all(WORD, "status service_tier created_at"),
    **_all({"reason": WORD, "error": _ERROR}, "incomplete_details status_details"),
    **_all(FILLED, "output_text data stop_reason"),
    "output": _ITEM,
    "tool_usage": COUNTS,
    "tools": {"type": WORD, IF_TYPE: {"image_generation": {"model": NAME}}},
}
_RESPONSES: Rule = {
    **_RESPONSE,
    **_all(NAME, "response_id item_id"),
    "type": WORD,
    "response": _RESPONSE,
    "item": _ITEM,
    "delta": WRITTEN,
    IF_TYPE: {"error": {"code": ERROR_WORD, "message": ERROR_PHRASE}},
}

_REFUSAL: Rule = {"category": {ONE_OF: " ".join(_BILLED_REFUSALS)}}
_STOP: dict[str, Rule] = {"stop_reason": WORD, "stop_details": _REFUSAL}
_BLOCK: Rule = {
    **_all(FILLED, "text thinking"),
    "type": WORD,
    "caller": _TYPED,
    IF_TYPE: {
        "server_tool_use": {"name": WORD},
        "fallback": {"trigger": _REFUSAL, "from": {"model": NAME}},
    },
}
_MESSAGE = {**_ANY_REPLY, **_STOP, "id": ID, "model": NAME, "type": WORD, "content": _BLOCK}
_ANTHROPIC: dict[str, Rule] = {
    **_MESSAGE,
    "message": _MESSAGE,
    "content_block": _BLOCK,
    "delta": _STOP | _all(WRITTEN, "text thinking partial_json"),
    METRICS: COUNTS,
}

_GEMINI = _in_both_spellings(
    {
        "responseId": ID,
        "modelVersion": NAME,
        "error": _ERROR,
        "createTime": WORD,
        "usageMetadata": COUNTS,
        "promptFeedback": {"blockReason": WORD},
        "candidates": {
            **_all(WORD, "index finishReason"),
            "continuationToken": FILLED,
            "content": {"parts": _all(FILLED, "text thought functionCall inlineData executableCode")},
            "groundingMetadata": {
                **_all(DISTINCT, "webSearchQueries imageSearchQueries retrievalQueries"),
                "groundingChunks": {"maps": FILLED},
            },
        },
    }
)

_EXCEPTIONS = _all(
    _CLUES,
    "internalServerException modelStreamErrorException modelTimeoutException serviceUnavailableException "
    "throttlingException validationException",
)
_BILLED: dict[str, Rule] = {
    "usage": COUNTS,
    "metrics": {"latencyMs": WORD},
    "serviceTier": _TYPED,
    "performanceConfig": {"latency": WORD},
    "trace": {"guardrail": FILLED},
}
_CONVERSE: Rule = {
    **_ANY_REPLY,
    **_BILLED,
    **_EXCEPTIONS,
    **_all(FILLED, "messageStart contentBlockStop"),
    "stopReason": WORD,
    "output": {"message": {"content": {"toolUse": _TYPED, **_all(FILLED, "text reasoningContent")}}},
    "contentBlockStart": {"start": {"toolUse": _TYPED}},
    "contentBlockDelta": {"delta": _all(WRITTEN, "text toolUse reasoningContent")},
    "messageStop": {"stopReason": WORD},
    "metadata": _BILLED,
}

REPLIES: dict[str, Rule] = {
    "openai-chat": _CHAT,
    "openai-responses": _RESPONSES,
    "anthropic": _ANTHROPIC,
    "gemini": _GEMINI,
    "gemini-embeddings": _GEMINI,
    "bedrock": _CONVERSE,
    "bedrock-invoke": _ANTHROPIC | _EXCEPTIONS,
}
"""By the endpoint's format."""
FAILED_REPLY = _ERROR
"""For the body that comes with an error's status."""

MARKS = {
    "openai-chat": r'usage"\s*:\s*\{|_reason"\s*:\s*"|"error"|url_citation|executed_tools',
    "openai-responses": r'"response"|_item\.done|"error"',
    "anthropic": r'"message_|_block_start|"error"',
    "bedrock-invoke": rf'"message_|_block_start|"error"|Exception"|{METRICS}',
}
"""After an event with `WRITTEN` output, a stream's events can be skipped until one has its format's mark."""

HEADERS = r"^x-amzn-(requestid|bedrock-([a-z-]+-token-count|service-tier|performanceconfig-latency))$"
"""The reply's headers that are passed on, as `WORD`s."""

CONVERSATION = ("messages", "input", "contents", "system", "instructions", "systemInstruction")
"""The request's members that are measured. The client says how much of them its skeleton lacks."""
MODEL_MEMBERS = (
    *("model", "assistant_id", "tool_outputs", "prompt", "agent", "agent_id", "agent_reference", "preset"),
    *("inputText", "rerankingConfiguration", "retrieveAndGenerateConfiguration"),
)
"""Off a provider's host, a request is passed on only if its path or one of these names a model."""
REQUEST: dict[str, Rule] = {
    **dict.fromkeys(CONVERSATION + MODEL_MEMBERS, FILLED),
    **_all(FILLED, "inputs sources message content requests instances texts images document documents"),
    **_all(FILLED, "previous_response_id conversation max_tokens"),
    **_all(FILLED, "anthropic_version guardrailConfig web_search_options"),
    **_all(WORD, "speed inference_geo completion_window"),
    **_all({"type": WORD, OTHERWISE: WORD}, "service_tier serviceTier"),
    "model": NAME,
    "messages": {FIRST_ITEM: "", "role": FILLED},
    "performanceConfig": {"latency": WORD},
}
