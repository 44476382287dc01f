"""Clients inside clients, and whatever sends a request again below the SDK."""

import asyncio
import json
import subprocess
import sys
import tracemalloc

import aiohttp
import brotli
import httpx2
import pytest
import requests
import urllib3
import zstandard

from tests.integration.capture.clients import CLIENTS, TLS
from tests.integration.capture.test_clients import CHAT, COUNTED
from tests.support.capturing import run_turn
from tests.support.recorded import totals
from tests.support.stand_in import Reply
from tests.support.stand_in.wire import server_sent

USAGE = {"prompt_tokens": 12, "completion_tokens": 3}
WHOLE = {"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}], "usage": USAGE}


@pytest.fixture
def url(provider):
    return f"{provider.url}/v1/chat/completions"


class ThroughAiohttp(httpx2.AsyncBaseTransport):
    async def handle_async_request(self, request):
        async with (
            aiohttp.ClientSession() as session,
            session.post(str(request.url), data=request.content, headers=request.headers) as response,
        ):
            return httpx2.Response(response.status, content=await response.read())


class Retrying(httpx2.HTTPTransport):
    def handle_request(self, request):
        while (response := super().handle_request(request)).is_error:
            response.close()
        return httpx2.Response(response.status_code, headers=response.headers, stream=response.stream)


def test_a_request_through_two_clients_counts_once(emitter, provider, url):
    async def work():
        async with httpx2.AsyncClient(transport=ThroughAiohttp()) as client:
            await asyncio.gather(client.post(url, json=CHAT), client.post(url, json=CHAT | COUNTED))

    assert totals(run_turn(emitter, work)) == provider.truth()


def test_a_request_that_a_transport_rewrites_counts_once(emitter, provider, url):
    def forward(request):
        response = requests.post(url, json=json.loads(request.content) | {"model": "other"})
        return httpx2.Response(200, content=response.content)

    with httpx2.Client(transport=httpx2.MockTransport(forward)) as client:
        summary = run_turn(emitter, lambda: client.post(f"{provider.url}/a/chat/completions", json=CHAT))
    assert totals(summary) == provider.truth()


def test_a_transport_of_the_applications_own_is_seen(emitter, url):
    with httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=WHOLE))) as client:
        assert totals(run_turn(emitter, lambda: client.post(url, json=CHAT))) == (1, 12, 3)


def with_a_retrying_transport(url):
    with httpx2.Client(transport=Retrying(verify=TLS)) as client:
        client.post(url, json=CHAT)


def with_urllib3s_retries(url):
    retries = urllib3.Retry(5, allowed_methods=["POST"], status_forcelist=[429, 500])
    with requests.Session() as session:
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))
        session.post(url, json=CHAT)


def with_a_retrying_middleware(url):
    async def retry(request, handler):
        while not (response := await handler(request)).ok:
            response.release()
        return response

    async def work():
        async with (
            aiohttp.ClientSession(middlewares=[retry]) as session,
            session.post(url, json=CHAT) as reply,
        ):
            await reply.read()

    asyncio.run(work())


@pytest.mark.parametrize(
    "post", [with_a_retrying_transport, with_urllib3s_retries, with_a_retrying_middleware]
)
def test_each_attempt_below_the_client_is_seen(emitter, provider, url, post):
    provider.script(Reply(status=429), Reply(status=429))
    assert totals(run_turn(emitter, lambda: post(url))) == provider.truth()
    provider.script(Reply(status=500), Reply(status=429), Reply(status=500))
    assert totals(run_turn(emitter, lambda: post(url))) == (3, None, None)


@pytest.mark.parametrize("name", ["requests-whole", "aiohttp-whole"])
def test_a_redirect_is_no_call(emitter, provider, url, name):
    provider.script(Reply(status=307, headers={"location": f"{provider.url}/v2/chat/completions"}))
    assert totals(run_turn(emitter, lambda: CLIENTS[name](url, CHAT))) == provider.truth()
    assert len(provider.requests) == 2


