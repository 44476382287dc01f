"""Ordinary code in which a call never returns to whoever made it."""

import asyncio
import os
import random
import subprocess
from contextlib import aclosing, suppress

import anthropic
import openai
import pytest

from tests.integration.capture.test_sdks import CHAT, CLAUDE, COUNTED, client_of
from tests.support.capturing import arrival, run_turn
from tests.support.recorded import at_least, totals
from tests.support.stand_in import Reply


def test_a_subagent_that_times_out(emitter, provider):
    provider.script(Reply(), Reply(stall_after=0))

    async def work():
        async with client_of(openai.AsyncOpenAI, provider) as client:
            await client.chat.completions.create(**CHAT)
            subagent = asyncio.ensure_future(client.chat.completions.create(**CHAT))
            await arrival(provider, 2)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(subagent, 0.001)
            await client.chat.completions.create(**CHAT)

    summary, (first, _, last) = run_turn(emitter, work), provider.served
    assert totals(summary) == (3, None, None)
    assert at_least(summary)[0] == first.input_tokens + last.input_tokens


def test_a_tool_raises_while_its_sibling_awaits_the_model(emitter, provider):
    provider.script(Reply(), Reply(stall_after=0))

    async def broken_tool():
        await arrival(provider, 2)
        raise LookupError

    async def work():
        client = client_of(openai.AsyncOpenAI, provider)
        await client.chat.completions.create(**CHAT)
        with pytest.raises(LookupError):
            await asyncio.gather(broken_tool(), client.chat.completions.create(**CHAT))

    assert totals(run_turn(emitter, work)) in ((2, None, None), (None, None, None))


def test_the_sdk_times_out_and_retries_by_itself(emitter, provider, monkeypatch):
    monkeypatch.setattr(openai._base_client, "INITIAL_RETRY_DELAY", 0.001)
    provider.script(Reply(stall_after=1))
    client = client_of(openai.OpenAI, provider, timeout=0.3, max_retries=50)
    with emitter.turn(session_id="s") as turn:
        client.chat.completions.create(**CHAT)
    assert emitter.totals(turn)[1:] == (None, None)
    assert emitter.observations(turn)[0].failure_cause == "timeout"


def test_a_browser_closes_mid_stream(emitter, provider):
    provider.script(Reply(stall_after=4, input_tokens=900))
    turns = []

    async def endpoint():
        async with client_of(anthropic.AsyncAnthropic, provider) as client:
            with emitter.turn(session_id="s") as turn:
                turns.append(turn)
                async with client.messages.stream(**CLAUDE) as stream:
                    async for text in stream.text_stream:
                        yield text

    async def browser():
        async with aclosing(endpoint()) as body:
            await anext(body)

    asyncio.run(browser())
    summary = emitter.summary(turns[0])
    assert (totals(summary), at_least(summary)[0]) == ((1, None, None), 900)


def test_a_tools_own_timeout_invents_no_call(emitter, provider):
    with pytest.raises(TimeoutError), emitter.turn(session_id="s") as turn:
        client_of(openai.OpenAI, provider).chat.completions.create(**CHAT)
        raise TimeoutError
    assert emitter.totals(turn) == provider.truth()


def play(provider, turns, agent):
    """Runs the turns, 20 at a time, on shared clients."""

    async def main():
        async with (
            client_of(openai.AsyncOpenAI, provider, max_retries=8) as gpt,
            client_of(anthropic.AsyncAnthropic, provider, max_retries=8) as claude,
        ):

            async def call(api, prompt, streamed, most_events=None):
                asked = {"model": "m", "messages": [{"role": "user", "content": prompt}]}
                if api == "chat":
                    reply = await gpt.chat.completions.create(**asked, **(COUNTED if streamed else {}))
                elif api == "responses":
                    reply = await gpt.responses.create(model="m", input=prompt, stream=streamed)
                else:
                    reply = await claude.messages.create(**asked, max_tokens=9, stream=streamed)
                if streamed:
                    async with reply:
                        events = 0
                        async for _ in reply:
                            if (events := events + 1) == most_events:
                                break

            async def lane(numbers):
                for number in numbers:
                    await asyncio.create_task(agent(number, call))

            numbers = iter(range(turns))
            await asyncio.gather(*(lane(numbers) for _ in range(20)))

    asyncio.run(main())


APIS = ("chat", "responses", "anthropic")


def test_with_3_percent_of_requests_rate_limited_every_turn_is_exact(emitter, provider):
    chance, turns = random.Random(1), {}
    provider.decide = lambda _: Reply(status=429 if chance.random() < 0.03 else 200)

    async def agent(number, call):
        with emitter.turn(session_id="s") as turns[f"t{number}"]:
            for step in range(20):
                await call(APIS[step % 3], f"#t{number}#", streamed=step % 4 == 0)

    play(provider, 20, agent)
    assert len(provider.requests) > len(provider.served) == 400
    assert {tag: emitter.totals(turn) for tag, turn in turns.items()} == {
        tag: provider.truth(tag) for tag in turns
    }


