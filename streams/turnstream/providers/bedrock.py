"""Amazon Bedrock's Converse API."""

from turnstream.providers.billing import add_context, add_units, set_hourly_writes
from turnstream.providers.calls import CallReader
from turnstream.providers.consistency import agreed, checked_usage
from turnstream.providers.failures import cause_of_error
from turnstream.providers.fields import Fields, count, fields, items, name, total
from turnstream.providers.shapes import has_only_counts

_EVENTS = ("messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop")
_ERRORS = (
    "internalServerException",
    "modelStreamErrorException",
    "serviceUnavailableException",
    "throttlingException",
    "validationException",
)
_READS = ("cacheReadInputTokens", "cacheReadInputTokenCount")
_WRITES = ("cacheWriteInputTokens", "cacheWriteInputTokenCount")
_COUNTS = frozenset({"inputTokens", "outputTokens", "totalTokens", "cacheDetails", *_READS, *_WRITES})


class Bedrock(CallReader):
    _used_server_tool = False

    @staticmethod
    def recognises(record: Fields) -> bool:
        if any(key in record for key in _EVENTS + _ERRORS):
            return True
        if not _is_response(record):
            if not _is_metadata(record):
                return False
            record = fields(record.get("metadata"))
        if "latencyMs" in fields(record.get("metrics")) or "ResponseMetadata" in record:
            return True
        # The Vercel AI SDK's counts have the same names and another meaning.
        return has_only_counts(record, fields(record.get("usage")), _COUNTS)

    @staticmethod
    def id_of(record: Fields) -> str | None:
        return name(fields(record.get("ResponseMetadata")).get("RequestId"))

    def continues_with(self, record: Fields) -> bool:
        return not ("messageStart" in record or _is_response(record))

    def _read(self, record: Fields) -> None:
        if _is_response(record):
            self._call.id = self.id_of(record)
            self._call.finish_reason = name(record.get("stopReason"))
            message = fields(fields(record.get("output")).get("message"))
            self._has_text = any(map(_is_written, items(message.get("content"))))
            self._used_server_tool = any(map(_is_server_tool, items(message.get("content"))))
            self._settle(record)
        elif "contentBlockStart" in record:
            self._used_server_tool |= _is_server_tool(fields(record.get("contentBlockStart")).get("start"))
        elif "contentBlockDelta" in record:
            delta = fields(record.get("contentBlockDelta")).get("delta")
            self._has_text = self._has_text or _is_written(delta)
        elif "messageStop" in record:
            self._call.finish_reason = name(fields(record.get("messageStop")).get("stopReason"))
        elif _is_metadata(record):
            self._settle(fields(record.get("metadata")))
        elif error := next((key for key in _ERRORS if key in record), None):
            self._fail(cause_of_error({"type": error, "error": record.get(error)}))

    def _settle(self, record: Fields) -> None:
        call, usage = self._call, fields(record.get("usage"))
        call.usage = checked_usage(
            count(usage.get("inputTokens")),
            count(usage.get("outputTokens")),
            agreed(*map(usage.get, _READS)),
            agreed(*map(usage.get, _WRITES)),
            None,
            count(usage.get("totalTokens")),
            cache_apart=True,
            # A guardrail's answer is text that no model wrote.
            has_text=self._has_text and call.finish_reason != "guardrail_intervened",
        )
        call.service_tier = name(fields(record.get("serviceTier")).get("type"))
        add_context(call, "latency", fields(record.get("performanceConfig")).get("latency"))
        if fields(record.get("trace")).get("guardrail") or call.finish_reason == "guardrail_intervened":
            add_units(call, "guardrail_units", 1)
        tools = fields(usage.get("serverToolUsage"))
        if self._used_server_tool or any(map(tools.get, tools)):
            call.multi_pass = True
            add_units(call, "other_tool_calls", 1)
        if writes := [fields(one) for one in items(usage.get("cacheDetails"))]:
            hourly = (count(one.get("inputTokens")) for one in writes if one.get("ttl") == "1h")
            set_hourly_writes(call, total(*hourly))
        self.finished = self.closed = True


def _is_written(block: object) -> bool:
    return any(map(fields(block).get, ("text", "toolUse", "reasoningContent")))


def _is_server_tool(block: object) -> bool:
    return fields(fields(block).get("toolUse")).get("type") == "server_tool_use"


def _is_response(record: Fields) -> bool:
    return "stopReason" in record or "inputTokens" in fields(record.get("usage"))


def _is_metadata(record: Fields) -> bool:
    return "usage" in fields(record.get("metadata"))
