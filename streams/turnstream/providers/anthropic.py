"""Anthropic's Messages API, also as Bedrock's InvokeModel and Vertex serve it."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from turnstream.model.events import ModelUsage
from turnstream.providers.anthropic_usage import (
    FOREIGN,
    INPUTS,
    MEMBERS,
    STATED,
    note_refusal,
    read_counts,
    read_usage,
    refusal_billing,
)
from turnstream.providers.billing import add_context, add_units
from turnstream.providers.calls import Call, CallReader
from turnstream.providers.consistency import agreed
from turnstream.providers.fields import NOTHING, Fields, count, fields, items, name
from turnstream.providers.shapes import has_only_counts

_EVENTS = ("message_start", "message_delta", "message_stop", "ping", "error")
_BLOCK_EVENTS = ("content_block_start", "content_block_delta", "content_block_stop")
_COUNTS = frozenset(MEMBERS) - {*FOREIGN, *STATED}
_BEDROCK_METRICS = {
    "input_tokens": "inputTokenCount",
    "output_tokens": "outputTokenCount",
    "cache_read_input_tokens": "cacheReadInputTokenCount",
    "cache_creation_input_tokens": "cacheWriteInputTokenCount",
}


class Anthropic(CallReader):
    # A stream's usage so far. It stays empty if the stream's start was missed.
    _usage: Fields = NOTHING
    # The counts that fell, or that two parts of the reply disagree on.
    _in_doubt: frozenset[str] = frozenset()
    _server_tools: frozenset[str] = frozenset()
    _several_passes = False
    # The reason and details of a refusal.
    _refusal: Fields = NOTHING
    # How the refusal of each model that a fallback replaced is billed, in order.
    _declined: tuple[str, ...] = ()

    @staticmethod
    def recognises(record: Fields) -> bool:
        if (kind := record.get("type")) == "message":  # so is an item of OpenAI's output
            return "usage" in record or "stop_reason" in record
        if kind is not None:
            return kind in _EVENTS or kind in _BLOCK_EVENTS
        usage = fields(record.get("usage"))
        # OpenAI's Responses API and several frameworks have the same names with another meaning.
        return "input_tokens" in usage and "object" not in record and has_only_counts(record, usage, _COUNTS)

    @staticmethod
    def is_filler(record: Fields) -> bool:
        return record.get("type") == "ping"

    @staticmethod
    def id_of(record: Fields) -> str | None:
        return name(fields(record.get("message") or record).get("id"))

    def needs(self, data: bytes) -> bool:
        return not self._has_text or b'"message_' in data or b'tool_use"' in data or b'"error"' in data

    def continues_with(self, record: Fields) -> bool:
        if record.get("type") == "message_start":  # some bridges send it twice
            is_fresh = not (self._has_text or self._call.finish_reason or self.closed)
            return is_fresh and self._call.id is not None and self.id_of(record) == self._call.id
        return record.get("type") not in ("message", None)

    def adopts(self, record: Fields) -> bool:
        return not self.finished and self.continues_with(record)

    def _read(self, record: Fields) -> None:
        match record.get("type"):
            case "message" | None:
                self._read_message(record)
                # Only a stream's snapshot has a null here, and its output count is a placeholder.
                if record.get("stop_reason", "") is None:
                    self._begin(record)
                    self.closed = True
                else:
                    self._settle(fields(record.get("usage")))
            case "message_start":
                message = fields(record.get("message"))
                self._read_message(message)
                self._begin(message)
            case "content_block_start":
                self._note_blocks([record.get("content_block")])
            case "content_block_delta" if not self._has_text:
                delta = fields(record.get("delta"))
                self._has_text = bool(delta.get("text") or delta.get("thinking") or delta.get("partial_json"))
            case "message_delta":
                self._note_stop(fields(record.get("delta")))
                self._overwrite(_present(record.get("usage")))
            case "message_stop":
                self._add_metrics(fields(record.get("amazon-bedrock-invocationMetrics")))
                self.closed = True
                if self._usage.get("output_tokens") is not None:
                    self._settle(self._trusted())

    def _read_message(self, message: Fields) -> None:
        call = self._call
        call.id, call.model = name(message.get("id")), name(message.get("model"))
        call.finish_reason = None
        self._note_stop(message)
        self._note_blocks(items(message.get("content")))

    def _note_stop(self, message: Fields) -> None:
        reason = name(message.get("stop_reason"))
        self._call.finish_reason = reason or self._call.finish_reason
        if reason == "refusal":
            self._refusal = {"stop_reason": reason}
            if "stop_details" in message:  # without its explanation, which may repeat content
                category = name(fields(message.get("stop_details")).get("category"))
                self._refusal = {"stop_reason": reason, "stop_details": {"category": category}}

    def _begin(self, message: Fields) -> None:
        usage = _present(message.get("usage"))
        # A reply to a program's tool call is whole already. Any other's output count is a placeholder.
        self._usage = usage if self._call.finish_reason else usage | {"output_tokens": None}
        self._call.service_tier = name(usage.get("service_tier"))
        add_context(self._call, "speed", usage.get("speed"))

    def _note_blocks(self, blocks: Iterable[object]) -> None:
        for block in map(fields, blocks):
            self._has_text |= fields(block.get("caller")).get("type") == "direct"
            if block.get("text") or block.get("thinking"):
                self._has_text = True
            elif (kind := block.get("type")) in ("server_tool_use", "mcp_tool_use"):
                self._several_passes = True
                if kind == "server_tool_use" and (tool := name(block.get("name"))):
                    self._server_tools |= {"code_execution" if tool.endswith("code_execution") else tool}
            elif kind == "fallback":
                self._declined += (refusal_billing(block.get("trigger")),)

    def _overwrite(self, latest: dict[str, Any]) -> None:
        """A delta's counts are cumulative, so a 0 in place of more is a placeholder."""
        if not (before := self._usage):
            return
        now = {**before, **latest}
        if latest.get("iterations"):
            pass
        elif _cache_of(before) and count(now.get("input_tokens")) == _input_of(before):
            now |= {key: before[key] for key in INPUTS if key in before}  # a bridge's sum of all three
        elif _input_of(now) >= _input_of(before):
            if _cache_of(now) < _cache_of(before):
                self._in_doubt |= set(INPUTS)
        else:
            now |= {key: before[key] for key in INPUTS if key in before and not count(now[key])}
            if _input_of(now) < _input_of(before):
                self._in_doubt |= set(INPUTS)
        # Input that grew was read again. Some gateways start from 0 and tell only at the end.
        self._several_passes |= 0 < _input_of(before) < _input_of(now)
        output, earlier = count(now.get("output_tokens")), count(before.get("output_tokens"))
        if earlier and output == 0:
            now["output_tokens"] = earlier
        elif earlier and output and output < earlier:
            self._in_doubt |= {"output_tokens"}
        for key in ("total_tokens", "prompt_tokens"):
            if key not in latest:
                now.pop(key, None)
        self._usage = now

    def _add_metrics(self, metrics: Fields) -> None:
        for key, other in _BEDROCK_METRICS.items():
            if self._usage and (stated := metrics.get(other)) is not None:
                if (value := agreed(self._usage.get(key), stated)) is None:
                    self._in_doubt |= set(INPUTS) if key in INPUTS else {key}
                else:
                    self._usage = {**self._usage, key: value}

    def _trusted(self) -> Fields:
        return {key: value for key, value in self._usage.items() if key not in self._in_doubt}

    def _settle(self, usage: Fields) -> None:
        # Only a program's tool call truly uses nothing. The model's own has input, and so output too.
        reason = self._call.finish_reason
        if _input_of(usage):
            has_output = reason == "tool_use"
        else:
            has_output = reason not in ("tool_use", "pause_turn", None)
        call = read_usage(self._call, usage, self._has_text or has_output)
        note_refusal(call, self._refusal)
        # Unless each attempt that declined wrote nothing, the blocks cannot be matched with them.
        if len(declined := [one for one in call.passes if one.price_context]) == len(self._declined):
            for attempt, billing in zip(declined, self._declined, strict=True):
                add_context(attempt, "refusal", billing)
        if self._several_passes and not usage.get("iterations"):
            call.multi_pass = True
        tools = self._server_tools
        if "web_search" in tools and not usage.get("server_tool_use"):
            add_units(call, "unread_units", 1)
        # Its container is billed by the hour, except beside the web tools.
        if "code_execution" in tools and tools.isdisjoint(("web_search", "web_fetch")):
            add_units(call, "code_executions", 1)
        self.finished = self.closed = True

    def _so_far(self) -> ModelUsage | None:
        usage = read_counts(Call(), self._trusted(), has_text=True).usage
        return usage and replace(usage, reasoning_output_tokens=None)


def _present(usage: object) -> dict[str, Any]:
    members = fields(usage)
    return {key: value for key in MEMBERS if (value := members.get(key)) is not None}


def _cache_of(usage: Fields) -> int:
    return _input_of(usage) - (count(usage.get("input_tokens")) or 0)


def _input_of(usage: Fields) -> int:
    return sum(count(usage.get(key)) or 0 for key in INPUTS)
