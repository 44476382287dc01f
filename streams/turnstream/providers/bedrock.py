"""Amazon Bedrock's Converse API."""

from turnstream.providers.calls import CallReader, usage_from_parts
from turnstream.providers.failures import cause_of_error
from turnstream.providers.fields import Fields, count, fields, items, name, total

_EVENTS = ("messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop")
_ERRORS = (
    "internalServerException",
    "modelStreamErrorException",
    "serviceUnavailableException",
    "throttlingException",
    "validationException",
)


class Bedrock(CallReader):
    @staticmethod
    def recognises(record: Fields) -> bool:
        return _is_response(record) or _is_metadata(record) or any(key in record for key in _EVENTS + _ERRORS)

    @staticmethod
    def id_of(record: Fields) -> str | None:
        return name(fields(record.get("ResponseMetadata")).get("RequestId"))

    def continues_with(self, record: Fields) -> bool:
        return not ("messageStart" in record or _is_response(record))

    def _read(self, record: Fields) -> None:
        if _is_response(record):
            self._call.id = self.id_of(record)
            self._call.finish_reason = name(record.get("stopReason"))
            self._settle(record)
        elif "messageStop" in record:
            self._call.finish_reason = name(fields(record.get("messageStop")).get("stopReason"))
        elif _is_metadata(record):
            self._settle(fields(record.get("metadata")))
        elif error := next((key for key in _ERRORS if key in record), None):
            self._fail(cause_of_error({"type": error, "error": record.get(error)}))

    def _settle(self, record: Fields) -> None:
        self.finished = self.closed = True
        call, usage = self._call, fields(record.get("usage"))
        fresh, output = count(usage.get("inputTokens")), count(usage.get("outputTokens"))
        read, write = count(usage.get("cacheReadInputTokens")), count(usage.get("cacheWriteInputTokens"))
        # An omitted cache count is 0 only if the total leaves no room for it.
        whole = count(usage.get("totalTokens"))
        if whole is not None and whole == total(fresh, output, read or 0, write or 0):
            read, write = read or 0, write or 0
        call.usage = usage_from_parts(fresh, output, read, write)
        call.service_tier = name(fields(record.get("serviceTier")).get("type"))
        if writes := [fields(one) for one in items(usage.get("cacheDetails"))]:
            hourly = (count(one.get("inputTokens")) for one in writes if one.get("ttl") == "1h")
            call.cache_write_1h_input_tokens = total(*hourly)


def _is_response(record: Fields) -> bool:
    return "stopReason" in record or "inputTokens" in fields(record.get("usage"))


def _is_metadata(record: Fields) -> bool:
    return "usage" in fields(record.get("metadata"))
