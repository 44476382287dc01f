import asyncio

import litellm
import pytest

from tests.support.capturing import MESSAGES, run_turn
from tests.support.recorded import totals
from tests.support.stand_in import Reply

litellm.telemetry = False
litellm.disable_hf_tokenizer_download = True

MODELS = [
    "openai/gpt-4o",
    "openai/responses/gpt-5",
    "anthropic/claude-sonnet-4-5",
    "gemini/gemini-2.5-flash",
    "bedrock/converse/us.amazon.nova-pro-v1:0",
    "bedrock/invoke/us.anthropic.claude-sonnet-4-5-20250929-v1:0",
]
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}


@pytest.fixture(params=MODELS)
def asked(request, provider):
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none", "aws_region_name": "us-east-1"}
    keys = keys if request.param.startswith("bedrock") else {"api_key": "none"}
    return {"model": request.param, "messages": MESSAGES, "api_base": provider.url, **keys}


def test_sync_and_in_its_thread_pool(emitter, provider, asked):
    def work():
        litellm.completion(**asked)
        list(litellm.completion(**asked, **STREAMED))
        litellm.batch_completion(**asked | {"messages": [MESSAGES] * 3})

    assert totals(run_turn(emitter, work)) == provider.truth()
    assert len(provider.served) == 5


def test_async_through_httpx_and_aiohttp_at_once(emitter, provider, asked):
    async def streamed():
        return [chunk async for chunk in await litellm.acompletion(**asked, **STREAMED)]

    async def work():
        provider.script(Reply(gzip=True), Reply(gzip=True))
        await asyncio.gather(
            litellm.acompletion(**asked), streamed(), litellm.acompletion(**asked), streamed()
        )

    assert totals(run_turn(emitter, work)) == provider.truth()
    assert len(provider.served) == 4


def test_a_routers_fallback_after_a_refusal(emitter, provider):
    provider.script(Reply(status=429))
    there = {"api_base": provider.url, "api_key": "none"}
    models = {"first": MODELS[0], "second": MODELS[2]}
    listed = [{"model_name": name, "litellm_params": there | {"model": id}} for name, id in models.items()]
    router = litellm.Router(listed, fallbacks=[{"first": ["second"]}], num_retries=0)

    async def work():
        await router.acompletion("first", MESSAGES)

    assert totals(run_turn(emitter, work)) == provider.truth()
    assert [one.api for one in provider.requests] == ["chat", "anthropic"]


def test_its_other_entry_points(emitter, provider):
    there = {"api_base": provider.url, "api_key": "none"}

    async def work():
        await litellm.aresponses(model="openai/gpt-5", input="hi", **there)
        await litellm.aembedding(model="openai/text-embedding-3-small", input=["hi"], **there)

    assert totals(run_turn(emitter, work)) == provider.truth()
    assert len(provider.served) == 2


def test_a_request_sent_from_rust_leaves_its_turn_unknown_unless_it_is_declared(emitter, provider):
    there = {"api_base": provider.url, "api_key": "none"}

    def ask():
        return asyncio.run(
            litellm.anthropic_messages(model=MODELS[2], messages=MESSAGES, max_tokens=9, **there)
        )

    with emitter.turn(session_id="s") as turn, turn.call() as call:
        call.observe(ask(), format="anthropic")
    assert emitter.totals(turn) == provider.truth()
    assert (
        totals(run_turn(emitter, lambda: (litellm.completion(MODELS[0], MESSAGES, **there), ask())))
        == (None,) * 3
    )
