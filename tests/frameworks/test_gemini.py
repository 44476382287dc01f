import httpx
import pytest
from google import genai
from google.oauth2.credentials import Credentials

from tests.support.capturing import run_turn
from tests.support.recorded import totals


def weather(city: str) -> str:
    """The SDK calls this and asks again by itself, and returns only the last request's usage."""
    return "sunny"


ASKED = {"model": "m", "contents": "hi", "config": {"tools": [weather]}}


@pytest.fixture(params=["default", "httpx", "vertex"])
def client(request, provider):
    """By default it uses httpx when sync and aiohttp when async."""
    options = {"base_url": provider.url}
    if request.param == "httpx":
        options["httpx_async_client"] = httpx.AsyncClient()
    if request.param == "vertex":
        place = {"vertexai": True, "project": "p", "location": "global"}
        return genai.Client(credentials=Credentials("none"), http_options=options, **place)
    return genai.Client(api_key="none", http_options=options)


def test_sync_with_functions_as_tools(emitter, provider, client):
    def work():
        client.models.generate_content(**ASKED)
        list(client.models.generate_content_stream(**ASKED))
        client.models.count_tokens(model="m", contents="hi")

    assert totals(run_turn(emitter, work)) == provider.truth()
    assert len(provider.served) == 4


def test_async_with_functions_as_tools(emitter, provider, client):
    async def work():
        async with client.aio as aio:
            await aio.models.generate_content(**ASKED)
            async for _ in await aio.models.generate_content_stream(**ASKED):
                pass

    assert totals(run_turn(emitter, work)) == provider.truth()
    assert len(provider.served) == 4


def test_a_reply_with_a_history_of_function_calls_may_also_be_observed(emitter, provider, client):
    with emitter.turn(session_id="s") as turn:
        turn.observe(client.models.generate_content(**ASKED), format="gemini")
    assert emitter.totals(turn) == provider.truth()


def test_embeddings(emitter, provider):
    client = genai.Client(api_key="none", http_options={"base_url": provider.url})
    summary = run_turn(emitter, lambda: client.models.embed_content(model="m", contents="hi"))
    assert totals(summary) == provider.truth()
