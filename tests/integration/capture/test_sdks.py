"""The vendors' SDKs, with nothing added but the turn."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import boto3
import httpx2
import openai
import pytest
from botocore.config import Config

from tests.integration.capture.clients import TLS
from tests.support.capturing import MESSAGES, run_turn
from tests.support.recorded import Recorded, at_least, totals
from tests.support.stand_in import Reply
from turnstream import measure_context
from turnstream.providers.http import requests as model_requests

CHAT = {"model": "m", "messages": MESSAGES}
CLAUDE = CHAT | {"max_tokens": 9}
COUNTED = {"stream": True, "stream_options": {"include_usage": True}}
CONVERSE = {"modelId": "us.amazon.nova-pro-v1:0", "messages": [{"role": "user", "content": [{"text": "hi"}]}]}
BEDROCK_CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"


def client_of(kind, provider, **options):
    http = (httpx2.AsyncClient if kind.__name__.startswith("Async") else httpx2.Client)(verify=TLS)
    return kind(base_url=provider.url, api_key="none", http_client=http, **options)


def bedrock_of(provider):
    return boto3.client(
        "bedrock-runtime",
        endpoint_url=provider.url,
        region_name="us-east-1",
        aws_access_key_id="none",
        aws_secret_access_key="none",
        config=Config(retries={"total_max_attempts": 1}),
    )


@pytest.mark.filterwarnings("ignore:deprecated")
def test_openai(emitter, provider):
    client = client_of(openai.OpenAI, provider)

    def work():
        client.chat.completions.create(**CHAT)
        list(client.chat.completions.create(**CHAT, **COUNTED))
        client.completions.create(model="m", prompt="hi")
        list(client.completions.create(model="m", prompt="hi", **COUNTED))
        client.responses.create(model="m", input="hi")
        with client.responses.stream(model="m", input="hi") as stream:
            stream.until_done()
        client.embeddings.create(model="m", input=["hi"])
        client.responses.input_tokens.count(model="m", input="hi")

    assert totals(run_turn(emitter, work)) == provider.truth()
    assert len(provider.served) == 7


def test_azure(emitter, provider):
    client = openai.AzureOpenAI(azure_endpoint=provider.url, api_key="none", api_version="2025-01-01")
    assert totals(run_turn(emitter, lambda: client.chat.completions.create(**CHAT))) == provider.truth()


def test_anthropic_also_on_vertex(emitter, provider):
    vertex = anthropic.AnthropicVertex(
        base_url=provider.url, region="global", project_id="p", access_token="none"
    )

    def work():
        for client in (client_of(anthropic.Anthropic, provider), vertex):
            provider.script(Reply(cached_tokens=300), Reply(cached_tokens=200))
            client.messages.create(**CLAUDE)
            with client.messages.stream(**CLAUDE) as stream:
                stream.until_done()
            client.messages.count_tokens(**CHAT)

    summary = run_turn(emitter, work)
    assert totals(summary) == provider.truth()
    assert (summary.call_count, summary.usage.cache_read_input_tokens) == (4, 1000)


def test_async_calls_at_once(emitter, provider):
    async def drain(stream):
        return [one async for one in await stream]

    async def work():
        async with (
            client_of(openai.AsyncOpenAI, provider) as gpt,
            client_of(anthropic.AsyncAnthropic, provider) as claude,
        ):
            await asyncio.gather(
                gpt.chat.completions.create(**CHAT),
                gpt.responses.create(model="m", input="hi"),
                claude.messages.create(**CLAUDE),
                drain(gpt.chat.completions.create(**CHAT, **COUNTED)),
                drain(gpt.responses.create(model="m", input="hi", stream=True)),
                drain(claude.messages.create(**CLAUDE, stream=True)),
            )

    assert totals(run_turn(emitter, work)) == provider.truth()


def test_bedrock(emitter, provider):
    client = bedrock_of(provider)
    body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "messages": MESSAGES, "max_tokens": 9})
    claude = anthropic.AnthropicBedrock(
        base_url=provider.url, aws_region="us-east-1", aws_access_key="none", aws_secret_key="none"
    )

    def work():
        client.converse(**CONVERSE)
        list(client.converse_stream(**CONVERSE)["stream"])
        json.load(client.invoke_model(modelId=BEDROCK_CLAUDE, body=body)["body"])
        list(client.invoke_model_with_response_stream(modelId=BEDROCK_CLAUDE, body=body)["body"])
        list(claude.messages.create(**CLAUDE | {"model": BEDROCK_CLAUDE}, stream=True))
        json.load(
            client.invoke_model(modelId="amazon.titan-embed-text-v2:0", body='{"inputText":"a"}')["body"]
        )
        json.load(client.invoke_model(modelId="meta.llama3-8b-instruct-v1:0", body='{"prompt":"a"}')["body"])

    summary = run_turn(emitter, work)
    assert totals(summary) == provider.truth()
    assert {one.model for one in summary.observed_by_model} == {one.model for one in provider.served}


def test_concurrent_turns_that_share_a_pool_and_a_client_keep_their_own_calls(emitter, provider):
    client = client_of(openai.OpenAI, provider)

    def ask(tag):
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": f"#{tag}#"}])

    def run(tag):
        return totals(run_turn(emitter, lambda: list(shared.map(ask, [tag] * 5))))

    with ThreadPoolExecutor(3) as shared, ThreadPoolExecutor(4) as server:
        assert list(server.map(run, "abcdefgh")) == [provider.truth(tag) for tag in "abcdefgh"]


def test_the_request_gives_the_size_the_provider_and_the_window(provider):
    host = provider.url.removeprefix("http://")
    with (
        Recorded(providers={host: "anthropic"}, context_windows={"m": 10_000}) as emitter,
        emitter.turn(session_id="s") as turn,
    ):
        client_of(anthropic.Anthropic, provider).messages.create(**CLAUDE, system="Be brief")
    (call,), size = emitter.observations(turn), measure_context(messages=MESSAGES, system="Be brief")
    assert (call.id, call.model, call.provider, call.context_limit_tokens) == (
        "reply-1",
        "m",
        "anthropic",
        10_000,
    )
    assert (call.model_messages, call.model_messages_bytes) == (2, size.model_messages_bytes)


def test_a_providers_own_host_names_it_and_its_503_is_no_call(emitter):
    reply = {
        "choices": [],
        "object": "chat.completion",
        "usage": {"prompt_tokens": 5, "completion_tokens": 1},
    }
    replies = [httpx2.Response(200, json=reply), httpx2.Response(503, headers={"retry-after-ms": "1"})]
    in_memory = httpx2.Client(transport=httpx2.MockTransport(lambda _: replies.pop()))
    client = openai.OpenAI(base_url="https://api.openai.com/v1", api_key="none", http_client=in_memory)
    summary = run_turn(emitter, lambda: client.chat.completions.create(**CHAT))
    assert (totals(summary), summary.observed_by_model[0].provider) == ((1, 5, 1), "openai")


@pytest.mark.parametrize(
    ("asked", "shown", "context"),
    [
        ({"speed": "fast"}, {}, {"speed": "fast"}),
        ({"speed": "fast"}, {"speed": "standard"}, {}),
        ({"inference_geo": "us"}, {}, {"inference_geo": "us"}),
        ({"service_tier": "auto"}, {}, {}),
        ({"service_tier": "priority"}, {}, {"requested_tier": "priority"}),
        ({"service_tier": "priority"}, {"service_tier": "standard"}, {}),
    ],
)
def test_what_selects_a_price_comes_from_the_request_unless_the_reply_shows_it(
    emitter, provider, asked, shown, context
):
    usage = {"input_tokens": 5, "output_tokens": 1} | shown
    provider.script(
        Reply(body=json.dumps({"type": "message", "stop_reason": "end_turn", "usage": usage}).encode())
    )
    with emitter.turn(session_id="s") as turn:
        client_of(anthropic.Anthropic, provider).messages.create(**CLAUDE, extra_body=asked)
    assert (emitter.observations(turn)[0].price_context or {}) == context


def test_a_chat_stream_without_usage_is_left_alone_and_a_warning_says_why(emitter, provider):
    client = client_of(openai.OpenAI, provider)
    summary = run_turn(
        emitter, lambda: [list(client.chat.completions.create(**CHAT, stream=True)) for _ in "ab"]
    )
    assert totals(summary) == (2, None, None)
    assert b"include_usage" not in provider.requests[0].raw
    assert {"include_usage" in one for one in emitter.warnings} == {True}


def test_a_paid_endpoint_that_cannot_be_read_is_a_call_of_unknown_usage(emitter, provider):
    client = client_of(openai.OpenAI, provider)

    def work():
        client.chat.completions.create(**CHAT)
        client.images.generate(model="m", prompt="a cat")
        client.audio.transcriptions.create(model="m", file=b"sound")

    summary = run_turn(emitter, work)
    assert (totals(summary), at_least(summary)[0]) == ((3, None, None), provider.served[0].input_tokens)


def test_a_background_response_is_settled_by_its_poll(emitter):
    done = {"status": "completed", "usage": {"input_tokens": 8, "output_tokens": 2}}
    states = [done, done, {"status": "in_progress"}, {"status": "queued"}]

    def answer(_):
        return httpx2.Response(200, json={"id": "r", "object": "response"} | states.pop())

    in_memory = httpx2.Client(transport=httpx2.MockTransport(answer))
    client = openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="none", http_client=in_memory)

    def work():
        client.responses.create(model="m", input="hi", background=True)
        while states:
            client.responses.retrieve("r")

    assert totals(run_turn(emitter, work)) == (1, 8, 2)


def test_what_is_also_observed_counts_once(emitter, provider):
    gpt, bedrock = client_of(openai.OpenAI, provider), bedrock_of(provider)
    with emitter.turn(session_id="s") as turn:
        turn.observe(gpt.chat.completions.create(**CHAT), format="openai-chat")
        turn.observe(gpt.embeddings.create(model="m", input="hi"), format="openai-chat")
        turn.observe(bedrock.converse(**CONVERSE), format="bedrock")
        for chunk in gpt.chat.completions.create(**CHAT, **COUNTED):
            if chunk.usage:
                turn.observe(chunk, format="openai-chat")
    assert emitter.totals(turn) == provider.truth()


@pytest.fixture
def scanned(monkeypatch):
    """The length of each request's body that capture scans."""
    lengths, decode = [], model_requests._decode_body
    monkeypatch.setattr(
        model_requests, "_decode_body", lambda body: lengths.append(len(body)) or decode(body)
    )
    return lengths


