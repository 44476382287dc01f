"""Gemini's `generateContent` and Live API, on Google AI and on Vertex."""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise, takewhile

from turnstream.model.events import ModelUsage
from turnstream.model.times import to_millis
from turnstream.providers.billing import UNKNOWN, add_context, add_units
from turnstream.providers.calls import CallReader
from turnstream.providers.consistency import after_running, highest
from turnstream.providers.fields import NOTHING, Fields, camel, count, fields, items, name
from turnstream.providers.gemini_usage import add_token_units, read_tier, read_usage

_LIVE_MEMBERS = ("serverContent", "setupComplete", "toolCall", "sessionResumptionUpdate", "goAway")
# These are billed once for a prompt that searched, and later ones for each query.
_SEARCH_BY_PROMPT = ("gemini-1.", "gemini-2.")
_NUMBERED_REASONS = {0: None, 1: "STOP", 2: "MAX_TOKENS", 3: "SAFETY", 4: "RECITATION"}
# A reply is continued when its request reaches the model's limit on output.
_LEAST_OUTPUT_LIMIT = 8192
_WRITTEN = ("functionCall", "inlineData", "executableCode")


class Gemini(CallReader):
    """A chunk looks just like a response, so only its candidates' finish reasons tell which it is."""

    _open_candidates: frozenset[int] = frozenset()
    _prompt: int | None = None
    _running: ModelUsage | None = None
    _metadata: Fields = NOTHING
    _searches = _map_searches = _retrievals = 0
    # The SDK went on with another request, and added up the usage of both.
    _joined = False
    # The server has offered a token with which to go on in another request.
    _can_resume = False
    _has_thoughts = False

    @staticmethod
    def recognises(record: Fields) -> bool:
        # LangChain's messages have a `usage_metadata` too.
        if "response_metadata" in record or "input_tokens" in _metadata(record):
            return False
        members = ("usageMetadata", "usage_metadata", "candidates", "promptFeedback", "prompt_feedback")
        return any(key in record for key in members + _LIVE_MEMBERS)

    @staticmethod
    def is_filler(record: Fields) -> bool:
        """Of a Live session's messages, only those with usage or the end of a reply tell anything."""
        if (
            "candidates" in record
            or _metadata(record)
            or not any(camel(record, key) is not None for key in _LIVE_MEMBERS)
        ):
            return False
        return not camel(fields(camel(record, "serverContent")), "turnComplete")

    @staticmethod
    def id_of(record: Fields) -> str | None:
        return name(camel(record, "responseId"))

    def continues_with(self, record: Fields) -> bool:
        if not self.recognises(record):
            return not self.finished
        if (self._streaming or self._can_resume) and not self.finished:
            return True
        if self.finished and record.get("candidates") and self._has_other_origin(record):
            return False
        if self.id_of(record) or self._call.id:
            return self.id_of(record) == self._call.id or self.adopts(record)
        # Without ids: a stream keeps its prompt, its output only grows, and it never reopens.
        if self.finished and not all(map(_finish_reason, _candidates(record))):
            return False
        growth = self._growth(record)
        return growth is None or (growth >= 0 and not self._has_other_prompt(record))

    def adopts(self, record: Fields) -> bool:
        if self.finished:
            return self._streaming and not record.get("candidates") and not self._has_other_prompt(record)
        if self._streaming or self._can_resume:
            return True
        return (self._growth(record) or 0) > 0 and not self._has_other_prompt(record)

    def may_be_another(self, record: Fields) -> bool:
        if not self.finished:  # no chunk marks a stream's start, so in a file this may be a retry
            return not self._streaming and self._has_other_id(record)
        if self._call.id:
            return bool(record.get("candidates")) and self._has_other_prompt(record)
        # Some servers give every chunk a finish reason, so that it looks like a reply to an equal prompt.
        blocked = self._call.failure_cause or fields(camel(record, "promptFeedback"))
        return bool(record.get("candidates") or blocked or not self._call.finish_reason)

    def _growth(self, record: Fields) -> int | None:
        before, now = self._running, read_usage(_metadata(record), has_text=False)
        return (now.output_tokens or 0) - (before.output_tokens or 0) if before and now else None

    def _has_other_prompt(self, record: Fields) -> bool:
        prompt = count(camel(_metadata(record), "promptTokenCount"))
        return bool(prompt and self._prompt and prompt != self._prompt)

    def _has_other_origin(self, record: Fields) -> bool:
        call, model, created = self._call, name(camel(record, "modelVersion")), _created(record)
        return any(
            now and before and now != before for now, before in ((model, call.model), (created, call.created))
        )

    def _read(self, record: Fields) -> None:
        call, candidates, metadata = self._call, _candidates(record), _metadata(record)
        if self._was_fed:
            self._joined |= (self._can_resume or self._has_other_id(record)) and self._has_other_prompt(
                record
            )
        elif not self._streaming:
            self._joined = _may_be_joined(record, candidates)
        call.id = call.id or self.id_of(record)
        call.model = name(camel(record, "modelVersion")) or call.model
        call.created = call.created or _created(record)
        for candidate in candidates:
            self._follow(candidate)
        if not candidates and (
            blocked := name(camel(fields(camel(record, "promptFeedback")), "blockReason"))
        ):
            call.finish_reason, call.failure_cause = blocked, "content_filtered"
        if history := items(camel(record, "automaticFunctionCallingHistory")):
            call.unseen = _earlier_requests(history)
        call.service_tier = read_tier(metadata) or call.service_tier
        # An earlier chunk's figure leaves out whatever this one added.
        usage = read_usage(metadata, self._has_text)
        if usage and self._has_thoughts and usage.output_tokens == 0:
            usage = read_usage(metadata, has_text=True)
        if usage or (candidates and (not self.finished or any(map(_writes, candidates)))):
            call.usage = after_running(self._running, usage) if self._running else usage
            self._running = highest(self._running, usage)
            self._prompt = count(camel(metadata, "promptTokenCount"))
            self._metadata = metadata
            first_prompt = getattr(camel(record, "usageMetadata"), "initial_prompt_token_count", None)
            self._joined |= first_prompt not in (None, self._prompt)
        finished = not self._open_candidates and bool(call.finish_reason or not self._streaming)
        if finished:
            self._bill()
        self.finished = finished

    def _follow(self, candidate: Fields) -> None:
        if not self._has_text:
            self._has_text = _writes(candidate)
            self._has_thoughts |= any(one.get("text") for one in _parts(candidate))
        self._can_resume |= bool(camel(candidate, "continuationToken"))
        if grounding := fields(camel(candidate, "groundingMetadata")):
            searches = _queries(grounding, "webSearchQueries") + _queries(grounding, "imageSearchQueries")
            self._searches = max(self._searches, searches)
            self._retrievals = max(self._retrievals, _queries(grounding, "retrievalQueries"))
            self._map_searches |= any(
                fields(one).get("maps") for one in items(camel(grounding, "groundingChunks"))
            )
        index = count(candidate.get("index")) or 0
        if reason := _finish_reason(candidate):
            self._call.finish_reason = reason
            self._open_candidates -= {index}
        else:
            self._open_candidates |= {index}

    def _bill(self) -> None:
        call = self._call
        call.billed_units = None
        call.multi_pass = self._joined or bool(count(camel(self._metadata, "toolUsePromptTokenCount")))
        add_token_units(call, self._metadata)
        if self._searches:
            by_prompt = any(family in (call.model or "") for family in _SEARCH_BY_PROMPT)
            add_units(call, "web_searches", 1 if by_prompt else self._searches)
        add_units(call, "map_searches", self._map_searches)
        add_units(call, "retrieval_queries", self._retrievals)
        if camel(self._metadata, "trafficType"):  # only Vertex says it, and its prices differ by region
            add_context(call, "region", UNKNOWN)
        if self._joined:  # a long prompt has its own price, and the sum hides which prompts were long
            add_context(call, "requests", "joined")

    def _so_far(self) -> ModelUsage | None:
        return self._running


