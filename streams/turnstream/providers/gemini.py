"""Gemini's `generateContent`, on Google AI and on Vertex."""

from turnstream.model.events import ModelUsage
from turnstream.providers.calls import CallReader
from turnstream.providers.fields import Fields, camel, count, fields, items, name, total


class Gemini(CallReader):
    """A chunk looks just like a response, so only its candidates' finish reasons tell which it is."""

    _open_candidates: frozenset[int] = frozenset()

    @staticmethod
    def recognises(record: Fields) -> bool:
        return any(
            camel(record, key) is not None for key in ("usageMetadata", "candidates", "promptFeedback")
        )

    @staticmethod
    def id_of(record: Fields) -> str | None:
        return name(camel(record, "responseId"))

    def continues_with(self, record: Fields) -> bool:
        if not self.recognises(record):
            return not self.finished
        if self.id_of(record) or self._call.id:
            return self.id_of(record) == self._call.id
        # Without ids: a stream keeps its prompt, its output only grows, and only usage follows its end.
        if self.finished and (record.get("candidates") or not self._call.finish_reason):
            return False
        before, now = self._call.usage, _read_usage(fields(camel(record, "usageMetadata")))
        if before is None or now is None:
            return True
        return before.input_tokens == now.input_tokens and (before.output_tokens or 0) <= (
            now.output_tokens or 0
        )

    def _read(self, record: Fields) -> None:
        call = self._call
        call.id = call.id or self.id_of(record)
        call.model = name(camel(record, "modelVersion")) or call.model
        for candidate in map(fields, items(record.get("candidates"))):
            index = count(candidate.get("index")) or 0
            reason = name(camel(candidate, "finishReason"))
            if reason and reason != "FINISH_REASON_UNSPECIFIED":
                call.finish_reason = reason
                self._open_candidates -= {index}
            else:
                self._open_candidates |= {index}
        if blocked := name(camel(fields(camel(record, "promptFeedback")), "blockReason")):
            call.finish_reason, call.failure_cause = blocked, "content_filtered"
        metadata = fields(camel(record, "usageMetadata"))
        call.service_tier = name(camel(metadata, "serviceTier")) or call.service_tier
        # An earlier chunk's figure leaves out whatever this one added.
        if (usage := _read_usage(metadata)) or record.get("candidates"):
            call.usage = usage
            call.multi_pass = bool(count(camel(metadata, "toolUsePromptTokenCount")))
        self.finished = not self._open_candidates and bool(call.finish_reason or not self._streaming)


def _read_usage(metadata: Fields) -> ModelUsage | None:
    def tokens(key: str) -> int | None:
        value = camel(metadata, key)
        return 0 if value is None else count(value)  # Gemini omits zeros

    prompt, thoughts = tokens("promptTokenCount"), tokens("thoughtsTokenCount")
    output = total(tokens("candidatesTokenCount"), thoughts)
    if prompt == output == 0:  # Vertex sends the object without any count until the last chunk
        return None
    input = total(prompt, tokens("toolUsePromptTokenCount"))
    return ModelUsage(True, input, output, tokens("cachedContentTokenCount"), None, thoughts)
