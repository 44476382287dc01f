import asyncio

import pytest
from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    Runner,
    function_tool,
)
from openai import AsyncOpenAI, OpenAI

from tests.support.capturing import arrival, run_turn
from tests.support.recorded import totals
from tests.support.stand_in import Reply
from turnstream import LimitExceeded


@pytest.fixture(params=[OpenAIResponsesModel, OpenAIChatCompletionsModel])
def agent(request, provider):
    """Calls two subagents and a plain function, which runs in a thread, all at once."""
    model = request.param("m", AsyncOpenAI(base_url=provider.url, api_key="none"))
    options = {"model": model, "model_settings": ModelSettings(include_usage=True)}

    @function_tool
    def summarise(text: str) -> str:
        return (
            OpenAI(base_url=provider.url, api_key="none").responses.create(model="m", input=text).output_text
        )

    subagents = [Agent(name, **options).as_tool(name, "Asks a subagent") for name in ("research", "review")]
    return Agent("lead", tools=[*subagents, summarise], **options)


@pytest.mark.parametrize("how", ["sync", "async", "streamed"])
def test_subagents_and_parallel_tools(emitter, provider, agent, how):
    async def awaited():
        await Runner.run(agent, "hi")

    async def streamed():
        async for _ in Runner.run_streamed(agent, "hi").stream_events():
            pass

    work = {"sync": lambda: Runner.run_sync(agent, "hi"), "async": awaited, "streamed": streamed}[how]
    assert totals(run_turn(emitter, work)) == provider.truth()
    assert len(provider.served) == 5


def test_a_cancelled_run(emitter, provider, agent):
    provider.script(Reply(), Reply(), Reply(), Reply(), Reply(stall_after=2))

    async def work():
        result = Runner.run_streamed(agent, "hi")
        await arrival(provider, 5)
        result.cancel()
        async for _ in result.stream_events():
            await asyncio.sleep(0)

    assert totals(run_turn(emitter, work)) in ((5, None, None), (None, None, None))


def test_a_limit_stops_it(emitter, provider, agent):

    with pytest.raises(LimitExceeded), emitter.turn(session_id="s", max_calls=2) as turn:
        Runner.run_sync(agent, "hi")
    assert (emitter.totals(turn), len(provider.requests)) == (provider.truth(), 2)
    assert emitter.summary(turn).terminal_code == "limit_exceeded"