def _queries(grounding: Fields, key: str) -> int:
    return len({one for one in items(camel(grounding, key)) if one and isinstance(one, str)})


def _metadata(record: Fields) -> Fields:
    return fields(camel(record, "usageMetadata"))


def _created(record: Fields) -> int | None:
    """In seconds since 1970. Only Vertex says it."""
    if not (stated := camel(record, "createTime")):
        return None
    try:
        moment = datetime.fromisoformat(str(stated))
    except ValueError:
        return None
    return to_millis(moment) // 1000 if moment.tzinfo else None


def _candidates(record: Fields) -> list[Fields]:
    return [fields(one) for one in items(record.get("candidates"))]


def _parts(candidate: Fields) -> list[Fields]:
    return [fields(one) for one in items(fields(candidate.get("content")).get("parts"))]


def _writes(candidate: Fields) -> bool:
    return any(
        not one.get("thought") and (one.get("text") or any(camel(one, key) for key in _WRITTEN))
        for one in _parts(candidate)
    )


def _may_be_joined(record: Fields, candidates: list[Fields]) -> bool:
    """Saved as JSON, an SDK's reply loses the mark of a sum, but still has each request's parts."""
    metadata = camel(record, "usageMetadata")
    if not (("usage_metadata" in record or "sdkHttpResponse" in record) and isinstance(metadata, dict)):
        return False
    usage = read_usage(metadata, has_text=False)
    is_long = usage is not None and (usage.output_tokens or 0) > _LEAST_OUTPUT_LIMIT
    # One request gives its thoughts, and then its text.
    return any(
        is_long
        or (before.get("text") and after.get("text") and (after.get("thought") or not before.get("thought")))
        for candidate in candidates
        for before, after in pairwise(_parts(candidate))
    )


def _finish_reason(candidate: Fields) -> str | None:
    stated = camel(candidate, "finishReason")
    if type(stated) is int:  # as protobuf's `to_dict` writes it
        return _NUMBERED_REASONS.get(stated, "OTHER")
    reason = name(stated)
    return None if reason == "FINISH_REASON_UNSPECIFIED" else reason


def _earlier_requests(history: Sequence[object]) -> int:
    """The SDK's history is the caller's messages, and then each round of function calls that it answered."""

    def answers(content: Fields) -> bool:
        return any(camel(fields(part), "functionResponse") for part in items(content.get("parts")))

    rounds = takewhile(lambda one: one.get("role") == "model" or answers(one), map(fields, reversed(history)))
    return sum(map(answers, rounds))
