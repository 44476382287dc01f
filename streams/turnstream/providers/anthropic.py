"""Anthropic's Messages API."""

from collections.abc import Iterable
from typing import Any

from turnstream.providers.calls import Call, CallReader, usage_from_parts
from turnstream.providers.fields import NOTHING, Fields, count, fields, items, name, total

_EVENTS = ("message_start", "message_delta", "message_stop", "ping", "error")
_BLOCK_EVENTS = ("content_block_start", "content_block_delta", "content_block_stop")
_SERVER_TOOL_BLOCKS = ("server_tool_use", "mcp_tool_use")
_SERVER_TOOL_COUNTS = ("web_search_requests", "web_fetch_requests")
_INPUTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_MEMBERS = (
    *_INPUTS,
    *("output_tokens", "output_tokens_details", "cache_creation"),
    *("server_tool_use", "service_tier", "iterations"),
)


class Anthropic(CallReader):
    # A stream's usage so far. It stays empty if the stream's start was missed.
    _usage: Fields = NOTHING
    _several_passes = False

    @staticmethod
    def recognises(record: Fields) -> bool:
        if (kind := record.get("type")) is not None:
            return kind == "message" or kind in _EVENTS or kind in _BLOCK_EVENTS
        usage = fields(record.get("usage"))
        # OpenAI's Responses API has the same names with another meaning.
        return "input_tokens" in usage and "input_tokens_details" not in usage and "object" not in record

    @staticmethod
    def is_filler(record: Fields) -> bool:
        return record.get("type") == "ping"

    @staticmethod
    def id_of(record: Fields) -> str | None:
        return name(fields(record.get("message") or record).get("id"))

    def continues_with(self, record: Fields) -> bool:
        return record.get("type") not in ("message", "message_start", None)

    def _read(self, record: Fields) -> None:
        match record.get("type"):
            case "message" | None:
                self._read_message(record)
                self._settle(fields(record.get("usage")))
                # Only a stream's snapshot has a null here, and its output count is a placeholder.
                self.finished = record.get("stop_reason", "") is not None
            case "message_start":
                message = fields(record.get("message"))
                self._read_message(message)
                self._usage = _present(message.get("usage")) | {"output_tokens": None}
            case "content_block_start":
                self._note_blocks([record.get("content_block")])
            case "message_delta":
                reason = name(fields(record.get("delta")).get("stop_reason"))
                self._call.finish_reason = reason or self._call.finish_reason
                self._overwrite(_present(record.get("usage")))
            case "message_stop":
                self._settle(self._usage)
                self.finished = self._usage.get("output_tokens") is not None

    def _read_message(self, message: Fields) -> None:
        call = self._call
        call.id, call.model = name(message.get("id")), name(message.get("model"))
        call.finish_reason = name(message.get("stop_reason"))
        self._note_blocks(items(message.get("content")))

    def _note_blocks(self, blocks: Iterable[object]) -> None:
        for block in blocks:
            if fields(block).get("type") in _SERVER_TOOL_BLOCKS:
                self._several_passes = True

    def _overwrite(self, latest: dict[str, Any]) -> None:
        """A delta's counts are cumulative."""
        if self._usage:
            before, self._usage = self._usage, {**self._usage, **latest}
            # Input that grew was read again. Some gateways start from 0 and tell only at the end.
            if 0 < _input_of(before) < _input_of(self._usage):
                self._several_passes = True

    def _settle(self, usage: Fields) -> None:
        self.closed = True
        call = read_counts(usage, self._call)
        call.service_tier = name(usage.get("service_tier"))
        if listed := usage.get("iterations"):
            iterations = [fields(one) for one in items(listed)]
            left_out = _left_out(usage, iterations)
            call.passes = [read_counts(one, Call(model=name(one.get("model")))) for one in left_out]
            call.multi_pass = len(iterations) - len(left_out) > 1
            call.model = _fallback_model(iterations) or call.model
        elif self._several_passes:
            call.multi_pass = True
        elif tools := usage.get("server_tool_use"):
            call.multi_pass = any(count(fields(tools).get(key)) for key in _SERVER_TOOL_COUNTS)


def read_counts(usage: Fields, call: Call) -> Call:
    """Puts a usage object's counts into `call`."""
    details, by_lifetime = usage.get("output_tokens_details"), usage.get("cache_creation")
    call.usage = usage_from_parts(
        count(usage.get("input_tokens")),
        count(usage.get("output_tokens")),
        count(usage.get("cache_read_input_tokens")),
        count(usage.get("cache_creation_input_tokens")),
        count(fields(details).get("thinking_tokens")) if details else None,
    )
    if by_lifetime:
        call.cache_write_1h_input_tokens = count(fields(by_lifetime).get("ephemeral_1h_input_tokens"))
    return call


def _present(usage: object) -> dict[str, Any]:
    members = fields(usage)
    return {key: value for key in _MEMBERS if (value := members.get(key)) is not None}


def _input_of(usage: Fields) -> int:
    return sum(count(usage.get(key)) or 0 for key in _INPUTS)


def _left_out(usage: Fields, iterations: list[Fields]) -> list[Fields]:
    """The passes that the top-level counts omit: compaction, advisors, and a model that declined."""
    if all(
        total(*(count(one.get(key)) for one in iterations)) == count(usage.get(key))
        for key in ("input_tokens", "output_tokens")
    ):
        return []
    served_by = _fallback_model(iterations)
    return [
        one
        for one in iterations
        if one.get("type") not in ("message", "fallback_message")
        or (served_by and one.get("model") not in (served_by, None))
    ]


def _fallback_model(iterations: list[Fields]) -> str | None:
    return next((name(one.get("model")) for one in iterations if one.get("type") == "fallback_message"), None)
