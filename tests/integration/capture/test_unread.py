"""Ways to a model that capture cannot read leave no total, and ordinary work costs none."""

import asyncio
import json
import os
import subprocess
import sys
import types
import urllib.request
import zlib
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import grpc
import httpx
import openai
import pytest
import requests
import trio
import urllib3
from opentelemetry.sdk.trace import TracerProvider
from websockets.sync.client import connect

from tests.integration.capture.clients import TLS
from tests.support.capturing import MESSAGES, run_turn
from tests.support.recorded import Recorded, at_least, totals
from tests.support.stand_in import Reply
from tests.support.stand_in.sockets import respond, socket_of
from turnstream import LimitExceeded, ModelUsage
from turnstream.client import hooking

CHAT = {"model": "m", "messages": MESSAGES}
UNKNOWN = (None, None, None)


@pytest.fixture
def post(provider):
    with httpx.Client(base_url=provider.url, verify=TLS) as client:
        yield lambda path="/chat/completions", body=CHAT: client.post(path, json=body)


@pytest.fixture
def socket_url(provider):
    with socket_of(provider) as url:
        yield url


def with_urllib(url, body=CHAT):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)


def with_urllib3(url, body=CHAT):
    return urllib3.request("POST", url, json=body).json()


def assert_no_total(emitter, turn, cause):
    assert emitter.outcome(turn).observation_count is None
    (warning,) = emitter.warnings
    assert cause in warning
    assert "turn.call" in warning


@pytest.mark.parametrize("send", [with_urllib, with_urllib3])
def test_another_http_client(emitter, provider, post, send):
    url = f"{provider.url}/v1/chat/completions"
    with emitter.turn(session_id="s") as turn:
        post()
        send(url), send(url)
    assert_no_total(emitter, turn, "urllib")
    assert at_least(emitter.summary(turn))[0] == provider.served[0].input_tokens

    provider.served.clear()
    provider.decide = lambda _: Reply(input_tokens=7)
    with emitter.turn(session_id="s") as told:
        told.observe(send(url), format="openai-chat")
        with told.call() as call:
            call.observe(send(url), format="openai-chat")
        send(f"{provider.url}/orders", {"item": 1})
        requests.post(url, json=CHAT)
    assert emitter.totals(told) == provider.truth()

    with pytest.raises(LimitExceeded), emitter.turn(session_id="s", max_calls=1):
        send(url), send(url)
    assert len(provider.served) == 4


@pytest.mark.parametrize("report", ["another model's", "a captured refusal", "its own"])
def test_only_a_report_that_can_be_an_unread_requests_accounts_for_it(emitter, provider, report):
    usage = ModelUsage(True, 100, 10)
    with emitter.turn(session_id="s") as turn:
        with_urllib(f"{provider.url}/v1/chat/completions")
        if report == "a captured refusal":
            provider.decide = lambda _: Reply(status=429)
            client = openai.OpenAI(base_url=provider.url, api_key="none", max_retries=0)
            with pytest.raises(openai.RateLimitError) as refusal:
                client.chat.completions.create(**CHAT)
            turn.observe(refusal.value)
        else:
            turn.observe(usage, model=f"{CHAT['model']}-2026-01-31" if report == "its own" else "local-8b")
    if report == "its own":
        assert emitter.totals(turn) == (1, 100, 10)
    else:
        assert_no_total(emitter, turn, "urllib")


def test_openais_websocket_client(emitter, provider, socket_url):
    client = openai.OpenAI(base_url=provider.url, websocket_base_url=socket_url, api_key="none")
    with emitter.turn(session_id="s") as turn:
        respond(client, "hi")
        client.embeddings.create(model="m", input="hi")
    assert_no_total(emitter, turn, "WebSocket")
    provider.served.clear()
    with emitter.turn(session_id="s") as told:
        told.observe(respond(client, "hi"), format="openai-responses")
    assert emitter.totals(told) == provider.truth()


@pytest.mark.parametrize("library", ["openai", "aiohttp"])
def test_an_async_websocket_that_was_opened_before_the_turn(emitter, provider, socket_url, library):
    async def with_openai():
        client = openai.AsyncOpenAI(base_url=provider.url, websocket_base_url=socket_url, api_key="none")
        async with client.responses.connect() as connection, emitter.turn(session_id="s") as turn:
            await connection.response.create(model="m", input="hi")
            async for event in connection:
                if event.type == "response.completed":
                    break
        return turn

    async def with_aiohttp():
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(f"{socket_url}/v1/realtime") as socket,
        ):
            with emitter.turn(session_id="s") as turn:
                await socket.send_json({"type": "input_audio_buffer.append", "audio": ""})
        return turn

    assert_no_total(
        emitter, asyncio.run(with_openai() if library == "openai" else with_aiohttp()), "WebSocket"
    )


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("method", "count"),
    [
        ("/xai_api.Chat/GetCompletion", None),
        ("/google.ai.generativelanguage.v1beta.GenerativeService/GenerateContent", None),
        ("/google.ai.generativelanguage.v1beta.GenerativeService/CountTokens", 0),
        ("/shop.Orders/Create", 0),
    ],
)
def test_grpc(emitter, method, count, is_async):
    service, name = method[1:].split("/")
    echo = {name: grpc.unary_unary_rpc_method_handler(lambda request, _: request)}
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(service, echo)])
    address, options = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", [("grpc.enable_http_proxy", 0)]
    server.start()

    async def awaited():
        async with grpc.aio.insecure_channel(address, options) as channel:
            return await channel.unary_unary(method)(b"hi")

    with emitter.turn(session_id="s") as turn, grpc.insecure_channel(address, options) as channel:
        reply = asyncio.run(awaited()) if is_async else channel.unary_unary(method)(b"hi")
    server.stop(0).wait()
    assert (reply, emitter.outcome(turn).observation_count) == (b"hi", count)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/conversations", {"model": "m", "inputs": "hi"}),
        ("/v1/conversations", {"agent_id": "a", "inputs": "hi"}),
        (
            "/retrieveAndGenerate",
            {"input": {"text": "hi"}, "retrieveAndGenerateConfiguration": {"type": "K"}},
        ),
        ("/agents/a/agentAliases/b/sessions/c/text", {"inputText": "hi"}),
        ("/rerank", {"queries": [{}], "sources": [{}], "rerankingConfiguration": {"type": "B"}}),
        ("/serving-endpoints/x/invocations", {"messages": MESSAGES}),
        ("/client/v4/accounts/1/ai/run/@cf/meta/llama", {"prompt": "hi"}),
        ("/v1/generate", {"model": "m", "prompt": "hi"}),
        ("/v1beta/interactions", {"agent": "deep-research", "input": "hi"}),
    ],
)
def test_a_paid_api_whose_reply_is_not_read(emitter, post, path, body):
    assert totals(run_turn(emitter, lambda: (post(), post(path, body)))) == (2, None, None)


