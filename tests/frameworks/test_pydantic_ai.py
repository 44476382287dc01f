import asyncio

import pytest
from pydantic_ai import Agent
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider

from tests.support.capturing import run_turn
from tests.support.recorded import totals
from turnstream import LimitExceeded

MODELS = [
    (OpenAIChatModel, OpenAIProvider),
    (OpenAIResponsesModel, OpenAIProvider),
    (AnthropicModel, AnthropicProvider),
    (GoogleModel, GoogleProvider),
]


@pytest.mark.parametrize("how", ["sync", "async", "streamed", "streamed sync"])
@pytest.mark.parametrize(("model", "vendor"), MODELS)
def test_subagents_and_parallel_tools(emitter, provider, model, vendor, how):
    def new_agent():
        return Agent(model("m", provider=vendor(base_url=provider.url, api_key="none")))

    agent, subagent = new_agent(), new_agent()

    @agent.tool_plain
    async def research(topic: str) -> str:
        return (await subagent.run(topic)).output

    @agent.tool_plain
    def review(topic: str) -> str:
        """Runs in a thread, with an event loop of its own."""
        return asyncio.run(new_agent().run(topic)).output

    async def awaited():
        await agent.run("hi")

    async def streamed():
        async with agent.run_stream("hi") as result:
            await result.get_output()

    work = {
        "sync": lambda: agent.run_sync("hi"),
        "async": awaited,
        "streamed": streamed,
        "streamed sync": lambda: agent.run_stream_sync("hi").get_output(),
    }[how]
    assert totals(run_turn(emitter, work)) == provider.truth()
    assert len(provider.served) == 4


def test_its_message_is_not_misread_as_anthropics(emitter, provider):
    agent = Agent(AnthropicModel("m", provider=AnthropicProvider(base_url=provider.url, api_key="none")))
    with emitter.turn(session_id="s") as turn:
        turn.observe(agent.run_sync("hi").all_messages()[-1], format="anthropic")
    assert (emitter.totals(turn)[1:], emitter.drops) == ((None, None), {"invalid": 1})


@pytest.mark.parametrize(("model", "vendor"), MODELS)
def test_a_limit_stops_it(emitter, provider, model, vendor):
    agent = Agent(model("m", provider=vendor(base_url=provider.url, api_key="none")))

    @agent.tool_plain
    async def research(topic: str) -> str:
        return (await Agent(agent.model).run(topic)).output

    with pytest.raises(LimitExceeded), emitter.turn(session_id="s", max_calls=2) as turn:
        agent.run_sync("hi")
    assert (emitter.totals(turn), len(provider.requests)) == (provider.truth(), 2)
    assert emitter.summary(turn).terminal_code == "limit_exceeded"
