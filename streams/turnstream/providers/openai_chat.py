"""OpenAI's Chat Completions, legacy completions and embeddings, and servers compatible with them."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from turnstream.model.events import ModelUsage
from turnstream.providers.billing import add_units
from turnstream.providers.calls import CallReader
from turnstream.providers.consistency import after_running, highest
from turnstream.providers.fields import Fields, count, fields, items, name
from turnstream.providers.openai_usage import CHAT, read_usage
from turnstream.providers.shapes import is_embedding, is_one_reply

# Beside `content`.
_WRITTEN = (
    *("tool_calls", "function_call", "refusal", "audio", "images"),
    *("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks"),
)
# A reply that ends so has output, though it may show none.
_REASONS_AFTER_OUTPUT = ("length", "tool_calls", "function_call")
# Two searches that each begin with fixed text are quicker than one with alternatives.
_has_usage = re.compile(rb'usage"\s*:\s*\{').search
_has_reason = re.compile(rb'_reason"\s*:\s*"').search


class OpenAIChat(CallReader):
    _unfinished_choices: frozenset[int] = frozenset()
    _finished_choices: frozenset[int] = frozenset()
    _running: ModelUsage | None = None
    _chunks = _chunks_with_role = _counted_writes = 0
    # Usage that came after the last text, but before the finish reason.
    _early_usage: Fields | None = None
    _searched = False

    @staticmethod
    def recognises(record: Fields) -> bool:
        if "choices" in record or is_embedding(record):
            return True
        usage = fields(record.get("usage"))
        return "prompt_tokens" in usage and is_one_reply(record, usage)

    @staticmethod
    def is_filler(record: Fields) -> bool:
        # Azure's content filter reports in chunks that have no id.
        return record.get("id") == "" and not record.get("usage") and record.get("object") == ""

    @staticmethod
    def id_of(record: Fields) -> str | None:
        return name(record.get("id"))

    def needs(self, data: bytes) -> bool:
        if not self._has_text or self._running or b'"error"' in data or b"url_citation" in data:
            return True
        return bool(_has_usage(data) or _has_reason(data))

    def continues_with(self, record: Fields) -> bool:
        if "error" in record and "choices" not in record:
            return not self.finished
        choices = _choices(record)
        if not _is_chunk(record, choices):  # unless it is such a server's last chunk
            return not self.finished and self._call.id is not None and self.id_of(record) == self._call.id
        if _usage(record, choices):
            return True
        # A chunk of usage need not be the last.
        goes_on = not self._finished_choices and self._call.id and self.id_of(record) == self._call.id
        if goes_on and not (self._unfinished_choices and _has_role(choices)):
            return True
        if self.finished and self._call.usage and _writes(choices):
            return False
        # Some servers repeat ids and some repeat the role, so neither alone marks a new stream.
        return not _has_role(choices) or (self._call.id is not None and not self.finished)

    def adopts(self, record: Fields) -> bool:
        choices = _choices(record)
        if not (self._chunks and _is_chunk(record, choices)):
            return False
        if self.finished:
            return not (_writes(choices) or (_has_role(choices) and not _usage(record, choices)))
        # A role opens a stream, unless this server puts one in every chunk.
        return not _has_role(choices) or (self._streaming and self._chunks_with_role == self._chunks)

    def may_be_another(self, record: Fields) -> bool:
        if not self._has_other_id(record):
            # Where neither a role nor a reason marks a stream's ends, text after usage may be another's.
            is_unmarked = self._unfinished_choices and not (self._chunks_with_role or self._streaming)
            return bool(is_unmarked and self.finished and _writes(_choices(record)))
        if self.finished:  # the closing chunk of this stream, or all that was saved of another
            return self._call.usage is not None and not self._streaming
        # Where no role marks a stream's start, a new id may be one.
        return not (self._chunks_with_role or self._streaming)

    def _read(self, record: Fields) -> None:
        call = self._call
        call.id = call.id or name(record.get("id"))
        call.model = name(record.get("model")) or call.model
        call.service_tier = name(record.get("service_tier")) or call.service_tier
        call.created = call.created or record.get("created")
        choices = _choices(record)
        usage = _usage(record, choices)
        writes = False
        for choice in choices:
            said = _said(choice)
            writes = writes or _has_output(choice, said)
            self._searched = self._searched or _used_tools(said)
        self._has_text |= writes
        if self._streaming or _is_chunk(record, choices):
            self._follow(choices)
            # A running figure comes beside unfinished choices; the last chunk has none.
            if choices or usage:
                self.finished = not self._unfinished_choices if choices else True
            self._counted_writes += bool(writes and usage.get(CHAT.output))
            if writes or usage:
                self._early_usage = usage if self._has_text and not (writes or self.finished) else None
            elif self.finished and self._early_usage:
                usage = self._early_usage
        else:
            call.finish_reason = _finish_reason(choices[0]) if choices else None
            self.finished = self.closed = True
        if call.finish_reason == "error":
            call.failure_cause = "provider_error"
        # Some bridges send zeros after the true figure.
        if usage and not (call.usage and not usage.get(CHAT.input) and not usage.get(CHAT.output)):
            self._count(usage, is_embedding(record))
        if not self.finished:
            call.usage = None

    def _count(self, usage: Fields, embeds: bool) -> None:
        call = self._call
        if embeds:  # it has input and no output, and some servers give only the total
            tokens = usage.get(CHAT.input) or usage.get("total_tokens") or None
            usage = {key: usage.get(key) for key in usage} | {CHAT.input: tokens, CHAT.output: 0}
        elif self._running and _has_only_output(usage):  # some bridges state the input in the first chunk
            stated = {CHAT.input: self._running.input_tokens, "total_tokens": None}
            usage = {key: usage.get(key) for key in usage} | stated
        reason = call.finish_reason
        # No call of this API is free, and an unfinished stream's 0 is only its count so far.
        has_output = self._has_text or reason in _REASONS_AFTER_OUTPUT or bool(self._chunks and not reason)
        read_usage(call, usage, CHAT, has_output or not (embeds or usage.get(CHAT.input)))
        # Some servers count each chunk alone, so that the last figure is not the stream's.
        if call.usage and (call.usage.output_tokens or 0) < self._counted_writes:
            call.usage = replace(call.usage, output_tokens=None)
        if self._chunks:
            earlier, self._running = self._running, highest(self._running, call.usage)
            call.usage = after_running(earlier, call.usage) if earlier else call.usage
        if self._searched and "web_searches" not in (call.billed_units or ()):
            add_units(call, "other_tool_calls", 1)

    def _so_far(self) -> ModelUsage | None:
        return self._running

    def _follow(self, choices: Sequence[Fields]) -> None:
        self._chunks += 1
        self._chunks_with_role += _has_role(choices)
        for choice in choices:
            index = count(choice.get("index")) or 0
            if reason := _finish_reason(choice):
                self._call.finish_reason = reason
                self._finished_choices |= {index}
                self._unfinished_choices -= {index}
            elif index not in self._finished_choices:
                self._unfinished_choices |= {index}


def _choices(record: Fields) -> list[Fields]:
    return [*map(fields, items(record.get("choices")))]


def _usage(record: Fields, choices: Sequence[Fields]) -> Fields:
    usage = record.get("usage") or fields(record.get("x_groq")).get("usage")
    # Of several choices, each has only its own share.
    if not usage and len(choices) == 1 and not choices[0].get("index"):
        usage = choices[0].get("usage")
    return fields(usage)


def _has_only_output(usage: Fields) -> bool:
    return not usage.get(CHAT.input) and usage.get("total_tokens") in (None, usage.get(CHAT.output))


def _finish_reason(choice: Fields) -> str | None:
    reason = name(choice.get("finish_reason"))
    return None if reason == "null" else reason


def _said(choice: Fields) -> Fields:
    return fields(choice.get("message") or choice.get("delta"))


def _writes(choices: Sequence[Fields]) -> bool:
    return any(_has_output(one, _said(one)) for one in choices)


def _has_output(choice: Fields, said: Fields) -> bool:
    return bool(choice.get("text") or said.get("content")) or any(map(said.get, _WRITTEN))


def _has_role(choices: Sequence[Fields]) -> bool:
    return any(fields(one.get("delta")).get("role") for one in choices)


def _used_tools(said: Fields) -> bool:
    """Whether the server searched or ran something, for which it may charge."""
    if notes := said.get("annotations"):
        for note in items(notes):
            if fields(note).get("type") == "url_citation":
                return True
    return bool(said.get("executed_tools"))


def _is_chunk(record: Fields, choices: Sequence[Fields]) -> bool:
    """Some servers call a chunk a completion, and some put a `delta` beside a whole response's message."""
    kind = record.get("object")
    if kind == "chat.completion.chunk" or (kind != "chat.completion" and record.get("choices") == []):
        return True
    for choice in choices:
        if "delta" in choice and not (choice.get("message") and choice.get("finish_reason")):
            return True
        if kind == "text_completion" and not (choice.get("finish_reason") and record.get("usage")):
            return True
    return False
