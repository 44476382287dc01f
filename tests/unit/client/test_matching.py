"""A call that is both captured and observed counts once."""

import time
from datetime import timedelta

import pytest

from tests.support.recorded import Recorded, at_least
from tests.unit.client.wire import ask, begin, serve
from tests.unit.providers import records
from tests.unit.providers.records import CALLS, message, message_stream
from turnstream import ModelUsage, RecordingError, measure_context
from turnstream.recording import requests

UNKNOWN = (None, None, None)


def usage(input, output, **more):
    return ModelUsage(True, input, output, **more)


@pytest.fixture
def no_hold(monkeypatch):
    monkeypatch.setattr(requests, "HOLD", timedelta())


@pytest.mark.parametrize("format", CALLS)
def test_a_reply_and_a_stream_match_and_take_the_callers_fields(emitter, format):
    whole, stream = CALLS[format]
    with emitter.turn(session_id="s") as turn:
        reply = serve(whole("a"), format, model_messages=3, provider="aws")
        turn.observe(reply, format=format, context=measure_context(history=[1, 2]), auxiliary=True, id="mine")
        turn.observe(reply, format=format)
        list(turn.observe(iter(serve(stream("b"), format)), format=format, context_limit_tokens=400))
    assert (emitter.totals(turn), emitter.summary(turn).context_occupancy_percent) == ((2, 200, 20), 25)
    first = emitter.observations(turn)[0]
    assert (first.id, first.provider, first.auxiliary) == ("mine", "aws", True)
    assert (first.history_messages, first.model_messages) == (2, 3)


@pytest.mark.parametrize(
    "report",
    [
        usage(170, 10),
        ModelUsage(False, 100, 10),
        ModelUsage(False, 100, 10, 50, 20),
        ModelUsage(None, 170, 10),
    ],
)
def test_counts_match_with_or_without_the_cache(emitter, report):
    with emitter.turn(session_id="s") as turn:
        serve(message(read=50, write=20))
        turn.observe(report)
    assert emitter.totals(turn) == (1, 170, 10)


def test_a_frameworks_own_id_matches_by_counts_and_may_come_again(emitter):
    with emitter.turn(session_id="s") as turn:
        ask(), ask()
        for _ in range(3):
            turn.observe(records.chat("made-up"), format="openai-chat")
        for _ in range(2):
            turn.observe(usage(100, 10), id="mine")
    assert emitter.totals(turn) == (2, 200, 20)


def test_a_total_matches_the_calls_of_each_run(emitter):
    with emitter.turn(session_id="s") as turn:
        for _ in range(2):
            ask(100, 10), ask(300, 5)
            turn.observe(usage(400, 15), model="framework", context_limit_tokens=1000)
    summary = emitter.summary(turn)
    assert (emitter.totals(turn), summary.context_occupancy_percent) == ((4, 800, 30), 30)
    assert summary.last_model == "claude-x"


@pytest.mark.parametrize("own", [0, 1])
def test_a_total_that_takes_in_a_childs_calls_leaves_them_the_childs(emitter, own):
    with emitter.turn(session_id="s") as parent:
        for _ in range(own):
            ask(1, 1)
        with emitter.turn() as child:
            ask(), ask()
        parent.observe(usage(200 + own, 20 + own))
    assert (emitter.outcome(parent).observation_count, emitter.totals(child)) == (own, (2, 200, 20))


def test_what_matches_nothing_is_a_call_only_if_no_captured_call_is_unmatched(emitter):
    with emitter.turn(session_id="s") as clear:
        clear.observe(ask(), format="anthropic")
        waiting = begin()
        clear.observe(usage(7, 7))
        waiting.refused()
    with emitter.turn(session_id="s") as doubtful:
        ask()
        doubtful.observe(usage(7, 7))
    assert emitter.totals(clear) == (2, 107, 17)
    assert (emitter.totals(doubtful), at_least(emitter.summary(doubtful))) == (UNKNOWN, (100, 10))


def test_a_server_with_one_id_for_all_replies(emitter):
    with emitter.turn(session_id="s") as turn:
        replies = [serve(message("same", output=output)) for output in (10, 11, 12)]
        for reply in replies * 2:
            turn.observe(reply, format="anthropic")
    assert emitter.totals(turn) == (3, 300, 33)


