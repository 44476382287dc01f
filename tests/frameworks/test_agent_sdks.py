"""The Claude Agent SDK and Codex's SDK, with their real programs and no change to the code that uses them."""

import asyncio

import pytest
from claude_agent_sdk import ClaudeSDKClient, query
from openai_codex import AsyncCodex, Codex

from tests.frameworks.agent_sdks import claude_options, codex_config
from tests.support.capturing import arrival
from tests.support.handed_work import call_model
from tests.support.recorded import Recorded, at_least, totals
from tests.support.stand_in import Reply
from turnstream import LimitExceeded, ModelUsage

UNKNOWN = (None, None, None)


@pytest.fixture(autouse=True)
def no_tools(provider):
    provider.decide = lambda _: Reply(calls_tools=False)


def since(provider, start):
    served = provider.served[start:]
    return sum(one.input_tokens for one in served), sum(one.output_tokens for one in served)


def ask_claude(options, each=lambda message: None):
    async def run():
        async for message in query(prompt="hi", options=options):
            each(message)
        return message

    return asyncio.run(run())


def assert_bound(emitter, turn, used):
    summary = emitter.summary(turn)
    assert (totals(summary), at_least(summary)) == (UNKNOWN, used)


def test_claude_beside_a_direct_call_and_then_resumed(provider, tmp_path):
    with Recorded(providers={"127.0.0.1": "anthropic"}) as emitter:
        with emitter.turn(session_id="s") as turn:
            call_model(provider.url, "direct")
            session = ask_claude(claude_options(provider, tmp_path)).session_id
        assert_bound(emitter, turn, since(provider, 0))
        (warning,) = emitter.warnings
        assert "Claude Agent SDK" in warning
        assert {(one.model, one.provider) for one in emitter.summary(turn).lines} >= {
            ("claude-sonnet-4-5", "anthropic")
        }

        with emitter.turn(session_id="s") as resumed:
            ask_claude(claude_options(provider, tmp_path, resume=session))
        assert_bound(emitter, resumed, since(provider, 2))


def test_each_turn_gets_only_its_share_of_a_claude_client_that_was_opened_earlier(
    emitter, provider, tmp_path
):
    async def run():
        async with ClaudeSDKClient(claude_options(provider, tmp_path)) as client:
            for _ in range(3):
                start = len(provider.served)
                with emitter.turn(session_id="s") as turn:
                    await client.query("hi")
                    async for _ in client.receive_response():
                        pass
                assert_bound(emitter, turn, since(provider, start))

    asyncio.run(run())


def test_a_claude_run_that_its_turn_leaves_behind_enters_no_other_turn(emitter, provider, tmp_path):
    provider.script(Reply(stall_after=2, input_tokens=50_000))

    async def run():
        async with ClaudeSDKClient(claude_options(provider, tmp_path)) as client:
            with emitter.turn(session_id="a"):
                await client.query("hi")
                await arrival(provider, 1)
            with emitter.turn(session_id="b") as second:
                await client.query("more")
                provider.release()
                while len(provider.served) < 2:
                    async for _ in client.receive_response():
                        pass
        return second

    assert at_least(emitter.summary(asyncio.run(run())))[0] <= since(provider, 1)[0]


def test_claudes_guess_at_a_cut_streams_output_enters_no_bound(emitter, provider, tmp_path):
    provider.script(Reply(end_after=14, chunks=40, output_tokens=2))
    with emitter.turn(session_id="s") as turn:
        ask_claude(claude_options(provider, tmp_path))
    (input, output), truth = at_least(emitter.summary(turn)), since(provider, 0)
    assert input == truth[0]
    assert 0 < output <= truth[1]


@pytest.mark.parametrize("report", ["messages", "result", "usage"])
def test_a_program_that_also_reports_claudes_figures_counts_them_once(emitter, provider, tmp_path, report):
    with emitter.turn(session_id="s") as turn:
        each = (lambda one: turn.observe(one, format="claude-sdk")) if report == "messages" else id
        result = ask_claude(claude_options(provider, tmp_path), each)
        if report == "result":
            turn.observe(result, format="claude-sdk")
        elif report == "usage":
            turn.observe(ModelUsage(False, result.usage["input_tokens"], result.usage["output_tokens"]))
    summary = emitter.summary(turn)
    assert_bound(emitter, turn, since(provider, 0))
    assert sum(line.input_tokens for line in summary.lines) == since(provider, 0)[0]


def test_each_turn_gets_only_its_share_of_a_codex_thread(emitter, provider, tmp_path):
    with Codex(codex_config(provider, tmp_path)) as codex:
        thread = codex.thread_start(model="gpt-5")
        for start in range(2):
            with emitter.turn(session_id="s") as turn:
                thread.run("hi")
            assert_bound(emitter, turn, since(provider, start))
            assert emitter.summary(turn).observed_by_model[0].model == "gpt-5"
    assert "Codex" in emitter.warnings[0]


def test_turns_that_share_codex_at_the_same_time(emitter, provider, tmp_path):
    async def run(codex, tag):
        with emitter.turn(session_id=tag) as turn:
            await (await codex.thread_start(model="gpt-5")).run(f"#{tag}#")
        return turn

    async def main():
        async with AsyncCodex(codex_config(provider, tmp_path)) as codex:
            return await asyncio.gather(*(run(codex, tag) for tag in "abc"))

    for turn in asyncio.run(main()):
        assert_bound(emitter, turn, provider.truth(turn.session_id)[1:])


def test_starting_codex_costs_no_total_and_a_limit_stops_its_next_prompt(emitter, provider, tmp_path):
    with pytest.raises(LimitExceeded), emitter.turn(session_id="s", max_calls=1) as turn:
        call_model(provider.url, "direct")
        with Codex(codex_config(provider, tmp_path)) as codex:
            codex.thread_start(model="gpt-5").run("hi")
    assert (emitter.totals(turn), len(provider.served)) == (provider.truth(), 1)
