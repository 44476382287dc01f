"""OTLP in protobuf.

OpenTelemetry's own classes would build every event and nested value at once, which takes up to seventy times
the size of the body. So the messages are declared again with only the fields that are read. Spans stay
bytes until each one's turn, and nested values are never opened, however deep they go.
"""

from collections.abc import Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1 import common_pb2 as common
from opentelemetry.proto.resource.v1 import resource_pb2 as resource
from opentelemetry.proto.trace.v1 import trace_pb2 as trace

from turnstream.model.decoding import Unreadable
from turnstream.traces.attributes import AllowList
from turnstream.traces.export import Export
from turnstream.traces.spans import Span
from turnstream.traces.work import Library

_Field = descriptor_pb2.FieldDescriptorProto
_READ: dict[Any, str] = {
    trace.TracesData: "resource_spans",
    trace.ResourceSpans: "resource scope_spans",
    trace.ScopeSpans: "scope spans",
    trace.Span: "trace_id span_id parent_span_id name attributes status "
    "start_time_unix_nano end_time_unix_nano",
    trace.Status: "code",
    resource.Resource: "attributes",
    common.InstrumentationScope: "name",
    common.AnyValue: "string_value bool_value int_value double_value array_value",
    common.ArrayValue: "values",
}
_LEFT_AS_BYTES = {"resource", "spans", "array_value", "values"}
_FAILED = trace.Status.STATUS_CODE_ERROR


def _narrowed() -> dict[str, Any]:
    # proto2, so that a prompt cut in the middle of a character does not cost the span its counts.
    file = descriptor_pb2.FileDescriptorProto(name="read.proto", syntax="proto2")
    for official, names in _READ.items():
        message = file.message_type.add(name=official.DESCRIPTOR.name)
        for name in names.split():
            known = official.DESCRIPTOR.fields_by_name[name]
            label = _Field.LABEL_REPEATED if known.is_repeated else _Field.LABEL_OPTIONAL
            field = message.field.add(name=name, number=known.number, label=label, type=known.type)
            if name in _LEFT_AS_BYTES:
                field.type = _Field.TYPE_BYTES
            elif name == "attributes":  # on the wire, a list of keys and values is a map
                entry = message.nested_type.add(name="AttributesEntry", options={"map_entry": True})
                entry.field.add(name="key", number=1, type=_Field.TYPE_STRING)
                entry.field.add(name="value", number=2, type=_Field.TYPE_BYTES)
                field.type_name = entry.name
            elif known.message_type:
                field.type_name = known.message_type.name
            elif known.enum_type:
                field.type = _Field.TYPE_INT32
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    messages = pool.FindFileByName(file.name).message_types_by_name
    return {name: message_factory.GetMessageClass(kind).FromString for name, kind in messages.items()}


_PARSE = _narrowed()


def read(body: bytes, export: Export) -> None:
    """Raises `Unreadable`, and nothing else, whatever the bytes."""
    allowed = export.allow_list(_plain)
    try:
        resources = _PARSE["TracesData"](body).resource_spans
        export.expect("resources", len(resources))
        for of_resource in resources:
            service = allowed.service(_PARSE["Resource"](of_resource.resource).attributes)
            export.expect("scopes", len(of_resource.scope_spans))
            for of_scope in of_resource.scope_spans:
                _read_spans(of_scope.spans, Library.of(service, of_scope.scope.name), allowed, export)
    except DecodeError:
        raise Unreadable("export: expected an ExportTraceServiceRequest in protobuf") from None


def _read_spans(spans: Sequence[bytes], library: Library, allowed: AllowList, export: Export) -> None:
    export.expect("spans", len(spans))
    for one in map(_PARSE["Span"], spans):
        span = Span(
            one.span_id,
            one.parent_span_id,
            one.start_time_unix_nano // 1000,
            one.end_time_unix_nano // 1000,
            one.status.code == _FAILED,
        )
        if export.add(one.trace_id, span):
            allowed.fill(span, one.name, one.attributes, library)


def _plain(encoded: bytes) -> object:
    value = _PARSE["AnyValue"](encoded)
    held = value.string_value or value.int_value
    if not held and (array := value.array_value):
        items = _PARSE["ArrayValue"](array).values
        held = _PARSE["AnyValue"](items[0]).string_value if items else None
    elif not held:
        held = next((one for _, one in value.ListFields()), None)
    return None if held == "" or type(held) is bytes else held  # bytes are a string that is not UTF-8