@pytest.mark.parametrize(
    ("id", "totals"), [("msg_013Zva2CMHLNnXjNJJKqJ2EF", (1, 100, 10)), ("same", UNKNOWN)]
)
def test_a_replayed_reply_counts_once(emitter, id, totals):
    with emitter.turn(session_id="s") as turn:
        serve(message(id)), serve(message(id))
    assert (emitter.totals(turn), at_least(emitter.summary(turn))) == (totals, (100, 10))


def test_an_error_matches_a_captured_failure(emitter):
    with emitter.turn(session_id="s") as turn:
        begin().failed(TimeoutError())
        turn.observe(RuntimeError("wrapped"), model="given")
        ask()
    assert (emitter.totals(turn), emitter.observations(turn)[0].model) == ((2, None, None), "given")


def test_an_error_invents_no_call_beside_a_refusal_or_a_request_under_way(emitter):
    with emitter.turn(session_id="s") as refused:
        begin().refused()
        refused.observe(RuntimeError("a framework's own"))
        ask()
    with emitter.turn(session_id="s") as waiting:
        begin()
        waiting.observe(TimeoutError())
    assert (emitter.totals(refused), emitter.totals(waiting)) == ((1, 100, 10), UNKNOWN)
    assert len(emitter.observations(waiting)) == 1


def test_a_stream_that_is_left_midway_is_one_call_with_a_lower_bound(emitter):
    with emitter.turn(session_id="s") as turn:
        begin(streaming=True).reader.feed(message_stream()[0])
        next(turn.observe(iter(message_stream()), format="anthropic", context_limit_tokens=400))
    summary = emitter.summary(turn)
    assert (emitter.totals(turn), at_least(summary)[0]) == ((1, None, None), 100)
    assert (summary.context_limit_tokens, summary.status) == (400, "completed")


def test_captured_calls_satisfy_geminis_history_and_its_joined_stream(emitter):
    answered = [
        {"role": "model", "parts": []},
        {"role": "user", "parts": [{"functionResponse": {"name": "f"}}]},
    ]
    with emitter.turn(session_id="s") as turn:
        *_, last = (serve(records.gemini(f"g{n}"), "gemini") for n in range(3))
        turn.observe(last | {"automaticFunctionCallingHistory": answered * 2}, format="gemini")
        chunks = [one for id in "ab" for one in serve(records.gemini_stream(id), "gemini")]
        turn.observe(chunks, format="gemini")
        turn.observe(usage(1, 1))
    assert emitter.totals(turn) == (6, 501, 51)


def test_a_background_response_is_one_call_until_its_result(emitter):
    queued = records.response() | {"status": "queued", "usage": None}
    with emitter.turn(session_id="s") as turn:
        turn.observe(serve(queued, "openai-responses"), format="openai-responses", context_limit_tokens=400)
        for reply in (queued, records.response(), records.response()):
            turn.observe(reply, format="openai-responses")
    assert (emitter.totals(turn), emitter.summary(turn).context_limit_tokens) == ((1, 100, 10), 400)


def test_a_call_is_held_and_keeps_its_own_time(emitter):
    with emitter.turn(session_id="s") as turn:
        reply, finished = ask(), time.time()
        emitter.tick()
        assert emitter.events(turn) == []
        time.sleep(0.01)
        turn.observe(reply, format="anthropic")
        (event,) = emitter.events(turn)
    assert finished - 5 < event.occurred_at.timestamp() <= finished + 0.001


def test_a_match_after_the_hold_sends_nothing(emitter, no_hold):
    with emitter.turn(session_id="s") as turn:
        first, _ = ask(), ask(5, 5)
        emitter.tick()
        assert len(emitter.events(turn)) == 2
        turn.observe(first, format="anthropic", context_limit_tokens=400)
    turn.observe(usage(5, 5))
    assert (emitter.totals(turn), len(emitter.events(turn)), emitter.warnings) == ((2, 105, 15), 3, [])


def test_the_hold_lasts_while_the_caller_reads_the_stream(emitter, no_hold):
    with emitter.turn(session_id="s") as turn:
        stream = turn.observe(iter(serve(message_stream())), format="anthropic", context_limit_tokens=400)
        for _ in stream:
            emitter.tick()
    assert (emitter.totals(turn), emitter.summary(turn).context_limit_tokens) == ((1, 100, 10), 400)


