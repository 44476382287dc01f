"""Declared calls, tools, child turns, refusals, and when a turn sends its count."""

import asyncio
import socket
from contextlib import suppress

import anthropic
import httpx
import openai
import pytest
import requests

from tests.support.recorded import Recorded
from tests.unit.client.wire import ask, begin
from tests.unit.providers.records import SECRET, message, message_stream
from turnstream import ModelUsage, TurnstreamError, current_turn

USAGE = ModelUsage(True, 7, 3)
UNKNOWN = (None, None, None)


def answered(status, url="https://llm.test/v1/messages"):
    response = httpx.Response(status, request=httpx.Request("POST", url))
    return httpx.HTTPStatusError(SECRET, request=response.request, response=response)


def test_a_declared_call_takes_its_usage_and_causes_no_doubt(emitter):
    with emitter.turn(session_id="s") as turn:
        ask(7, 3)
        with turn.call(model="m", provider="aws", billed_units={"web_searches": 1}) as call:
            assert call.observe(USAGE, price_context={"speed": "fast"}) is USAGE
        with turn.call():
            turn.observe(ModelUsage(True, 1, 1))
        with turn.call() as call:
            stream = call.observe(iter(message_stream()), format="anthropic")
        list(stream)
        with turn.call() as call:
            pass
        call.observe(ModelUsage(True, 2, 2))
    assert emitter.totals(turn) == (5, 117, 19)
    first = emitter.observations(turn)[0]
    assert (first.model, first.provider) == ("m", "aws")
    assert (first.price_context, first.billed_units) == ({"speed": "fast"}, {"web_searches": 1})


@pytest.mark.parametrize(
    ("error", "expected"),
    [(None, (2, None, None)), (TimeoutError(), (2, None, None)), (answered(429), (1, 100, 10))],
)
def test_a_declared_call_is_counted_on_entry(emitter, error, expected):
    with emitter.turn(session_id="s") as turn:
        ask()
        with suppress(Exception), turn.call(model="m"):
            if error:
                raise error
        if error:
            turn.observe(error)
    assert emitter.totals(turn) == expected


@pytest.mark.parametrize("observes", [False, True])
def test_the_first_request_served_in_a_declared_call_is_that_call(emitter, observes):
    with emitter.turn(session_id="s") as turn, turn.call(auxiliary=True) as call:
        begin().refused()
        reply, _ = ask(), ask(5, 5)
        if observes:
            call.observe(reply, format="anthropic")
    assert emitter.totals(turn) == (2, 105, 15)
    assert [one.auxiliary for one in emitter.observations(turn)] == [True, None]


def test_a_declared_call_that_falls_back_to_an_unseen_client(emitter):
    with emitter.turn(session_id="s") as turn, turn.call() as call:
        begin().refused()
        call.observe(USAGE)
    assert emitter.totals(turn) == (1, 7, 3)


@pytest.mark.parametrize("status", [400, 401, 403, 404, 408, 413, 429, 500, 503, 529])
def test_an_observed_refusal_is_no_call(emitter, status):
    with emitter.turn(session_id="s") as turn:
        turn.observe(answered(status))
        turn.observe(USAGE)
    assert emitter.totals(turn) == ((2, None, None) if status in (400, 408, 500, 503) else (1, 7, 3))


