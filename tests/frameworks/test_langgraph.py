import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from tests.support.capturing import run_turn
from tests.support.recorded import totals
from tests.support.stand_in import Reply
from turnstream import LimitExceeded

QUESTION = {"messages": [("user", "hi")]}


@pytest.fixture(params=["chat", "responses"])
def agent(request, provider):
    """Calls a subagent and a batch of three prompts at once. LangChain runs both in thread pools."""
    options = {"stream_usage": True, "use_responses_api": request.param == "responses"}
    model = ChatOpenAI(model="m", base_url=provider.url, api_key="none", **options)
    subagent = create_agent(model)

    @tool
    def research(topic: str) -> str:
        """Asks a subagent."""
        return subagent.invoke({"messages": [("user", topic)]})["messages"][-1].text

    @tool
    def review(topic: str) -> str:
        """Asks three times."""
        return model.batch([topic] * 3)[0].text

    return create_agent(model, [research, review])


@pytest.mark.parametrize("how", ["sync", "async", "streamed", "streamed sync"])
def test_subagents_and_parallel_tools(emitter, provider, agent, how):
    async def awaited():
        await agent.ainvoke(QUESTION)

    async def streamed():
        async for _ in agent.astream(QUESTION, stream_mode="messages"):
            pass

    work = {
        "sync": lambda: agent.invoke(QUESTION),
        "async": awaited,
        "streamed": streamed,
        "streamed sync": lambda: list(agent.stream(QUESTION, stream_mode="messages")),
    }[how]
    assert totals(run_turn(emitter, work)) == provider.truth()
    assert len(provider.served) == 6


def test_a_break_out_of_a_stream(emitter, provider, agent):
    provider.script(*[Reply()] * 5, Reply(stall_after=4))

    async def work():
        with emitter.turn(session_id="s") as turn:
            async for _ in agent.astream(QUESTION, stream_mode="messages"):
                if len(provider.requests) == 6:
                    break
        provider.release()  # the graph's last step runs on, and the loop waits for it
        return turn

    assert emitter.totals(asyncio.run(work())) in ((6, None, None), (None, None, None))


def test_a_limit_stops_it(emitter, provider, agent):

    with pytest.raises(LimitExceeded), emitter.turn(session_id="s", max_calls=2) as turn:
        agent.invoke(QUESTION)
    assert (emitter.totals(turn), len(provider.requests)) == (provider.truth(), 2)
    assert emitter.summary(turn).terminal_code == "limit_exceeded"
