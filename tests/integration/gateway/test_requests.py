"""What the gateway answers, and what it writes."""

import gzip
import json
import socket
import uuid
from contextlib import ExitStack, closing

import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tests.support.cluster import settings_of
from tests.support.events import observation, outcome
from tests.support.gateway import Gateway
from tests.support.otlp import JSON, PROTOBUF, SECRET, chat, encoded, export, span, trace_id
from tests.support.processes import run_cli
from tests.support.waiting import wait_for
from turnstream.kafka.scanning import scan
from turnstream.local import free_port
from turnstream.traces.spans import decode_record
from turnstream.web.gateway import bodies

GZIP = {"Content-Encoding": "gzip"}
TOOL_CALL = {"server": "files", "tool": "read", "outcome": "ok", "elapsed_millis": 12, "trace_id": "t-1"}


@pytest.fixture(scope="module")
def app(kafka):
    return {"TURNSTREAM_BROKERS": kafka.address, "TURNSTREAM_APP_ID": f"test-{uuid.uuid4().hex[:12]}"}


@pytest.fixture(scope="module")
def gateway(app, tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("gateway"), app, partitions=2, log_level="debug") as gateway:
        yield gateway.wait_ready()
        assert SECRET not in gateway.log()
        assert "Traceback" not in gateway.log()


def written(app, topic, key):
    settings = settings_of(app)
    records = [one for some in scan(settings, getattr(settings, topic)) for one in some]
    assert not any(SECRET.encode() in record.value() for record in records)
    return [record.value() for record in records if record.key() == key.encode()]


@pytest.mark.parametrize(
    "layout",
    [
        lambda items: "\n".join(map(json.dumps, items)),
        lambda items: "\ufeff" + "".join(json.dumps(item) + "\r\n\r\n" for item in items),
        lambda items: json.dumps(items, indent=2),
    ],
)
def test_events_are_written_with_known_fields_only_and_each_rejected_one_is_listed(app, gateway, layout):
    job = uuid.uuid4().hex
    items = [
        observation(job, "a") | {"prompt": SECRET},
        outcome(job, 1) | {"generation": SECRET},
        TOOL_CALL | {"trace_id": job, "arguments": SECRET},
        {"kind": SECRET},
    ]
    answer = gateway.deliver("/v1/events", layout(items).encode(), "application/x-www-form-urlencoded")
    assert (answer.status, answer.json()["accepted"]) == (200, 2)
    rejected = [
        (one["index"], one["reason"], one["detail"].split(":")[0]) for one in answer.json()["rejected"]
    ]
    assert rejected == [(1, "invalid", "generation"), (3, "invalid", "kind")]
    assert SECRET.encode() not in answer.body
    assert [json.loads(one)["observation"]["id"] for one in written(app, "observations_topic", job)] == ["a"]
    assert [json.loads(one) for one in written(app, "tool_calls_topic", job)] == [
        TOOL_CALL | {"trace_id": job}
    ]


@pytest.mark.parametrize("layout", ["\n".join, lambda items: f"[{','.join(items)}]"])
def test_what_javascript_or_python_puts_in_an_unknown_field_costs_no_event(gateway, layout):
    items = [json.dumps(outcome("j", 1) | {"note": one}) for one in ("cut \ud83d", float("nan"), 1)]
    assert gateway.deliver("/v1/events", layout(items)).json() == {"accepted": 3, "rejected": []}


def test_a_line_that_is_nested_too_deeply_is_rejected_alone(gateway):
    lines = [json.dumps(outcome("j", 1))[:-1] + f', "a": {"[" * n}{"]" * n}}}' for n in (199, 200)]
    [rejected] = gateway.deliver("/v1/events", "\n".join(lines)).json()["rejected"]
    assert (rejected["index"], "200 levels" in rejected["detail"]) == (1, True)


def test_one_indented_event_is_taken_and_a_body_with_none_is_a_bad_request(gateway):
    assert gateway.deliver("/v1/events", json.dumps(outcome("j", 1), indent=2)).json()["accepted"] == 1
    answer = gateway.post("/v1/events", SECRET)
    assert (answer.status, len(answer.json()["rejected"])) == (400, 1)


@pytest.mark.parametrize("media_type", [JSON, PROTOBUF])
def test_traces_come_gzipped_or_in_chunks_and_are_answered_in_kind(app, gateway, media_type):
    trace = uuid.uuid4().int
    body = encoded(export([span(1, 0, chat(100, 10), trace=trace)]), media_type)
    answer = gateway.deliver("/v1/traces", gzip.compress(body), media_type, GZIP)
    assert (answer.status, answer.body) == (200, b"{}" if media_type == JSON else b"")
    assert answer.headers["Content-Type"] == media_type
    assert (
        gateway.post("/v1/traces", iter([body[:9], body[9:]]), f"{media_type}; charset=UTF-8").status == 200
    )
    records = [decode_record(one) for one in written(app, "spans_topic", trace_id(trace))]
    assert len(records) >= 2
    assert {record.spans[0].work.counts[1:3] for record in records} == {(100, 10)}


