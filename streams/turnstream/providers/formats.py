"""The formats by name."""

from typing import Literal

from turnstream.providers.agents import AgentReader
from turnstream.providers.anthropic import Anthropic
from turnstream.providers.bedrock import Bedrock
from turnstream.providers.calls import CallReader
from turnstream.providers.claude_sdk import ClaudeSdk
from turnstream.providers.codex import Codex
from turnstream.providers.fields import Fields
from turnstream.providers.gemini import Gemini
from turnstream.providers.openai_chat import OpenAIChat
from turnstream.providers.openai_responses import OpenAIResponses
from turnstream.providers.shapes import certain_format

Format = Literal["openai-chat", "openai-responses", "anthropic", "gemini", "bedrock", "codex", "claude-sdk"]

CALL_READERS: dict[str, type[CallReader]] = {
    "openai-chat": OpenAIChat,
    "openai-responses": OpenAIResponses,
    "anthropic": Anthropic,
    "gemini": Gemini,
    "bedrock": Bedrock,
}
AGENT_READERS: dict[str, type[AgentReader]] = {"codex": Codex, "claude-sdk": ClaudeSdk}

FILE_FORMATS = (*CALL_READERS, *AGENT_READERS)
EXPECTED_FORMAT = f"format: expected one of {', '.join(FILE_FORMATS)}"


def mismatch(format: str, record: Fields) -> str:
    """Says that a record is not in `format`, and which format it is in if that is certain."""
    hint = f"; this looks like {other}" if (other := certain_format(record)) not in (None, format) else ""
    return f"record: expected the {format} format{hint}"