@pytest.mark.parametrize("how", ["reply", "counts", "stream"])
def test_a_match_moves_the_call_to_the_turn_that_observed_it(emitter, how):
    with emitter.turn(session_id="s") as outer:
        ask(1, 1)
        other = emitter.turn(session_id="t")
        reply = serve(message_stream()) if how == "stream" else ask()
        other.observe(usage(100, 10) if how == "counts" else reply, format="anthropic")
        other.end()
    assert (emitter.totals(outer), emitter.totals(other)) == ((1, 1, 1), (1, 100, 10))


def test_a_reply_handed_to_another_turn_counts_once(emitter):
    with emitter.turn(session_id="s") as parent:
        with emitter.turn() as child:
            reply = child.observe(ask(), format="anthropic")
        parent.observe(reply, format="anthropic")
        held = ask(5, 5)
        with emitter.turn(session_id="t") as other:
            other.observe(held, format="anthropic")
    assert [emitter.outcome(one).observation_count for one in (parent, child, other)] == [0, 1, 1]


def test_closing_sends_what_is_held():
    with Recorded() as emitter, emitter.turn(session_id="s") as turn:
        ask()
        emitter.close()
        assert len(emitter.observations(turn)) == 1


def test_the_emitters_windows_and_providers():
    with Recorded(context_windows={"asked": 400, "gpt-x": 200}, providers={"LLM.test": "azure"}) as emitter:
        with emitter.turn(session_id="s") as turn:
            ask()
            serve(records.chat(), "openai-chat", host="llm.test:8443", provider="openai")
            serve(message(), host="elsewhere.test", model="asked-2")
        found = [(one.context_limit_tokens, one.provider) for one in emitter.observations(turn)]
    assert found == [(400, "azure"), (200, "azure"), (None, None)]


def test_a_strict_turn_raises_for_a_captured_call_only_at_its_end():
    with Recorded(strict=True) as emitter:
        with pytest.raises(RecordingError, match="odd shape"), emitter.turn(session_id="s") as turn:
            begin().unreadable("odd shape")
            ask()
        assert (emitter.totals(turn), emitter.outcome(turn).fault_code) == ((2, None, None), "model_boundary")


def test_an_estimate_replaces_missing_usage_only_in_a_declared_call(emitter):
    without_usage = records.chat_stream()[:-1]
    with emitter.turn(session_id="s") as estimated:
        serve(without_usage, "openai-chat")
        estimated.observe(records.chat(), format="openai-chat")
    with emitter.turn(session_id="s") as declared, declared.call() as call:
        serve(without_usage, "openai-chat")
        call.observe(usage(7, 3))
    with emitter.turn(session_id="s") as timed_out, timed_out.call() as call:
        begin().failed(TimeoutError())
        call.observe(usage(7, 3))
    assert list(map(emitter.totals, (estimated, declared, timed_out))) == [
        (1, None, None),
        (1, 7, 3),
        (1, None, None),
    ]
    assert "include_usage" in emitter.warnings[0]


def test_a_worker_left_over_from_an_ended_turn_reports_to_another_as_before(emitter):
    with emitter.turn(session_id="s") as first:
        ask()
    with emitter.turn(session_id="s") as second, first.attach():
        second.observe(ask(), format="anthropic")
        second.observe(ask(5, 5), format="anthropic")
    assert (emitter.totals(first), emitter.totals(second)) == ((1, 100, 10), (2, 105, 15))


def test_a_total_for_each_of_several_children(emitter):
    with emitter.turn(session_id="s") as parent:
        for size in (100, 7):
            with emitter.turn():
                ask(size), ask(size)
        parent.observe(usage(200, 20))
        parent.observe(usage(14, 20))
    assert emitter.outcome(parent).observation_count == 0


def test_a_declared_call_whose_reply_is_not_the_captured_one_leaves_no_total(emitter):
    with emitter.turn(session_id="s") as turn, turn.call() as call:
        ask(5, 5)
        call.observe(message("over-grpc", fresh=9000), format="anthropic")
    assert (emitter.totals(turn), at_least(emitter.summary(turn))) == (UNKNOWN, (5, 5))