def test_a_request_that_an_event_hook_stops_is_no_call(emitter, provider, url):
    def work():
        with httpx2.Client(verify=TLS) as client:
            client.post(url, json=CHAT)
            client.event_hooks["request"].append(lambda _: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                client.post(url, json=CHAT)

    assert totals(run_turn(emitter, work)) == provider.truth()


def test_a_request_cancelled_while_it_waits_for_a_connection_is_no_call(emitter, provider, url):
    async def work():
        async with (
            httpx2.AsyncClient(verify=TLS, limits=httpx2.Limits(max_connections=1)) as client,
            client.stream("POST", url, json=CHAT) as first,
        ):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.post(url, json=CHAT), 0.05)
            await first.aread()

    assert totals(run_turn(emitter, work)) == provider.truth()


def test_a_body_sent_as_a_stream_is_judged_by_its_reply(emitter, provider, url):
    def work():
        with httpx2.Client(verify=TLS, headers={"content-type": "application/json"}) as client:
            client.post(url, content=iter([json.dumps(CHAT).encode()]))
            provider.script(Reply(body=b'{"queued": true}'))
            client.post(f"{provider.url}/v1/messages", content=iter([b'{"to": "someone"}']))

    summary, model_call = run_turn(emitter, work), provider.served[0]
    assert totals(summary) == (1, model_call.input_tokens, model_call.output_tokens)


@pytest.mark.parametrize(("encoding", "library"), [("br", brotli), ("zstd", zstandard)])
def test_other_compressions(emitter, provider, url, encoding, library):
    body = library.compress(json.dumps(WHOLE).encode())
    provider.script(Reply(body=body, headers={"content-encoding": encoding}))
    assert totals(run_turn(emitter, lambda: CLIENTS["httpx2-sync-whole"](url, CHAT))) == (1, 12, 3)


def test_a_chunk_reaches_the_caller_before_the_next_is_sent(emitter, provider, url):
    provider.script(Reply(stall_after=1))

    def work():
        with httpx2.Client(verify=TLS) as client, client.stream("POST", url, json=CHAT | COUNTED) as response:
            pieces = response.iter_bytes()
            assert b"assistant" in next(pieces)
            provider.release()
            list(pieces)

    assert totals(run_turn(emitter, work)) == provider.truth()


def test_a_long_stream_is_not_held(emitter, url):
    def pieces():
        for _ in range(2000):
            yield server_sent({"choices": [{"delta": {"content": "word " * 4000}}]})
        yield server_sent({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": USAGE})

    def work():
        transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=pieces()))
        with httpx2.Client(transport=transport) as client, client.stream("POST", url, json=CHAT) as response:
            tracemalloc.start()
            try:
                assert sum(map(len, response.iter_bytes())) > 40_000_000
                assert tracemalloc.get_traced_memory()[1] < 2_000_000
            finally:
                tracemalloc.stop()

    assert totals(run_turn(emitter, work)) == (1, 12, 3)


@pytest.mark.parametrize("first", ["", "import httpx2; httpx2.alias_httpx()"])
def test_clients_imported_after_the_emitter_is_made(provider, url, first):
    program = f"""
import sys
from tests.support.recorded import Recorded
emitter = Recorded()
assert not {{"httpx", "httpx2", "aiohttp", "requests", "botocore"}} & set(sys.modules)
{first}
from tests.integration.capture.clients import CLIENTS
with emitter.turn(session_id="s") as turn:
    for post in CLIENTS.values():
        post({url!r}, {CHAT!r})
print(emitter.summary(turn).usage.input_tokens)
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) == provider.truth()[1]


def test_a_mock_that_came_before_the_hooks_is_called_as_it_was():
    program = f"""
import asyncio, httpx2
from unittest.mock import patch
from tests.support.recorded import Recorded

def answer(request):
    return httpx2.Response(200, json={WHOLE!r}, request=request)

url, body = "http://127.0.0.1:9/v1/chat/completions", {CHAT!r}
with (
    patch.object(httpx2.HTTPTransport, "handle_request", side_effect=answer),
    patch.object(httpx2.AsyncHTTPTransport, "handle_async_request", side_effect=answer),
):
    emitter = Recorded()
    with emitter.turn(session_id="s") as turn:
        httpx2.post(url, json=body)
        asyncio.run(httpx2.AsyncClient().post(url, json=body))
# A later one is asynchronous only if it finds that the method is.
with patch.object(httpx2.AsyncClient, "_send_single_request", side_effect=answer):
    asyncio.run(httpx2.AsyncClient().post(url, json=body))
print(emitter.summary(turn).usage.input_tokens)
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) == 24
