"""The real OpenAI and Anthropic SDKs, against a loopback server, through to a summary."""

import asyncio
from datetime import timedelta

import anthropic
import openai
import pydantic
import pytest

from tests.integration.client.app import totals
from tests.support.waiting import wait_for
from tests.unit.providers.records import SECRET
from turnstream.recording import requests

ASK = {"model": "ok", "messages": [{"role": "user", "content": SECRET}]}
CHAT_STREAM = {**ASK, "stream_options": {"include_usage": True}}
CLAUDE = {**ASK, "max_tokens": 50}
RESPONSES = {"model": "ok", "input": SECRET}


def test_openai(app, emitter, options):
    with openai.OpenAI(**options) as client, emitter.turn(session_id="s") as turn:
        chat, responses = client.chat.completions, client.responses
        assert turn.observe(chat.create(**ASK), format="openai-chat").choices[0].message.content == SECRET
        stream = chat.create(**CHAT_STREAM, stream=True)
        assert turn.observe(stream, format="openai-chat") is stream
        assert len(list(stream)) == 4
        with turn.observe(chat.stream(**CHAT_STREAM), format="openai-chat") as helper:
            turn.observe(helper.get_final_completion(), format="openai-chat")  # the same call again
        turn.observe(responses.create(**RESPONSES), format="openai-responses")
        assert (
            len(list(turn.observe(responses.create(**RESPONSES, stream=True), format="openai-responses")))
            == 3
        )
        with responses.stream(**RESPONSES) as helper:
            final = turn.observe(helper, format="openai-responses").get_final_response()
            turn.observe(final, format="openai-responses")
    assert totals(app.summary(turn)) == (6, 600, 60)


def test_anthropic(app, emitter, options):
    with anthropic.Anthropic(**options) as client, emitter.turn(session_id="s") as turn:
        turn.observe(client.messages.create(**CLAUDE), format="anthropic")
        with turn.observe(client.messages.create(**CLAUDE, stream=True), format="anthropic") as stream:
            assert [event.type for event in stream][-1] == "message_stop"
        with turn.observe(
            client.messages.stream(**CLAUDE), format="anthropic", context_limit_tokens=400
        ) as helper:
            assert "".join(helper.text_stream) == SECRET
            turn.observe(helper.get_final_message(), format="anthropic")  # the same call again
    summary = app.summary(turn)
    assert totals(summary) == (3, 300, 30)
    assert (summary.last_model, summary.finish_reason) == ("claude-x", "end_turn")
    assert summary.context_occupancy_percent == 25


def test_both_asynchronously_and_strictly(app, options):
    async def agent():
        async with (
            openai.AsyncOpenAI(**options) as gpt,
            anthropic.AsyncAnthropic(**options) as claude,
            app.emitter(strict=True) as emitter,
            emitter.turn(session_id="s") as turn,
        ):
            turn.observe(await gpt.responses.create(**RESPONSES), format="openai-responses")
            stream = await gpt.chat.completions.create(**CHAT_STREAM, stream=True)
            async with turn.observe(stream, format="openai-chat") as stream:
                assert len([chunk async for chunk in stream]) == 4
            async with turn.observe(claude.messages.stream(**CLAUDE), format="anthropic") as helper:
                assert await helper.get_final_text() == SECRET
        return turn

    assert totals(app.summary(asyncio.run(agent()))) == (3, 300, 30)


@pytest.mark.parametrize(("model", "cause"), [("refuse", "rate_limited"), ("cut", "connection")])
@pytest.mark.parametrize("sdk", [openai, anthropic], ids=["openai", "anthropic"])
def test_a_failed_call_fails_the_turn_with_its_cause_and_no_total(app, emitter, options, sdk, model, cause):
    with pytest.raises(Exception, match=r"(?i)429|connection"), emitter.turn(session_id="s") as turn:
        if sdk is openai:
            stream = sdk.OpenAI(**options).chat.completions.create(**ASK | {"model": model}, stream=True)
            list(turn.observe(stream, format="openai-chat"))
        else:
            helper = sdk.Anthropic(**options).messages.stream(**CLAUDE | {"model": model})
            with turn.observe(helper, format="anthropic") as stream:
                stream.until_done()
    summary = app.summary(turn)
    assert (summary.status, summary.failure_cause) == ("failed", cause)
    if model == "refuse":
        assert summary.unknown_reason == "no_observations"
    else:
        assert totals(summary) == (1, None, None)


def test_a_reply_that_the_sdk_cannot_parse_is_still_counted(app, emitter, options):
    class Answer(pydantic.BaseModel):
        value: int

    with pytest.raises(pydantic.ValidationError), emitter.turn(session_id="s") as turn:
        chat = openai.OpenAI(**options).chat.completions
        turn.observe(chat.create(**ASK), format="openai-chat")
        turn.observe(chat.parse(**ASK, response_format=Answer), format="openai-chat")
    assert (totals(app.summary(turn)), app.summary(turn).failure_cause) == (
        (2, 200, 20),
        "invalid_response",
    )


def test_a_captured_call_is_sent_while_its_turn_is_still_open(app, emitter, options, monkeypatch):
    monkeypatch.setattr(requests, "HOLD", timedelta(seconds=0.2))
    with anthropic.Anthropic(**options) as client, emitter.turn(session_id="s") as turn:
        reply = client.messages.create(**CLAUDE)
        wait_for(lambda: app.events(turn), "the held call")
        turn.observe(reply, format="anthropic")
    assert (totals(app.summary(turn)), len(app.events(turn))) == ((1, 100, 10), 2)
