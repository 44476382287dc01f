"""The paths of the model APIs."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from turnstream.providers.fields import name
from turnstream.providers.hosts import provider_at, region_at

# A reply's format, the request's members of which one holds the input, and the end of the path.
# The first match wins. A format of None is a paid endpoint whose usage cannot be read.
PATHS = [
    ("openai-chat", "messages", r"/chat/completions"),
    ("openai-chat", "prompt", r"/completions"),
    ("openai-chat", "input", r"/embeddings"),
    (
        "openai-responses",
        "input instructions prompt previous_response_id conversation",
        r"/responses(/compact)?",
    ),
    ("anthropic", "messages", r"/messages"),
    ("anthropic", "messages", r"/publishers/anthropic/models/{model}:(streamR|r)awPredict"),
    ("openai-chat", "messages prompt", r"/models/{model}:(streamR|r)awPredict"),
    ("gemini", "contents", r"/(models|tunedModels|endpoints)/{model}:(streamG|g)enerateContent"),
    ("gemini-embeddings", "content requests", r"/models/{model}:(embedContent|batchEmbedContents)"),
    ("bedrock", "", r"/model/{arn}/converse(-stream)?"),
    ("bedrock-invoke", "", r"/model/{arn}/invoke(-with-response-stream)?"),
    (None, "instances", r"/(v1beta|publishers/[^/]+)/models/{model}:predict(LongRunning)?"),
    (None, "", r"/images/(generations|edits|variations)|/audio/(speech|transcriptions|translations)"),
    (None, "prompt", r"/videos(/edits|/extensions)?|/api/(generate|embeddings)|/v1/(complete|generate)"),
    (None, "messages message", r"/(api|v1|v2)/chat"),
    (None, "input texts images contents", r"/(interactions|decisions|embed|cachedContents)"),
    (None, "inputs", r"/v1/conversations(/[^/]+(/restart)?)?"),
    (None, "", r"/retrieveAndGenerate(Stream)?|/agents/[^/]+/agentAliases/[^/]+/sessions/[^/]+/text"),
    (None, "", r"/serving-endpoints/{model}/invocations"),
    (None, "", r"/ai/run/{arn}"),
    (None, "documents document sources", r"/(rerank|ocr)"),
    (None, "assistant_id tool_outputs", r"/threads/([^/]+/)?runs(/[^/]+/submit_tool_outputs)?"),
]
_MODEL, _ARN = r"(?P<model>[^/:]+)", r"(?P<model>.+)"
_PATTERNS = [
    (format, tuple(inputs.split()), re.compile(f"(?:{path.format(model=_MODEL, arn=_ARN)})/?$"))
    for format, inputs, path in PATHS
]
_AZURE_DEPLOYMENT = re.compile(r"/openai/deployments/(?P<model>[^/]+)/")
_BACKGROUND_RESPONSE = re.compile(r"/responses/[^/]+$")


class Endpoint(NamedTuple):
    host: str
    provider: str | None
    format: str | None
    inputs: tuple[str, ...]
    model: str | None
    region: str | None


@lru_cache(maxsize=1024)
def endpoint_at(url: str) -> Endpoint | None:
    """`url` has no query, which could hold a key."""
    parts = urlsplit(url)
    path = unquote(parts.path)
    for format, inputs, pattern in _PATTERNS:
        if found := pattern.search(path):
            named = found if found.groupdict().get("model") else _AZURE_DEPLOYMENT.search(path)
            model = name(named["model"]) if named else None
            if model == "count-tokens":
                return None
            host = parts.netloc.rpartition("@")[2].lower()
            plain = f"{parts.scheme}://{host}{path}"
            return Endpoint(host, provider_at(plain), format, inputs, model, region_at(plain))
    return None


def polls_a_response(url: str) -> bool:
    return bool(_BACKGROUND_RESPONSE.search(url))
