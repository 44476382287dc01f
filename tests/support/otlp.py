"""Small OTLP exports, in JSON and in protobuf."""

import base64
import json

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

SECRET = "PRIVATE-CONTENT"
JSON, PROTOBUF = "application/json", "application/x-protobuf"
EPOCH_SECONDS = 1_790_000_000
_IDS = ("traceId", "spanId", "parentSpanId")


def trace_id(number):
    return f"{number:032x}"


def span(id, parent=0, attributes=None, *, trace=1, during=None, name=SECRET, failed=False):
    """Unless `during` gives its start and end in seconds, it overlaps no span with another id."""
    start, end = during or (id, id + 0.5)
    return {
        "traceId": trace_id(trace),
        "spanId": f"{id:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": name,
        "startTimeUnixNano": str(EPOCH_SECONDS * 10**9 + round(start * 1e9)),
        "endTimeUnixNano": str(EPOCH_SECONDS * 10**9 + round(end * 1e9)),
        "attributes": key_values({"gen_ai.input.messages": SECRET, **(attributes or {})}),
        "events": [{"name": SECRET, "attributes": key_values({"exception.message": SECRET})}],
        "status": {"code": 2 if failed else 0, "message": SECRET},
    }


def chat(tokens_in=None, tokens_out=None, model="gpt-4.1-mini"):
    """The attributes of a model's span."""
    named = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": model}
    return named | counts(tokens_in, tokens_out)


def counts(tokens_in, tokens_out):
    return {"gen_ai.usage.input_tokens": tokens_in, "gen_ai.usage.output_tokens": tokens_out}


def tool(name):
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}


def counted(calls):
    return {"turnstream.observation_count": calls}


def key_values(attributes):
    return [{"key": key, "value": _any_value(one)} for key, one in attributes.items() if one is not None]


def _any_value(value):
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case list():
            return {"arrayValue": {"values": list(map(_any_value, value))}}
        case dict():
            return {"kvlistValue": {"values": key_values(value)}}
    return {"stringValue": value}


def export(spans, resource=None, library="test"):
    attributes = key_values({"service.name": SECRET, **(resource or {})})
    scope = {"scope": {"name": library}, "spans": list(spans)}
    return {"resourceSpans": [{"resource": {"attributes": attributes}, "scopeSpans": [scope]}]}


def encoded(document, media_type):
    if media_type == JSON:
        return json.dumps(document).encode()
    return ParseDict(with_base64_ids(document), ExportTraceServiceRequest()).SerializeToString()


def with_base64_ids(document):
    def recoded(members):
        return members | {
            id: base64.b64encode(bytes.fromhex(members[id])).decode() for id in _IDS & members.keys()
        }

    return json.loads(json.dumps(document), object_hook=recoded)
