"""OpenAI's Responses API, and the responses of its Realtime API."""

from collections import Counter

from turnstream.providers.billing import add_units
from turnstream.providers.calls import CallReader
from turnstream.providers.failures import cause_of_error
from turnstream.providers.fields import Fields, fields, items, name
from turnstream.providers.openai_tools import add_tools, unit_of
from turnstream.providers.openai_usage import REALTIME, RESPONSES, read_usage
from turnstream.providers.shapes import has_only_counts

_UNDER_WAY = ("queued", "in_progress")
_CUT_SHORT = ("failed", "incomplete", "cancelled")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_OBJECTS = ("response", "response.compaction", "realtime.response")
_COUNTS = frozenset({*RESPONSES, *REALTIME, "total_tokens"})
_TEXT_EVENTS = ("text.delta", "transcript.delta", "audio.delta", "refusal.delta")
# A Realtime session pays for this apart from its responses.
_TRANSCRIPTION = "conversation.item.input_audio_transcription.completed"
_BETWEEN_RESPONSES = (
    "keepalive",
    "session.",
    "conversation.",
    "input_audio_buffer.",
    "output_audio_buffer.",
    "rate_limits.",
)


class OpenAIResponses(CallReader):
    _is_stream = False
    # Of the billed items that a stream has shown, for servers whose last event does not repeat them.
    _streamed_units: Counter[str] | None = None

    @staticmethod
    def recognises(record: Fields) -> bool:
        if kind := name(record.get("type")):
            return kind.startswith(("response.", *_BETWEEN_RESPONSES)) or kind == "error"
        if record.get("object") in _OBJECTS:
            return True
        usage = fields(record.get("usage"))
        # Anthropic's counts have the same names and another meaning.
        return (
            "input_tokens" in usage
            and "stop_reason" not in record
            and has_only_counts(record, usage, _COUNTS)
        )

    @staticmethod
    def is_filler(record: Fields) -> bool:
        kind = record.get("type")
        return isinstance(kind, str) and kind.startswith(_BETWEEN_RESPONSES) and kind != _TRANSCRIPTION

    @staticmethod
    def id_of(record: Fields) -> str | None:
        if not (kind := record.get("type")):
            return name(record.get("id"))
        if kind == _TRANSCRIPTION:
            return name(record.get("item_id"))
        return name(fields(record.get("response")).get("id") or record.get("response_id"))

    def needs(self, data: bytes) -> bool:
        return not self._has_text or b'"response"' in data or b"_item.done" in data or b'"error"' in data

    def continues_with(self, record: Fields) -> bool:
        if record.get("type") is None:  # a background response, polled again
            return self._call.id is not None and self.id_of(record) == self._call.id
        return record.get("type") not in ("response.created", _TRANSCRIPTION)

    def adopts(self, record: Fields) -> bool:
        is_event = record.get("type") is not None
        return self._is_stream and not self.finished and is_event and self.continues_with(record)

    def feed(self, record: Fields) -> None:
        if record.get("type") == "error":  # `response.failed` may follow, so the call stays open
            self._call.failure_cause = cause_of_error(record)
        else:
            super().feed(record)

    def _read(self, record: Fields) -> None:
        if (kind := record.get("type")) is None:
            self.polled = record.get("status") in _UNDER_WAY
            self._read_response(record, not self.polled)
            return
        self._is_stream = True
        if response := record.get("response"):
            self._read_response(fields(response), kind in _LAST_EVENTS)
        elif kind == _TRANSCRIPTION:
            usage = record.get("usage")
            self._read_response({"id": record.get("item_id"), "model": "transcription", "usage": usage}, True)
        elif kind == "response.output_item.done":
            item = fields(record.get("item"))
            self._has_text = self._has_text or _has_text(item)
            if unit := unit_of(item):
                self._streamed_units = (self._streamed_units or Counter()) + Counter([unit])
        elif not self._has_text and record.get("delta"):
            self._has_text = (name(kind) or "").endswith(_TEXT_EVENTS)

    def _read_response(self, response: Fields, is_last: bool) -> None:
        call = self._call
        call.id = name(response.get("id")) or call.id
        call.model = name(response.get("model")) or call.model
        call.service_tier = name(response.get("service_tier"))
        call.created = response.get("created_at")
        if not is_last:
            return
        self.finished = self.closed = True
        self._count(response)
        call.finish_reason = status = name(response.get("status"))
        realtime = fields(response.get("status_details"))
        if status == "failed":
            error = response.get("error") or realtime.get("error")
            call.failure_cause = cause_of_error(error, default=call.failure_cause or "provider_error")
        elif status == "incomplete":
            reason = name((fields(response.get("incomplete_details")) or realtime).get("reason"))
            call.finish_reason = reason or status
            call.failure_cause = cause_of_error(reason, default="incomplete")

    def _count(self, response: Fields) -> None:
        call, usage = self._call, fields(response.get("usage"))
        output = [fields(one) for one in items(response.get("output"))]
        # A program's tool call truly uses nothing, but no other reply has input and then no output.
        has_text = self._has_text or any(map(_has_text, output)) or bool(response.get("output_text"))
        is_realtime = REALTIME.input_details in usage or REALTIME.output_details in usage
        if usage.get("input_tokens"):
            has_text |= bool(response.get("output"))
        elif not is_realtime:  # which does report zeros for a response that was stopped in time
            has_text |= response.get("status") in _CUT_SHORT or any(map(_is_models_own, output))
        read_usage(call, usage, REALTIME if is_realtime else RESPONSES, has_text)
        units = [unit for unit in map(unit_of, output) if unit]
        if units or self._streamed_units or response.get("tool_usage"):
            add_tools(call, response, Counter(units or self._streamed_units))
        call.multi_pass |= any(one.get("type") == "mcp_call" for one in output)
        if response.get("data"):  # a reply of the Images API, whose usage has the same shape
            add_units(call, "image_generations", 1)


def _is_models_own(item: Fields) -> bool:
    return item.get("type") == "reasoning" or fields(item.get("caller")).get("type") == "direct"


def _has_text(item: Fields) -> bool:
    parts = map(fields, items(item.get("content") or item.get("summary")))
    return any(one.get("text") or one.get("transcript") or one.get("refusal") for one in parts)
