"""The Emitter and `send` through a real gateway, with no way to the broker."""

import json
import os
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.cluster import Topics
from tests.support.events import turn as events_of
from tests.support.gateway import Gateway
from tests.support.processes import run_cli
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for
from turnstream import Emitter, ModelUsage, TurnstreamError
from turnstream.local import free_port

USAGE = ModelUsage(True, 900, 40)
TOKEN = "a-token-for-these-tests-0123456789"


@pytest.fixture(scope="module")
def served(kafka, tmp_path_factory):
    environment = {"TURNSTREAM_BROKERS": kafka.address, "TURNSTREAM_APP_ID": f"http-{os.urandom(6).hex()}"}
    topics = Topics(environment | {"TURNSTREAM_PARTITIONS": "1"})
    gateway = Gateway(tmp_path_factory.mktemp("gateway"), environment, gateway_token=TOKEN)
    yield gateway.start().wait_ready(), topics
    gateway.kill()


def emitter_for(url, token=TOKEN, **options):
    return Emitter(capture=False, url=url, gateway_token=token, brokers=f"127.0.0.1:{free_port()}", **options)


def report(emitter, session, turns=1):
    for _ in range(turns):
        with emitter.turn(session_id=session) as turn:
            turn.observe(USAGE)


def arrived(topics, session):
    return [one for one in topics.read("observations") if one["session_id"] == session]


@contextmanager
def answering(answer):
    """A server that is not the gateway. `answer` gives each body a status, or None to hang up, and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, body = answer(self.rfile.read(int(self.headers["Content-Length"])))
            if status:
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_): ...

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_records_outlast_an_outage_and_a_lost_answer_in_order_and_with_their_own_time(served):
    gateway, topics = served
    with Proxy(f"127.0.0.1:{gateway.port}") as proxy, emitter_for(f"http://{proxy.address}/") as emitter:
        with proxy.outage():
            report(emitter, "outage", 600)
            reported_by = datetime.now(UTC)
            assert not emitter.flush(0.2)
            lost_answer = proxy.cut(lambda sent: b"POST" in sent, reply=True)
        assert emitter.flush(60)
        assert lost_answer.fired.is_set()
        assert (emitter.delivered, emitter.drops) == (1200, {})
    distinct = list({json.dumps(one): one for one in arrived(topics, "outage")}.values())
    assert [one["kind"] for one in distinct] == ["model_observation", "turn_outcome"] * 600
    assert max(datetime.fromisoformat(one["occurred_at"]) for one in distinct) <= reported_by


def test_a_strict_turn_ends_only_once_kafka_has_it_also_in_a_forked_child(served):
    gateway, topics = served
    with emitter_for(gateway.url, strict=True, ack_seconds=60) as emitter:
        report(emitter, "strict")
        if not (child := os.fork()):
            try:
                report(emitter, "strict")
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert len(arrived(topics, "strict")) == 4


def test_a_refused_token_is_named_and_turns_run_on_within_the_bounds(served, caplog):
    with emitter_for(served[0].url, "wrong", max_queued=10) as emitter:
        report(emitter, "refused", 20)
        wait_for(lambda: "TURNSTREAM_GATEWAY_TOKEN" in caplog.text, "the warning")
        assert emitter.drops == {"queue_full": 30}
        emitter.close(0)
        assert (emitter.delivered, emitter.drops["closed"]) == (0, 10)


def test_a_200_from_something_else_is_no_delivery(caplog):
    asked = []
    with answering(lambda body: asked.append(body) or (200, b"<html>Sign in")) as url:
        emitter = emitter_for(url)
        report(emitter, "portal")
        wait_for(lambda: len(asked) > 1, "a second try")
        emitter.close(0)
    assert (emitter.delivered, emitter.drops) == (0, {"closed": 2})
    assert "check TURNSTREAM_URL" in caplog.text


@pytest.mark.parametrize("status", [413, 408, None], ids=["too large", "too slow", "cut off"])
def test_batches_shrink_to_what_a_proxy_or_a_slow_link_lets_through(served, status):
    (gateway, topics), session = served, f"narrow-{status}"
    headers, refused = {"Authorization": f"Bearer {TOKEN}", "Content-Encoding": "gzip"}, []

    def narrow(body):
        if len(body) > 4000:
            refused.append(body)
            return status, b""
        answer = gateway.deliver("/v1/events", body, headers=headers)
        return answer.status, answer.body

    with answering(narrow) as url, emitter_for(url) as emitter:
        report(emitter, session, 300)
        assert emitter.flush(60)
    assert refused
    assert len(arrived(topics, session)) == emitter.delivered == 600


def test_send_needs_no_broker_and_stops_at_a_wrong_token(served):
    gateway, topics = served
    lines = "\n".join(
        json.dumps(one | {"session_id": "sent", "occurred_at": "2026-01-02T03:04:05Z"})
        for one in events_of("job-1")
    )
    environment = {"TURNSTREAM_URL": gateway.url, "TURNSTREAM_BROKERS": f"127.0.0.1:{free_port()}"}
    refused = run_cli(environment | {"TURNSTREAM_GATEWAY_TOKEN": "wrong"}, "send", "-", input=lines)
    assert (refused.returncode, "TURNSTREAM_GATEWAY_TOKEN" in refused.stderr) == (2, True)
    sent = run_cli(environment | {"TURNSTREAM_GATEWAY_TOKEN": TOKEN}, "send", "-", input=lines)
    assert sent.returncode == 0, sent.stderr
    times = [one["occurred_at"] for one in arrived(topics, "sent")]
    assert times == ["2026-01-02T03:04:05Z"] * len(lines.splitlines())


@pytest.mark.parametrize(
    "url", ["localhost:4318", "ftp://a", "http://me:secret@a", "http://a:port", "http://a b"]
)
def test_a_bad_address_is_refused_at_once_and_not_repeated(url):
    with pytest.raises(TurnstreamError, match="TURNSTREAM_URL: expected") as refusal:
        emitter_for(url)
    assert "secret" not in str(refusal.value)
