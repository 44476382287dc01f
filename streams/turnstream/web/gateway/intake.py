"""A request's body to records for Kafka, and to the reply that is due once Kafka has them."""

import codecs
import json
import re
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import msgspec
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)

from turnstream.files.events import decode_either
from turnstream.kafka.inputs import Record, record_of
from turnstream.model.decoding import UnknownKind, Unreadable, decode_event
from turnstream.model.events import Event
from turnstream.model.tool_call import ToolCall
from turnstream.settings import Settings
from turnstream.traces import otlp_json, otlp_protobuf
from turnstream.traces.export import Export
from turnstream.traces.nesting import TOO_DEEP, is_too_deep
from turnstream.traces.spans import records_of
from turnstream.web.gateway.bodies import MAX_HELD_BYTES, MAX_ITEMS, MAX_REJECTED, MAX_REPLIES, MAX_VALUES
from turnstream.web.gateway.replies import PostedReply, read_posted

JSON, PROTOBUF = "application/json", "application/x-protobuf"

_encode = msgspec.json.Encoder().encode
# Each item of a list comes with one of these: a comma, or the tag of resources, spans or attributes, in its
# short or its long spelling.
_SEPARATORS = {JSON: (b",",), PROTOBUF: (b"\x0a\x8a", b"\x12\x92", b"\x4a\xca")}
_LINE = re.compile(rb"\S[^\r\n]*")
_decode_one = msgspec.json.Decoder(msgspec.Raw).decode
_decode_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_reply = msgspec.json.Decoder(PostedReply).decode


class ReadBody(NamedTuple):
    records: list[Record]
    accepted: int
    rejected: int
    status: int
    reply: bytes


