"""OTLP in JSON. A value stays unparsed unless its attribute is wanted."""

import binascii
import codecs
import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from turnstream.model.decoding import Unreadable
from turnstream.traces.attributes import AllowList
from turnstream.traces.export import Export
from turnstream.traces.nesting import TOO_DEEP, is_too_deep
from turnstream.traces.spans import Span
from turnstream.traces.work import Library

_FAILED = (2, "STATUS_CODE_ERROR")
_NOT_AN_ID = b"?"
# An escaped backslash or a whole surrogate pair, in group 1; else half a pair.
_ESCAPES = re.compile(rb"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)


class _Message(Struct, rename="camel", gc=False):
    pass


class _Attribute(_Message):
    key: str = ""
    value: Raw = Raw(b"null")


class _Status(_Message):
    code: int | float | str | None = None


class _Span(_Message):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    name: str | None = None
    start_time_unix_nano: int | float | str | None = None
    end_time_unix_nano: int | float | str | None = None
    attributes: list[_Attribute] | None = None
    status: _Status | None = None


class _Scope(_Message):
    name: str | None = None


class _ScopeSpans(_Message):
    scope: _Scope | None = None
    instrumentation_library: _Scope | None = None
    spans: list[Raw] | None = None


class _Resource(_Message):
    attributes: list[_Attribute] | None = None


class _ResourceSpans(_Message):
    resource: _Resource | None = None
    scope_spans: list[_ScopeSpans] | None = None
    instrumentation_library_spans: list[_ScopeSpans] | None = None  # before OTLP 0.15, and in Tempo


class _Request(_Message):
    resource_spans: list[_ResourceSpans] | None = None
    batches: list[_ResourceSpans] | None = None  # Tempo's name for it


class _Array(_Message):
    values: list["_Value"] | None = None


class _Value(_Message):
    string_value: str | None = None
    int_value: int | float | str | None = None
    double_value: float | str | None = None
    bool_value: bool | None = None
    array_value: _Array | None = None


_decode_requests = msgspec.json.Decoder(_Request | list[_Request]).decode
_decode_members = msgspec.json.Decoder(dict[str, Raw] | list[Raw]).decode
_decode_span = msgspec.json.Decoder(_Span).decode
_decode_value = msgspec.json.Decoder(_Value).decode


def read(body: bytes, export: Export) -> None:
    """Reads one export or a list of them. Raises `Unreadable`, and nothing else, whatever the bytes."""
    allowed = export.allow_list(_plain)
    for request in _requests(body):
        resources = request.resource_spans or request.batches or []
        export.expect("resources", len(resources))
        for of_resource in resources:
            attributes = of_resource.resource.attributes if of_resource.resource else None
            service = allowed.service({one.key: one.value for one in attributes or ()})
            scopes = of_resource.scope_spans or of_resource.instrumentation_library_spans or []
            export.expect("scopes", len(scopes))
            for of_scope in scopes:
                scope = of_scope.scope or of_scope.instrumentation_library
                _read_spans(of_scope.spans or [], Library.of(service, scope and scope.name), allowed, export)


def _requests(body: bytes) -> list[_Request]:
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise Unreadable("export: expected UTF-8, got UTF-16")
    if is_too_deep(body):
        raise Unreadable(f"export: {TOO_DEEP}")
    body = body.removeprefix(codecs.BOM_UTF8)
    try:
        try:
            found = _decode_requests(body)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:  # JavaScript cuts long attributes even in the middle of a character
            body = _ESCAPES.sub(lambda match: match[1] or rb"\ufffd", body)
            found = _decode_requests(body)
        requests: list[_Request] = found if isinstance(found, list) else [found]
        # Say so, or spans in some other layout would vanish with a success.
        if all(one.resource_spans is one.batches is None for one in requests) and _decode_members(body):
            raise Unreadable("export: expected an OTLP export of traces, with `resourceSpans`")
    except UnicodeDecodeError:
        raise Unreadable("export: expected UTF-8") from None
    except msgspec.DecodeError as error:  # it names types, fields and offsets, and never a value
        raise Unreadable(f"export: expected OTLP in JSON ({error})") from None
    return requests


def _read_spans(spans: list[Raw], library: Library, allowed: AllowList, export: Export) -> None:
    export.expect("spans", len(spans))
    for raw in spans:
        try:
            one: _Span = _decode_span(raw)
        except (msgspec.DecodeError, UnicodeDecodeError):
            export.rejected["span: expected the fields and types of an OTLP span, in UTF-8"] += 1
            continue
        span = Span(
            _id(one.span_id),
            _id(one.parent_span_id),
            _micros(one.start_time_unix_nano),
            _micros(one.end_time_unix_nano),
            one.status is not None and one.status.code in _FAILED,
        )
        if export.add(_id(one.trace_id), span):
            allowed.fill(span, one.name, {pair.key: pair.value for pair in one.attributes or ()}, library)


def _id(text: str | None) -> bytes:
    """OTLP says hex, and protobuf's own JSON printer writes base64, which always ends in `=` for an id."""
    if not text:
        return b""
    try:
        return binascii.a2b_base64(text, strict_mode=True) if text[-1] == "=" else binascii.a2b_hex(text)
    except ValueError:
        return _NOT_AN_ID


def _micros(nanos: Any) -> int:
    """0 for no time."""
    try:
        whole = int(nanos or 0)
    except (ValueError, OverflowError):
        return 0
    return whole // 1000 if 0 <= whole < 2**64 else 0


def _plain(encoded: bytes) -> object:
    try:
        value: _Value = _decode_value(encoded)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    if value.string_value is not None:
        return value.string_value or None
    if (whole := value.int_value) is not None:
        return int(whole) if type(whole) is str and whole.isdecimal() and len(whole) < 20 else whole
    if value.array_value and value.array_value.values:
        return value.array_value.values[0].string_value or None
    return value.bool_value if value.double_value is None else value.double_value
