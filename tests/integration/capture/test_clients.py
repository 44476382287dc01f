"""What holds for every HTTP client, however its reply is read."""

import signal
import socket

import pytest

from tests.integration.capture.clients import CLIENTS
from tests.support.capturing import MESSAGES, run_turn
from tests.support.recorded import Recorded, at_least, totals
from tests.support.stand_in import Reply
from turnstream import RecordingError, measure_context
from turnstream.client.capture import exchange
from turnstream.providers.http import framing, replies

CHAT = {"model": "m", "messages": MESSAGES}
CLAUDE = CHAT | {"max_tokens": 9}
GEMINI = {"contents": [{"parts": [{"text": "hi"}]}]}
COUNTED = {"stream": True, "stream_options": {"include_usage": True}}
REQUESTS = [
    ("/v1/chat/completions", CHAT),
    ("/v1/chat/completions", CHAT | COUNTED),
    ("/v1/responses", {"model": "m", "input": "hi", "stream": True}),
    ("/v1/messages", CLAUDE | {"stream": True}),
    ("/v1beta/models/m:streamGenerateContent?alt=sse", GEMINI),
    ("/v1beta/models/m:streamGenerateContent", GEMINI),
    ("/model/m/converse-stream", {"messages": MESSAGES}),
]

each_client = pytest.mark.parametrize("post", CLIENTS.values(), ids=CLIENTS)


def outcome(post, url, body):
    try:
        return post(url, body)
    except Exception as error:
        return type(error), type(error.__cause__), type(error.__context__)


@each_client
def test_every_api_is_counted_exactly_gzipped_or_not(emitter, provider, post):
    def work():
        for gzip in (False, True):
            for path, body in REQUESTS:
                provider.script(Reply(gzip=gzip, cached_tokens=100))
                post(provider.url + path, body)

    assert totals(run_turn(emitter, work)) == provider.truth()
    assert len(provider.served) == 2 * len(REQUESTS)


@each_client
def test_the_caller_and_the_server_get_the_same_with_capture_and_without(emitter, provider, post):
    replies = [Reply(), Reply(gzip=True), Reply(status=400), Reply(status=429, gzip=True), Reply(cut_after=0)]
    replies += [
        Reply(cut_after=1),
        Reply(body=b"<html>"),
        Reply(body=b'{"a', headers={"content-encoding": "gzip"}),
    ]

    def play():
        provider.served.clear()
        provider.requests.clear()
        found = []
        for path, body in REQUESTS[:2]:
            provider.script(*replies)
            found += [outcome(post, provider.url + path, body) for _ in replies]
        return found, [(one.path, one.headers, one.raw) for one in provider.requests]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exchange.calls, "wanted", lambda: False)
        without = play()
    with emitter.turn(session_id="s") as turn:
        assert play() == without
    assert emitter.summary(turn).call_count == 14


@each_client
def test_what_was_refused_is_no_call(emitter, provider, post):
    statuses = (401, 403, 404, 413, 429, 529)
    provider.script(*(Reply(status=status) for status in statuses))

    def work():
        for _ in range(len(statuses) + 1):
            post(f"{provider.url}/v1/chat/completions", CHAT)
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            with pytest.raises(Exception, match=r"(?i)connect"):
                post(f"http://127.0.0.1:{deaf.getsockname()[1]}/v1/chat/completions", CHAT)

    assert totals(run_turn(emitter, work)) == provider.truth()
    assert len(provider.served) == 1


@each_client
def test_any_other_failure_is_a_call_of_unknown_usage(emitter, provider, post):
    too_long = b'{"error": {"type": "invalid_request_error", "message": "prompt is too long"}}'
    failures = {
        "context_window_exceeded": Reply(status=400, body=too_long, gzip=True),
        "provider_error": Reply(status=500),
        "overloaded": Reply(status=503),  # a proxy may give this for a request that was served
        "connection": Reply(cut_after=0),
        "incomplete": Reply(end_after=3, input_tokens=700),
    }
    provider.script(*failures.values(), Reply(cut_after=3, input_tokens=50))
    with emitter.turn(session_id="s") as turn:
        for _ in range(len(failures) + 1):
            outcome(post, f"{provider.url}/v1/messages", CLAUDE | {"stream": True})
    assert emitter.totals(turn) == (6, None, None)
    assert [one.failure_cause for one in emitter.observations(turn)][:5] == list(failures)
    # A client may drop what it had not yet handed over when the connection is cut.
    assert at_least(emitter.summary(turn))[0] in (700, 750)


@pytest.mark.parametrize("name", [name for name in CLIENTS if name.endswith("whole")])
@pytest.mark.parametrize(
    ("owner", "part"),
    [(exchange, "read_request"), (exchange, "Reply"), (replies.Reply, "feed"), (framing.WholeJson, "end")],
)
def test_a_fault_in_capture_makes_the_turn_unknown_and_never_reaches_the_caller(
    provider, monkeypatch, name, owner, part
):
    monkeypatch.setattr(owner, part, lambda *_: 1 / 0)
    with (
        Recorded(strict=True) as emitter,
        pytest.raises(RecordingError, match="ZeroDivisionError"),
        emitter.turn(session_id="s") as turn,
    ):
        status, body = CLIENTS[name](f"{provider.url}/v1/chat/completions", CHAT)
    assert (status, b'"usage"' in body) == (200, True)
    assert emitter.totals(turn)[1:] == (None, None)
    assert emitter.summary(turn).call_count in (1, None)


@pytest.mark.parametrize(("owner", "part"), [(exchange, "read_request"), (replies.Reply, "feed")])
def test_what_a_signal_handler_raises_within_capture_reaches_the_caller(
    emitter, provider, monkeypatch, owner, part
):
    def time_is_up(*_):
        raise LookupError

    monkeypatch.setattr(owner, part, lambda *_: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, time_is_up)
    try:
        with emitter.turn(session_id="s"), pytest.raises(LookupError):
            CLIENTS["httpx2-sync-whole"](f"{provider.url}/v1/chat/completions", CHAT)
    finally:
        signal.signal(signal.SIGUSR1, before)


@each_client
def test_a_long_request_is_measured(emitter, provider, post):
    messages = [{"role": "user", "content": "Grüße from a long document.\n" * 20}] * 200
    with emitter.turn(session_id="s") as turn:
        post(f"{provider.url}/v1/chat/completions", {"model": "m", "messages": messages})
    (found,), size = emitter.observations(turn), measure_context(messages=messages)
    assert (found.model_messages, found.model_messages_bytes) == (200, size.model_messages_bytes)
    assert emitter.totals(turn) == provider.truth()
