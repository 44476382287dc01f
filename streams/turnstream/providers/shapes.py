"""Telling formats apart where their counts have the same names and other meanings."""

from collections.abc import Set

from turnstream.providers.batches import batch_result
from turnstream.providers.fields import Fields, fields, items, name

# Members of frameworks' messages and results: Pydantic AI's, LangChain's, AutoGen's and the Vercel AI SDK's.
_FRAMEWORK_MEMBERS = (
    *("parts", "kind", "response_metadata", "cached"),
    *("finishReason", "totalUsage", "providerMetadata"),
)
_ANTHROPIC_EVENTS = ("message_start", "message_delta", "message_stop", "content_block_delta")
_CODEX_LINES = ("session_meta", "turn_context", "event_msg", "response_item")


def is_one_reply(record: Fields, usage: Fields) -> bool:
    """For a record that does not name its format: false of a framework's message, and of a run's sum."""
    if "requests" in usage or record.get("object") in ("batch", "thread.run"):
        return False
    return not any(member in record for member in _FRAMEWORK_MEMBERS)


def has_only_counts(record: Fields, usage: Fields, known: Set[str]) -> bool:
    """For a record that does not name its format: whether every count in it is one that we know."""
    if not is_one_reply(record, usage):
        return False
    return all(key in known for key in map(str, usage) if "token" in key.lower() or "cache" in key.lower())


def certain_format(record: Fields) -> str | None:
    """The format whose own mark this record bears."""
    if result := batch_result(record):
        record = result.reply
    kind, tag = name(record.get("type")) or "", name(record.get("object")) or ""
    marks = {
        "events": "runtime_job_id" in record,
        "openai-chat": tag.startswith(("chat.completion", "text_completion")) or is_embedding(record),
        "openai-responses": tag in ("response", "realtime.response") or kind.startswith("response."),
        "anthropic": kind in _ANTHROPIC_EVENTS or (kind == "message" and "stop_reason" in record),
        "gemini": "promptTokenCount" in fields(record.get("usageMetadata")),
        "bedrock": "messageStart" in record
        or ("stopReason" in record and "message" in fields(record.get("output"))),
        "codex": (name(record.get("method")) or "").startswith(("thread/", "turn/"))
        or (kind in _CODEX_LINES and "payload" in record)
        or kind == "thread.started",
        "claude-sdk": kind in ("assistant", "result")
        and "session_id" in record
        and "sessionId" not in record,
        "claude-code": "sessionId" in record and "parentUuid" in record,
        "otlp": "resourceSpans" in record,
    }
    found = [format for format, marked in marks.items() if marked]
    return found[0] if len(found) == 1 else None


def is_embedding(record: Fields) -> bool:
    if record.get("object") != "list" or not (data := items(record.get("data"))):
        return False
    return "embedding" in fields(data[0])
