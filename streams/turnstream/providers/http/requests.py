"""Whether a request asks a model for something, and what it says of the call. Keeps no content."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from turnstream.providers.fields import fields, name
from turnstream.providers.hosts import place_of
from turnstream.providers.http.endpoints import Endpoint

LONG_BYTES = 16_384
"""A shorter body is quicker to scan."""

_Items = list[Raw] | str | dict[str, Raw] | None
_ABSENT = Raw()
_GAP = b"\0"  # no JSON has this byte
_FORM_MODEL = re.compile(rb'name="model"\r\n(?:[^\r]+\r\n)*\r\n([^\r]+)\r\n')
_SYSTEM_MESSAGE_BYTES = len('{"role":"system","content":}')
_PLAIN_TIERS = ("auto", "default", "standard", "standard_only", "unspecified", "on_demand")


class _Body(msgspec.Struct):
    """`Raw` members are views of the body, so a long conversation is scanned once and never copied."""

    model: Any = None
    messages: _Items = None
    input: _Items = None
    contents: _Items = None
    system: Raw = _ABSENT
    instructions: Raw = _ABSENT
    systemInstruction: Raw = _ABSENT
    prompt: Raw = _ABSENT
    message: Raw = _ABSENT
    content: Raw = _ABSENT
    requests: Raw = _ABSENT
    instances: Raw = _ABSENT
    texts: Raw = _ABSENT
    images: Raw = _ABSENT
    document: Raw = _ABSENT
    documents: Raw = _ABSENT
    inputs: Raw = _ABSENT
    sources: Raw = _ABSENT
    previous_response_id: Any = None
    conversation: Any = None
    assistant_id: Any = None
    agent: Any = None
    agent_id: Any = None
    agent_reference: Any = None
    preset: Any = None
    rerankingConfiguration: Any = None
    retrieveAndGenerateConfiguration: Any = None
    inputText: Raw = _ABSENT
    tool_outputs: Raw = _ABSENT
    max_tokens: Any = None
    anthropic_version: Any = None
    service_tier: Any = None
    serviceTier: Any = None
    speed: Any = None
    inference_geo: Any = None
    performanceConfig: Any = None
    guardrailConfig: Any = None
    web_search_options: Any = None
    completion_window: Any = None


class _Message(msgspec.Struct):
    role: str


_decode_body = msgspec.json.Decoder(_Body).decode
_decode_message = msgspec.json.Decoder(_Message).decode


class ModelRequest(msgspec.Struct):
    format: str | None
    model: str | None
    # False if only the reply can show that this is a model's API.
    is_certain: bool
    # What selects a price, until the reply shows what was served.
    price_context: dict[str, str]
    messages: int | None = None
    messages_bytes: int | None = None


class LongBody(msgspec.Struct):
    """A body, with the members that it was written from."""

    content: bytes
    members: dict[str, Any]


def read_request(
    endpoint: Endpoint, headers: Mapping[str, Any], body: bytes | LongBody | None
) -> ModelRequest | None:
    """None for a request to another kind of API. `body` is None if it is sent as a stream."""
    if type(body) is bytes and len(body) > LONG_BYTES:
        body = _compacted(endpoint, body)
    request = (
        _read_long(endpoint, headers, body) if isinstance(body, LongBody) else _read(endpoint, headers, body)
    )
    if request and (endpoint.region or endpoint.provider == "aws"):
        request.price_context |= place_of(endpoint.provider, endpoint.region, request.model)
    return request


def _conversation_key(endpoint: Endpoint) -> str:
    return endpoint.inputs[0] if endpoint.inputs[:1] in (("input",), ("contents",)) else "messages"


def _compacted(endpoint: Endpoint, body: bytes) -> bytes | LongBody:
    """A conversation with spaces must be written again to be measured, and then it needs no scan as well."""
    if b'"%s": [{' % _conversation_key(endpoint).encode() in body[:LONG_BYTES]:
        with suppress(ValueError, RecursionError):
            if type(members := msgspec.json.decode(body)) is dict:
                return LongBody(msgspec.json.encode(members), members)
    return body


def _read_long(endpoint: Endpoint, headers: Mapping[str, Any], body: LongBody) -> ModelRequest | None:
    """Reads it with a stand-in for its conversation, so that the time does not grow with that."""
    content, members = body.content, body.members
    conversation: Any = members.get(key := _conversation_key(endpoint))
    first = conversation[0] if type(conversation) is list and conversation else None
    # The first message's role decides whether this is a call, so the bytes must settle any doubt of it.
    if type(first) is dict and (key != "messages" or isinstance(first.get("role"), str)):
        stand_in, count = b'[{"role":""}]', len(conversation)
    elif type(conversation) is str:
        stand_in, count = b'""', 1
    else:
        return _read(endpoint, headers, content)
    try:
        before, _, after = msgspec.json.encode(members | {key: Raw(_GAP)}).partition(_GAP)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return _read(endpoint, headers, content)
    # The SDK may have written it in another way.
    if not (content.startswith(before + stand_in[:1]) and content.endswith(after)):
        return _read(endpoint, headers, content)
    request = _read(endpoint, headers, short := before + stand_in + after)
    if request and request.messages and request.messages_bytes:
        request.messages += count - 1
        request.messages_bytes += len(content) - len(short)
    return request


def _read(endpoint: Endpoint, headers: Mapping[str, Any], body: bytes | None) -> ModelRequest | None:
    try:
        found = _decode_body(body or b"")
    except msgspec.ValidationError:  # JSON, but of no model's API unless the path says so
        return _unseen_request(endpoint, headers, body) if endpoint.model else None
    except (ValueError, RecursionError):
        return _unseen_request(endpoint, headers, body)
    if not (_names_a_model(found, endpoint) and _has_input(found, endpoint)):
        return None
    format = endpoint.format
    if format == "bedrock-invoke" and found.anthropic_version:
        format = "bedrock-anthropic"
    is_doubtful = format == "bedrock-invoke" or (format == "anthropic" and not found.max_tokens)
    return ModelRequest(
        format,
        name(found.model) or endpoint.model,
        endpoint.provider is not None or not is_doubtful,
        _price_context(found),
        *_size(found, endpoint, body or b""),
    )


def _names_a_model(found: _Body, endpoint: Endpoint) -> bool:
    """Or has something that stands for one: an agent, a stored prompt, or a provider's default."""
    if isinstance(found.model, str) or endpoint.model or found.assistant_id or found.tool_outputs:
        return True
    if found.agent_reference or found.rerankingConfiguration or found.retrieveAndGenerateConfiguration:
        return True
    if endpoint.format == "openai-responses":
        return bool(found.preset or found.agent) or bytes(found.prompt).startswith(b"{")
    takes_agents = endpoint.format is None and endpoint.inputs[:1] in ((), ("input",), ("inputs",))
    if takes_agents and (found.agent or found.agent_id or found.inputText):
        return True
    # Other providers' hosts also serve their other products, or their customers' own programs.
    return endpoint.provider == "openai" or bool(endpoint.provider and endpoint.inputs == ("messages",))