@pytest.mark.parametrize("body", [{"agent_reference": {"name": "a"}}, {"preset": "pro-search"}])
def test_a_request_that_names_no_model_is_read(emitter, provider, post, body):
    assert (
        totals(run_turn(emitter, lambda: post("/v1/responses", body | {"input": "hi"}))) == provider.truth()
    )
    assert provider.served


@pytest.mark.parametrize(
    ("path", "status", "count"), [("/v1/new", 200, None), ("/v1/new", 404, 1), ("/v1/files", 200, 1)]
)
def test_an_unknown_path_on_a_providers_host(provider, post, path, status, count):
    provider.script(Reply(), Reply(status=status))
    with Recorded(providers={"127.0.0.1": "mistral"}) as emitter, emitter.turn(session_id="s") as turn:
        post(), post(path, {})
    assert emitter.outcome(turn).observation_count == count


START = {
    "run": lambda *words: subprocess.run(words, check=True),
    "shell": lambda *words: subprocess.run(" ".join(words), shell=True, check=True),
    "system": lambda *words: os.system(" ".join(words)),
    "asyncio": lambda *words: asyncio.run(_started(words)),
}


async def _started(words):
    await (await asyncio.create_subprocess_exec(*words)).wait()


@pytest.mark.parametrize("start", START.values(), ids=START)
@pytest.mark.parametrize(
    ("program", "calls", "count"),
    [("claude", 1, None), ("tool", 0, None), ("tool", 1, 1), ("git", 0, 0)],
)
def test_a_program(emitter, post, tmp_path, start, program, calls, count):
    (path := tmp_path / program).write_text("#!/bin/sh\n")
    path.chmod(0o755)
    with emitter.turn(session_id="s") as turn:
        start(str(path), "work")
        for _ in range(calls):
            post()
    assert (emitter.outcome(turn).observation_count, len(emitter.warnings)) == (count, count is None)


def test_a_socket_of_ones_own_and_a_call_outside_any_turn_cost_no_total(emitter, provider, post, socket_url):
    with ThreadPoolExecutor(1) as other_request, connect(f"{socket_url}/api/realtime", proxy=None) as socket:
        outside = other_request.submit(
            lambda: (socket.recv(), with_urllib(f"{provider.url}/chat/completions"))
        )
        with emitter.turn(session_id="s") as turn:
            post()
            socket.send('{"type": "token", "text": "hi"}')
            outside.result()
    assert emitter.totals(turn)[:2] == (1, provider.served[0].input_tokens)


def test_a_hook_that_cannot_be_installed(emitter, post, monkeypatch):
    monkeypatch.setattr(hooking, "failures", [])
    monkeypatch.setitem(sys.modules, "newer_httpx", types.ModuleType("newer_httpx"))
    hooking.install("turnstream.client.capture", {"newer_httpx": "httpx_hooks"})
    assert totals(run_turn(emitter, post)) == UNKNOWN
    assert "newer_httpx" in emitter.warnings[0]


def test_a_reply_in_bare_deflate(emitter, provider, post):
    body = zlib.compress(post().content, wbits=-15)
    provider.script(Reply(body=body, headers={"content-encoding": "deflate"}))
    assert totals(run_turn(emitter, post))[1] == provider.served[0].input_tokens


def test_trios_threads(emitter, provider, post):
    async def work():
        with emitter.turn(session_id="s") as turn:
            await trio.to_thread.run_sync(post)
        return turn

    first, second = trio.run(work), trio.run(work)
    assert [emitter.totals(turn)[1] for turn in (first, second)] == [
        one.input_tokens for one in provider.served
    ]


def test_only_the_spans_that_start_in_a_turn_are_marked(emitter):
    tracer = TracerProvider().get_tracer("test")
    with tracer.start_as_current_span("request") as before, emitter.turn(session_id="s"):
        within = tracer.start_span("chat")
    assert (dict(before.attributes), dict(within.attributes)) == ({}, {"turnstream.counted": True})