def test_a_long_request_of_httpx_is_measured_as_it_was_built(emitter, provider, scanned):
    messages = [{"role": "user", "content": "A line of a long document.\n" * 20}] * 200
    size = measure_context(messages=messages)
    with httpx2.Client(verify=TLS) as client, emitter.turn(session_id="s") as turn:
        request = client.build_request(
            "POST", f"{provider.url}/chat/completions", json=CHAT | {"messages": messages}
        )
        messages.append(messages[0])
        client.send(request)
    (found,) = emitter.observations(turn)
    assert (found.model_messages, found.model_messages_bytes) == (200, size.model_messages_bytes)
    assert max(scanned) < 200


@pytest.mark.parametrize("vendor", ["openai", "anthropic"])
def test_a_long_request_is_measured_without_a_scan(emitter, provider, scanned, vendor):
    messages = [{"role": "user", "content": "Grüße from a long document.\n" * 200}] * 200
    options = {"base_url": provider.url, "api_key": "none"}
    sdk = (
        openai.OpenAI(**options).chat.completions
        if vendor == "openai"
        else anthropic.Anthropic(**options).messages
    )
    with emitter.turn(session_id="s") as turn:
        sdk.create(model="m", max_tokens=9, messages=messages, extra_body={"web_search_options": {}})
    (found,), size = emitter.observations(turn), measure_context(messages=messages)
    assert (found.model_messages, found.model_messages_bytes) == (200, size.model_messages_bytes)
    assert (found.price_context["web_search"], emitter.totals(turn)) == ("on", provider.truth())
    assert max(scanned) < 200