def _has_input(found: _Body, endpoint: Endpoint) -> bool:
    if endpoint.inputs == ("messages",):
        return _has_roles(found.messages)
    given = (getattr(found, member) for member in endpoint.inputs)
    return not endpoint.inputs or any(one is not None and one is not _ABSENT for one in given)


def _unseen_request(
    endpoint: Endpoint, headers: Mapping[str, Any], body: bytes | None
) -> ModelRequest | None:
    """For a body that is streamed, compressed, a form, or JSON that only a lenient parser takes."""
    content_type = str(headers.get("content-type", ""))
    if endpoint.format is None and content_type.startswith("multipart/"):
        named = _FORM_MODEL.search(body or b"")
        model = endpoint.model or (name(named[1].decode(errors="replace")) if named else None)
        # A path that needs no input to confirm it is one that only models' APIs have.
        is_call = model or endpoint.provider == "openai" or (body is None and not endpoint.inputs)
        return ModelRequest(None, model, True, {}) if is_call else None
    may_be_json = body != b"" and ("json" in content_type or (body is None and not content_type))
    if endpoint.model or (endpoint.format and may_be_json):
        return ModelRequest(endpoint.format, endpoint.model, bool(endpoint.provider and endpoint.model), {})
    return None


def _has_roles(messages: _Items) -> bool:
    try:
        return isinstance(messages, list) and all(map(_decode_message, messages[:1]))
    except msgspec.ValidationError:
        return False


def _size(found: _Body, endpoint: Endpoint, body: bytes) -> tuple[int | None, int | None]:
    """As `measure_context` gives it: compact JSON, with an instruction as one more message."""
    sent = found.messages or found.contents
    if endpoint.format == "openai-responses":
        text = found.input
        sent = (
            [Raw(msgspec.json.encode({"role": "user", "content": text}))] if isinstance(text, str) else text
        )
    if not isinstance(sent, list):
        return None, None
    system = found.system or found.instructions or found.systemInstruction
    has_system = len(system) > 4 or (len(system) > 2 and bytes(system) != b"null")  # not "" or []
    if has_system:
        sent = [system, *sent]
    if b'": ' in body[:64] or b"\\u" in body:  # not written compactly
        size = len(msgspec.json.encode(list(map(msgspec.json.decode, sent))))
    else:
        size = sum(map(len, sent)) + max(len(sent) - 1, 0) + len("[]")
    return len(sent), size + has_system * _SYSTEM_MESSAGE_BYTES


def _price_context(found: _Body) -> dict[str, str]:
    context = {}
    tier = found.service_tier or found.serviceTier
    if tier and (tier := name(fields(tier).get("type") or tier)) and tier.lower() not in _PLAIN_TIERS:
        # A busy provider refuses a flex request, but serves a priority one at the standard price.
        context["service_tier" if tier == "flex" else "requested_tier"] = tier
    if found.speed == "fast":
        context["speed"] = "fast"
    if found.inference_geo not in (None, "global") and (geo := name(found.inference_geo)):
        context["inference_geo"] = geo
    if found.performanceConfig and fields(found.performanceConfig).get("latency") == "optimized":
        context["latency"] = "optimized"
    if found.completion_window not in (None, "soonest"):
        context["completion_window"] = name(found.completion_window) or "unread"
    # Both are billed on top of the tokens, and the reply does not count them.
    if found.guardrailConfig:
        context["guardrail"] = "on"
    if found.web_search_options is not None:
        context["web_search"] = "on"
    return context