class BodyReader:
    """Its methods raise `Unreadable` for a body of which nothing can be taken."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def traces(self, body: bytes, media_type: str) -> ReadBody:
        _limit_values(body, media_type)
        export = Export(self._settings.trace_labels, MAX_ITEMS)
        (otlp_protobuf if media_type == PROTOBUF else otlp_json).read(body, export)
        records: list[Record] = []
        room = MAX_HELD_BYTES
        for key, value in records_of(export.traces):
            records.append((self._settings.spans_topic, key, value))
            if (room := room - len(value)) < 0:  # a resource's labels are written with each of its calls
                raise Unreadable("export: expected fewer spans with such long labels", reason="too_large")
        response = ExportTraceServiceResponse()
        if rejected := export.rejected.total():
            response.partial_success.rejected_spans = rejected
            response.partial_success.error_message = "; ".join(export.rejected)
        reply = response.SerializeToString() if media_type == PROTOBUF else _encode(MessageToDict(response))
        return ReadBody(records, sum(map(len, export.traces.values())), rejected, 200, reply)

    def events(self, body: bytes, media_type: str) -> ReadBody:
        _limit_values(body, media_type)
        records: list[Record] = []
        rejected: list[dict[str, object]] = []
        for index, raw in enumerate(_items(body)):
            try:
                item = _decode_item(bytes(raw))
            except Unreadable as problem:
                rejected.append({"index": index, "reason": problem.reason, "detail": problem.detail})
            except UnknownKind:
                rejected.append({"index": index, "reason": "invalid", "detail": "kind: expected a known one"})
            else:
                records.append(record_of(self._settings, item))
            if len(rejected) > MAX_REJECTED:  # a bad event is far slower to read than a good one
                first = f"the first is at index {rejected[0]['index']} ({rejected[0]['detail']})"
                raise Unreadable(f"body: over {MAX_REJECTED:,} events are bad, so none was taken; {first}")
        reply = _encode({"accepted": len(records), "rejected": rejected})
        return ReadBody(records, len(records), len(rejected), 400 if rejected and not records else 200, reply)

    def replies(self, body: bytes, media_type: str) -> ReadBody:
        _limit_values(body, media_type)
        if len(items := _items(body)) > MAX_REPLIES:
            raise Unreadable(f"body: expected at most {MAX_REPLIES:,} replies", reason="too_large")
        records: list[Record] = []
        receipts: list[object] = []
        rejected, room = 0, MAX_ITEMS
        for raw in items:
            try:
                posted = _decode_posted(bytes(raw))
                if (room := room - len(posted.records)) < 0:
                    break
                events, receipt = read_posted(posted)
                # Decoding them checks the limits that any producer's events have.
                records += [record_of(self._settings, decode_event(_encode(one))) for one in events]
            except Unreadable as problem:
                rejected += 1
                receipts.append({"rejected": problem.detail})
            except (ValueError, TypeError, AttributeError) as fault:  # its message could quote the reply
                rejected += 1
                receipts.append({"rejected": f"reply: cannot be read ({type(fault).__name__})"})
            else:
                receipts.append(receipt)
                room -= len(events)
        if room < 0:
            raise Unreadable(f"body: expected at most {MAX_ITEMS:,} records and calls", reason="too_large")
        return ReadBody(records, len(items) - rejected, rejected, 200, _encode({"replies": receipts}))


def _decode_posted(raw: bytes) -> PostedReply:
    if is_too_deep(raw):
        raise Unreadable(f"reply: {TOO_DEEP}")
    try:
        return _decode_reply(raw)
    except msgspec.ValidationError as error:  # its first words may quote a value
        field = str(error).rpartition(" - at ")[2] if " - at " in str(error) else ""
        raise Unreadable(f"{field.strip('`$.') or 'reply'}: expected what the client sends") from None
    except ValueError:
        raise Unreadable("reply: expected JSON") from None


def _limit_values(body: bytes, media_type: str) -> None:
    """Before parsing, since an empty value takes two bytes in the body and thirty times that in memory."""
    if len(body) > MAX_VALUES and any(
        sum(map(body.count, one)) > MAX_VALUES for one in _SEPARATORS[media_type]
    ):
        raise Unreadable(f"body: expected at most {MAX_VALUES:,} values", reason="too_large")


def _items(body: bytes) -> Sequence[bytes | msgspec.Raw]:
    """Of an array, of one object however it is laid out, or of JSON Lines."""
    body = body.removeprefix(codecs.BOM_UTF8).strip()
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise Unreadable("body: expected UTF-8, got UTF-16")
    items: Sequence[bytes | msgspec.Raw]
    if body.startswith(b"["):
        items = _array_items(body)
    else:
        try:
            items = [_decode_one(body)]
        except (msgspec.DecodeError, RecursionError):
            items = [line[0] for line in islice(_LINE.finditer(body), MAX_ITEMS + 1)]
    if len(items) > MAX_ITEMS:
        raise Unreadable(f"body: expected at most {MAX_ITEMS:,} events", reason="too_large")
    return items


def _array_items(body: bytes) -> Sequence[bytes | msgspec.Raw]:
    if is_too_deep(body):
        raise Unreadable(f"body: {TOO_DEEP}")
    try:
        return _decode_array(body)
    except msgspec.DecodeError as error:
        try:  # it refuses NaN and half a surrogate pair, which must not cost the other events
            return [json.dumps(item).encode() for item in json.loads(body)[: MAX_ITEMS + 1]]
        except ValueError:
            raise Unreadable(f"body: expected a JSON array ({error})") from None


def _decode_item(raw: bytes) -> Event | ToolCall:
    if is_too_deep(raw):
        raise Unreadable(f"record: {TOO_DEEP}")
    return decode_either(raw)


def problem_reply(why: str, media_type: str) -> bytes:
    """A `google.rpc.Status`, which is what OTLP asks for. Its code is optional."""
    if media_type != PROTOBUF:
        return _encode({"message": why})
    # That message is in no package that we need, and this one also has its text in field 2.
    return ExportTracePartialSuccess(error_message=why).SerializeToString()