def test_bad_spans_are_a_partial_success(gateway):
    document = export([span(1), span(2) | {"traceId": "abcd"}])
    in_json = gateway.deliver("/v1/traces", encoded(document, JSON)).json()["partialSuccess"]
    assert (in_json["rejectedSpans"], in_json["errorMessage"].split(":")[0]) == ("1", "traceId")
    answer = gateway.deliver("/v1/traces", encoded(document, PROTOBUF), PROTOBUF)
    assert ExportTraceServiceResponse.FromString(answer.body).partial_success.rejected_spans == 1


def test_an_error_in_protobuf_is_a_status(gateway):
    answer = gateway.post("/v1/traces", SECRET, PROTOBUF)
    assert (answer.status, answer.headers["Content-Type"]) == (400, PROTOBUF)
    [message] = UnknownFieldSet(Empty.FromString(answer.body))
    assert (message.field_number, b"ExportTraceServiceRequest" in message.data) == (2, True)


@pytest.mark.parametrize(
    ("path", "body", "media_type", "headers", "status", "cause"),
    [
        ("traces", SECRET, "text/plain", {}, 415, "Content-Type"),
        ("traces", SECRET, JSON, {"Content-Encoding": "br"}, 415, "Content-Encoding"),
        ("traces", SECRET, JSON, GZIP, 400, "expected gzip"),
        ("traces", gzip.compress(b"{}")[:-4], JSON, GZIP, 400, "expected gzip"),
        ("traces", SECRET, JSON, {}, 400, "expected OTLP in JSON"),
        ("traces", '{"a":' * 100_000, JSON, {}, 400, "less nesting"),
        ("events", "[" * 100_000, JSON, {}, 400, "less nesting"),
        ("events", f'[{{"a": "{SECRET}"', JSON, {}, 400, "a JSON array"),
        ("events", b'["\xff"]', JSON, {}, 400, "UTF-8"),
        ("events", "{}\n" * (bodies.MAX_ITEMS + 1), JSON, {}, 413, "100,000 events"),
        ("events", "{}", JSON, {"Content-Length": str(10 << 30)}, 413, "20 MiB"),
        ("events", "{}", JSON, {"Host": "example.com"}, 403, "loopback"),
        ("events", "{}", "text/plain", {"Origin": "https://example.com"}, 403, "loopback"),
    ],
    ids=lambda one: str(one)[:12],
)
def test_a_refusal_names_its_cause(gateway, path, body, media_type, headers, status, cause):
    answer = gateway.post(f"/v1/{path}", body, media_type, headers)
    assert answer.status == status
    assert cause in answer.body.decode()
    assert SECRET not in answer.body.decode()


def test_bombs_are_refused_without_being_unpacked(gateway):
    gigabytes = gzip.compress(bytes(10 << 20)) * 400
    assert gateway.post("/v1/traces", gigabytes, PROTOBUF, GZIP).status == 413
    assert gateway.post("/v1/events", iter([bytes(1 << 20)] * 21)).status == 413
    # Within the limit in bytes, but millions of empty messages.
    for body, media_type in (
        (b"\x0a\x00" * 10_000_000, PROTOBUF),
        (b"[" + b"{}," * 6_000_000 + b"{}]", JSON),
    ):
        answer = gateway.post("/v1/traces", gzip.compress(body), media_type, GZIP)
        assert (answer.status, b"2,000,000 values" in answer.body) == (413, True)
    labels = {f"turnstream.label.{number:0256}": "x" * 256 for number in range(16)}
    bare = {key: span(1)[key] for key in ("traceId", "spanId")}
    assert gateway.post("/v1/traces", encoded(export([bare] * 20_000, labels), JSON)).status == 413


def test_requests_past_the_limit_in_flight_are_told_to_come_back(gateway):
    with ExitStack() as held:
        for _ in range(bodies.MAX_REQUESTS):
            connection = held.enter_context(closing(gateway.connect()))
            connection.request("POST", "/v1/events", headers={"Content-Length": "10"})
        wait_for(
            lambda: gateway.metric("gateway_requests_in_flight") == bodies.MAX_REQUESTS, "a full gateway"
        )
        answer = gateway.post("/v1/events", "")
        assert (answer.status, answer.headers["Retry-After"]) == (429, "1")
        assert gateway.get("/healthz")[0] == 200
    wait_for(lambda: gateway.metric("gateway_requests_in_flight") == 0, "the room to be given back")
    assert gateway.post("/v1/events", "").status == 200


