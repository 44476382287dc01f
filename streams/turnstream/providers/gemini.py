"""Gemini's `generateContent`, on Google AI and on Vertex."""

from typing import NamedTuple

from turnstream.model.events import ModelUsage
from turnstream.providers.calls import CallReader
from turnstream.providers.fields import Fields, count, fields, items, name, snake_case, total


class _Keys(NamedTuple):
    id: str = "responseId"
    model: str = "modelVersion"
    finish_reason: str = "finishReason"
    feedback: str = "promptFeedback"
    block_reason: str = "blockReason"
    usage: str = "usageMetadata"
    tier: str = "serviceTier"
    prompt: str = "promptTokenCount"
    tool_prompt: str = "toolUsePromptTokenCount"
    cached: str = "cachedContentTokenCount"
    candidates: str = "candidatesTokenCount"
    thoughts: str = "thoughtsTokenCount"


_WIRE = _Keys()
_PYTHON = _Keys(*map(snake_case, _WIRE))


class Gemini(CallReader):
    """A chunk looks just like a response, so only its candidates' finish reasons tell which it is."""

    _open_candidates: frozenset[int] = frozenset()
    _prompt: object = None

    @staticmethod
    def recognises(record: Fields) -> bool:
        keys = _spelling(record)
        return keys.usage in record or "candidates" in record or keys.feedback in record

    @staticmethod
    def id_of(record: Fields) -> str | None:
        return name(record.get(_spelling(record).id))

    def continues_with(self, record: Fields) -> bool:
        if not self.recognises(record):
            return not self.finished
        if self.id_of(record) or self._call.id:
            return self.id_of(record) == self._call.id
        # Without ids: a stream keeps its prompt, its output only grows, and it never reopens.
        keys = _spelling(record)
        candidates = map(fields, items(record.get("candidates")))
        if self.finished and not all(_finish_reason(one, keys) for one in candidates):
            return False
        before, now = self._call.usage, _read_usage(fields(record.get(keys.usage)), keys)
        if before is None or now is None:
            return True
        return not self._has_other_prompt(record) and (before.output_tokens or 0) <= (now.output_tokens or 0)

    def may_be_another(self, record: Fields) -> bool:
        if not self.finished:
            return False
        if self._call.id:
            return bool(record.get("candidates")) and self._has_other_prompt(record)
        # Some servers give every chunk a finish reason, so that it looks like a reply to an equal prompt.
        blocked = self._call.failure_cause or fields(record.get(_spelling(record).feedback))
        return bool(record.get("candidates") or blocked or not self._call.finish_reason)

    def _has_other_prompt(self, record: Fields) -> bool:
        keys = _spelling(record)
        prompt = count(fields(record.get(keys.usage)).get(keys.prompt))
        return bool(prompt and self._prompt and prompt != count(self._prompt))

    def _read(self, record: Fields) -> None:
        call, keys = self._call, _spelling(record)
        call.id = call.id or name(record.get(keys.id))
        call.model = name(record.get(keys.model)) or call.model
        candidates = items(record.get("candidates"))
        for candidate in candidates:
            candidate = fields(candidate)
            if not (reason := _finish_reason(candidate, keys)):
                self._open_candidates |= {count(candidate.get("index")) or 0}
                continue
            call.finish_reason = reason
            if self._open_candidates:
                self._open_candidates -= {count(candidate.get("index")) or 0}
        if not candidates and (blocked := name(fields(record.get(keys.feedback)).get(keys.block_reason))):
            call.finish_reason, call.failure_cause = blocked, "content_filtered"
        metadata = fields(record.get(keys.usage))
        call.service_tier = name(metadata.get(keys.tier)) or call.service_tier
        # An earlier chunk's figure leaves out whatever this one added.
        if (usage := _read_usage(metadata, keys)) or candidates:
            call.usage, self._prompt = usage, metadata.get(keys.prompt)
            call.multi_pass = bool(count(metadata.get(keys.tool_prompt)))
        self.finished = not self._open_candidates and bool(call.finish_reason or not self._streaming)


def _spelling(record: Fields) -> _Keys:
    return _PYTHON if "usage_metadata" in record or "model_version" in record else _WIRE


def _finish_reason(candidate: Fields, keys: _Keys) -> str | None:
    reason = name(candidate.get(keys.finish_reason))
    return None if reason == "FINISH_REASON_UNSPECIFIED" else reason


def _read_usage(metadata: Fields, keys: _Keys) -> ModelUsage | None:
    get = metadata.get  # Gemini omits zeros
    prompt, thoughts = count(get(keys.prompt), 0), count(get(keys.thoughts), 0)
    output = total(count(get(keys.candidates), 0), thoughts)
    if prompt == output == 0:  # Vertex sends the object without any count until the last chunk
        return None
    input = total(prompt, count(get(keys.tool_prompt), 0))
    return ModelUsage(True, input, output, count(get(keys.cached), 0), None, thoughts)
