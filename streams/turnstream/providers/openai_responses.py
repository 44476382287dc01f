"""OpenAI's Responses API."""

from turnstream.providers.calls import CallReader
from turnstream.providers.failures import cause_of_error
from turnstream.providers.fields import Fields, fields, name
from turnstream.providers.openai_usage import RESPONSES, read_usage

_UNDER_WAY = ("queued", "in_progress")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class OpenAIResponses(CallReader):
    @staticmethod
    def recognises(record: Fields) -> bool:
        if kind := name(record.get("type")):
            return kind.startswith("response.") or kind in ("error", "keepalive")
        usage = fields(record.get("usage"))
        # Anthropic's counts have the same names and another meaning.
        anthropic = "cache_read_input_tokens" in usage or "stop_reason" in record
        return record.get("object") == "response" or ("input_tokens" in usage and not anthropic)

    @staticmethod
    def is_filler(record: Fields) -> bool:
        return record.get("type") == "keepalive"

    @staticmethod
    def id_of(record: Fields) -> str | None:
        return name((fields(record.get("response")) if record.get("type") else record).get("id"))

    def continues_with(self, record: Fields) -> bool:
        if record.get("type") is None:  # a background response, polled again
            return self._call.id is not None and self.id_of(record) == self._call.id
        return record.get("type") != "response.created"

    def feed(self, record: Fields) -> None:
        if record.get("type") == "error":  # `response.failed` may follow, so the call stays open
            self._call.failure_cause = cause_of_error(record)
        else:
            super().feed(record)

    def _read(self, record: Fields) -> None:
        if (kind := record.get("type")) is None:
            self.polled = record.get("status") in _UNDER_WAY
            self._read_response(record, not self.polled)
        elif response := record.get("response"):
            self._read_response(fields(response), kind in _LAST_EVENTS)

    def _read_response(self, response: Fields, is_last: bool) -> None:
        call = self._call
        call.id = name(response.get("id")) or call.id
        call.model = name(response.get("model")) or call.model
        call.service_tier = name(response.get("service_tier"))
        call.created = response.get("created_at")
        if not is_last:
            return
        self.finished = self.closed = True
        call.usage = read_usage(fields(response.get("usage")), RESPONSES)
        call.finish_reason = status = name(response.get("status"))
        if status == "failed":
            call.failure_cause = cause_of_error(
                response.get("error"), default=call.failure_cause or "provider_error"
            )
        elif status == "incomplete":
            reason = name(fields(response.get("incomplete_details")).get("reason"))
            call.finish_reason = reason or status
            call.failure_cause = cause_of_error(reason, default="incomplete")