def test_an_upload_that_is_broken_off_writes_nothing(app, gateway):
    job = uuid.uuid4().hex
    line = json.dumps(outcome(job, 1)).encode() + b"\n"
    with closing(gateway.connect()) as connection:
        connection.request("POST", "/v1/events", line, {"Content-Length": str(2 * len(line))})
        wait_for(lambda: gateway.metric("gateway_requests_in_flight") == 1, "the upload")
        assert gateway.deliver("/v1/events", json.dumps(outcome("j", 1))).status == 200
    wait_for(lambda: gateway.metric("gateway_requests_in_flight") == 0, "the room to be given back")
    assert written(app, "observations_topic", job) == []


def test_what_is_not_http_is_not_logged(gateway):
    head = "POST /v1/events HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    for text in (f"{SECRET}\r\n\r\n", f"{head}{SECRET}\r\n"):
        with socket.create_connection(("127.0.0.1", gateway.port), timeout=60) as connection:
            connection.sendall(text.encode())
            assert b" 400 " in connection.recv(100)
    assert SECRET not in gateway.log()


def test_with_a_token_and_without_kafka(gateways):
    gateway = gateways({"TURNSTREAM_BROKERS": f"127.0.0.1:{free_port()}"}, gateway_token="t0ken")
    gateway.wait_until(lambda: "listening" in gateway.log())
    body = json.dumps(outcome("j", 1))
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        assert gateway.post("/v1/events", body, headers=headers).status == 401
    answer = gateway.post("/v1/events", body, headers={"Authorization": "Bearer t0ken"})
    assert (answer.status, answer.headers["Retry-After"]) == (503, "1")
    assert (gateway.get("/healthz")[0], gateway.get("/readyz")[0]) == (200, 503)
    assert gateway.metric("gateway_requests_total", route="events", status=503) == 1
    gateway.stop()
    assert "stopped" in gateway.log()


def test_it_refuses_to_listen_beyond_loopback_without_a_token():
    result = run_cli({"TURNSTREAM_WEB_HOST": "0.0.0.0"}, "gateway")
    assert (result.returncode, "TURNSTREAM_GATEWAY_TOKEN" in result.stderr) == (2, True)


def posted_reply(job, **more):
    """Claude compacted its context first, which is a second observation."""
    passes = [{"type": kind, "input_tokens": 100, "output_tokens": 10} for kind in ("compaction", "message")]
    usage = {"input_tokens": 100, "output_tokens": 10, "cache_read_input_tokens": 5, "iterations": passes}
    return {
        "runtime_job_id": job,
        "session_id": "s",
        "turn_id": "t",
        "generation": 0,
        "id": "r",
        "sequence": 4,
        "occurred_at": "2026-01-01T00:00:00Z",
        "url": "https://api.anthropic.com/v1/messages",
        "request": {"model": "m", "messages": [{"role": "x"}], "prompt": SECRET},
        "status": 200,
        "framing": "object",
        "records": [{"type": "message", "stop_reason": "end_turn", "usage": usage, "content": SECRET}],
    } | more


def test_a_reply_makes_no_observation_or_several_and_a_resend_repeats_them(app, gateway):
    job = uuid.uuid4().hex
    body = json.dumps(
        [
            posted_reply(job),
            posted_reply(job, id="refused", status=429),
            posted_reply(job, id="cut", status=None, cut_by="timeout"),
            posted_reply(job, id="late", records=[], is_late=True),
            posted_reply(job, url="https://api.anthropic.com/v1/unknown"),
        ]
    )
    receipts = gateway.deliver("/v1/replies", body).json()["replies"]
    assert [(one["observations"], one["tokens"], one.get("failure_cause")) for one in receipts] == [
        (2, 225, None),
        (0, 0, "rate_limited"),
        (1, 0, "timeout"),
        (0, 0, None),
        (None, 0, None),
    ]
    assert gateway.deliver("/v1/replies", body).json()["replies"] == receipts
    found = [json.loads(one)["observation"] for one in dict.fromkeys(written(app, "observations_topic", job))]
    assert [(one["id"], one["sequence"], one.get("uncounted")) for one in found] == [
        ("r", 4, None),
        ("r.1", 4, None),
        ("cut", 4, None),
        ("late", 4, True),
    ]


def test_a_bad_reply_is_rejected_alone_and_too_many_are_refused(gateway):
    odd = [
        {"framing": SECRET},
        {"id": "é" * 200},
        {"url": "http://["},
        {"omitted_bytes": -999},
        {"labels": 1},
    ]
    body = json.dumps([*(posted_reply("j", **one) for one in odd), 3, posted_reply("j")])
    answer = gateway.deliver("/v1/replies", body)
    assert ["rejected" in one for one in answer.json()["replies"]] == [True] * 6 + [False]
    assert SECRET.encode() not in answer.body
    for items in (
        [{}] * (bodies.MAX_REPLIES + 1),
        [posted_reply("j", records=[{}] * (bodies.MAX_ITEMS + 1))],
    ):
        assert gateway.post("/v1/replies", json.dumps(items)).status == 413