FIRST_REPLIES = {
    "well": Reply(),
    "gzip": Reply(gzip=True),
    "refused": Reply(status=429),
    "left": Reply(),
    "error": Reply(status=500),
    "dropped": Reply(cut_after=0),
    "cut": Reply(cut_after=1),
    "ended": Reply(end_after=2),
    "timeout": Reply(stall_after=0),
    "cancelled": Reply(stall_after=1),
    "orphaned": Reply(stall_after=0),
}
HARMLESS = {"well", "gzip", "refused"}


@pytest.mark.parametrize("count", [150, pytest.param(2000, marks=pytest.mark.chaos)])
def test_a_random_mix_of_faults_gives_no_wrong_figure(emitter, provider, monkeypatch, count):
    for sdk in (openai, anthropic):
        monkeypatch.setattr(sdk._base_client, "INITIAL_RETRY_DELAY", 0.001)
    turns, fates, arrived, orphans = {}, {}, set(), []

    def decide(request):
        """Only a step's first attempt meets its fate."""
        _, step, fate, _ = request.raw.decode().split("|")
        is_first = step not in arrived
        arrived.add(step)
        return FIRST_REPLIES[fate] if is_first else Reply()

    async def step(call, tag, id, fate, api, streamed):
        task = asyncio.create_task(
            call(api, f"#{tag}# |{id}|{fate}|", streamed, 2 if fate == "left" else None)
        )
        if FIRST_REPLIES[fate].stall_after is not None:
            while id not in arrived:  # noqa: ASYNC110 - the server's threads set no event
                await asyncio.sleep(0.005)
        if fate == "orphaned":
            orphans.append(task)
            return
        if fate == "cancelled":
            task.cancel()
        with suppress(Exception, asyncio.CancelledError):
            await asyncio.wait_for(task, 0.001 if fate == "timeout" else None)

    async def agent(number, call):
        chance, tag = random.Random(number), f"t{number}"
        fates[tag] = chance.choices(list(FIRST_REPLIES), [16, 3, 3, *[1] * 8], k=chance.randint(1, 4))
        steps = [
            step(call, tag, f"{tag}.{n}", fate, chance.choice(APIS), chance.random() < 0.5)
            for n, fate in enumerate(fates[tag])
        ]
        with suppress(LookupError), emitter.turn(session_id="s") as turns[tag]:
            for some in [steps] if chance.random() < 0.5 else [[one] for one in steps]:
                await asyncio.gather(*some)
            if chance.random() < 0.1:
                raise LookupError
        while orphans:
            orphans.pop(0).cancel()

    provider.decide = decide
    play(provider, count, agent)
    unknown = 0
    for tag, turn in turns.items():
        summary, truth = emitter.summary(turn), provider.truth(tag)
        if set(fates[tag]) <= HARMLESS:
            assert totals(summary) == truth, fates[tag]
        assert all(figure in (None, true) for figure, true in zip(totals(summary), truth, strict=True)), (
            fates[tag]
        )
        assert summary.call_count or "orphaned" in fates[tag], fates[tag]
        assert all(bound <= true for bound, true in zip(at_least(summary), truth[1:], strict=True))
        unknown += summary.usage.input_tokens is None
    assert count / 4 < unknown < count * 3 / 4


def test_a_tool_runs_a_program_and_a_subagent_has_its_own_turn(emitter, provider):
    chat = client_of(openai.OpenAI, provider).chat.completions
    with emitter.turn(session_id="s", labels={"customer": "acme"}) as turn:
        chat.create(**CHAT)
        subprocess.run(["true"], preexec_fn=os.setsid, check=True)
        with emitter.turn() as child:
            chat.create(**CHAT)
    assert [emitter.totals(one) for one in (turn, child)] == [
        (1, one.input_tokens, one.output_tokens) for one in provider.served
    ]
    assert dict(emitter.summary(child).labels) == {"customer": "acme"}


def test_a_whole_reply_without_usage_is_not_blamed_on_a_streams_option(emitter, provider):
    provider.script(Reply(body=b'{"choices":[{"message":{"content":"hi"},"finish_reason":"stop"}]}'))
    chat = client_of(openai.OpenAI, provider).chat.completions
    assert totals(run_turn(emitter, lambda: chat.create(**CHAT))) == (1, None, None)
    assert emitter.warnings == ["saw a reply without usage, so its turn has no total"]