def test_other_errors_that_show_that_nothing_was_served(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed, Recorded(capture=False) as emitter, emitter.turn(session_id="s") as turn:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        options = {"base_url": url, "api_key": "none", "max_retries": 0}
        for request in (
            lambda: requests.post(url, timeout=30),
            lambda: openai.OpenAI(**options).responses.create(model="m", input=""),
            lambda: anthropic.Anthropic(**options).messages.create(model="m", max_tokens=1, messages=[]),
        ):
            with pytest.raises(Exception, match="onnection") as raised:
                request()
            turn.observe(raised.value)
        turn.observe(answered(503, "https://api.anthropic.com/v1/messages"))
        turn.observe(USAGE)
    assert emitter.totals(turn) == (1, 7, 3)


def test_a_timeout_while_handling_a_refusal_is_a_call(emitter):
    timeout = TimeoutError()
    timeout.__context__ = answered(429)
    with emitter.turn(session_id="s") as turn:
        turn.observe(timeout)
    assert emitter.totals(turn) == (1, None, None)


@pytest.mark.parametrize("error", [KeyError(), TimeoutError(), answered(500), asyncio.CancelledError()])
@pytest.mark.parametrize("how", ["captured", "both", "declared", "observed"])
def test_an_exception_keeps_the_count_unless_a_call_may_have_gone_unseen(emitter, error, how):
    with pytest.raises(type(error)), emitter.turn(session_id="s") as turn:
        if how == "declared":
            with turn.call() as call:
                call.observe(message(), format="anthropic")
        else:
            reply = message() if how == "observed" else ask()
            if how != "captured":
                turn.observe(reply, format="anthropic")
        raise error
    assert emitter.totals(turn) == (UNKNOWN if how == "observed" else (1, 100, 10))
    assert len(emitter.observations(turn)) == 1


@pytest.mark.parametrize(
    ("capture", "error", "count"),
    [(True, KeyError(), 0), (True, answered(429), 0), (True, answered(500), None), (False, KeyError(), None)],
)
def test_an_exception_before_any_call(capture, error, count):
    with Recorded(capture=capture) as emitter, suppress(Exception), emitter.turn(session_id="s") as turn:
        raise error
    assert emitter.outcome(turn).observation_count == count


def test_a_tool_is_timed_and_its_error_passes(emitter):
    async def cancelled(turn):
        async with turn.tool(server="s", tool="t"):
            raise asyncio.CancelledError

    with emitter.turn(session_id="s") as turn:
        with turn.tool(server="s", tool="t"):
            pass
        with turn.tool(server="s", tool="t") as run:
            run.outcome = "denied"
        for error in (KeyError(SECRET), TimeoutError()):
            with pytest.raises(type(error)), turn.tool(server="s", tool="t"):
                raise error
        with pytest.raises(asyncio.CancelledError):
            asyncio.run(cancelled(turn))
    outcomes = [one.outcome for one in emitter.tool_calls()]
    assert outcomes == ["ok", "denied", "tool_error", "timeout", "cancelled"]
    assert emitter.outcome(turn).observation_count == 0


def test_a_child_inherits_and_keeps_its_own_calls(emitter):
    with emitter.turn(session_id="s", labels={"customer": "acme", "agent": "main"}) as parent:
        with emitter.turn(labels={"agent": "search"}) as child:
            assert current_turn() is child
            ask(5, 5)
        with emitter.turn(session_id="s", trace_id="own", parent_job_id="p") as told:
            pass
        with emitter.turn(session_id="other") as stranger:
            pass
        ask()
    assert current_turn() is None
    assert (emitter.totals(parent), emitter.totals(child)) == ((1, 100, 10), (1, 5, 5))
    child, told, stranger = map(emitter.summary, (child, told, stranger))
    assert (child.session_id, child.parent_job_id, child.trace_id) == (
        "s",
        parent.runtime_job_id,
        parent.trace_id,
    )
    assert child.labels == {"customer": "acme", "agent": "search"}
    assert (told.trace_id, told.parent_job_id, told.labels["customer"]) == ("own", "p", "acme")
    assert (stranger.parent_job_id, stranger.labels) == (None, {})


def test_unfit_price_facts_cost_the_provider_and_not_the_usage(emitter):
    with emitter.turn(session_id="s") as turn:
        turn.observe(USAGE, billed_units={"web_searches": SECRET}, provider="openai")
        turn.observe(USAGE, provider="openai", price_context=[SECRET])
    assert ([one.provider for one in emitter.observations(turn)], emitter.totals(turn)) == (
        [None] * 2,
        (2, 14, 6),
    )


@pytest.mark.parametrize(
    "arguments",
    [
        {"context_windows": {"m": 0}},
        {"context_windows": ["m"]},
        {"providers": {"https://llm.test": "openai"}},
    ],
)
def test_an_unfit_table_is_refused_by_name(arguments):
    with pytest.raises(TurnstreamError, match=next(iter(arguments))):
        Recorded(**arguments)
