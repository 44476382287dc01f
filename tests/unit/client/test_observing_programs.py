"""Programs that report each call with `observe`, as all did before there was capture."""

import queue
import threading
from collections import deque
from datetime import timedelta

import pytest

from tests.support.recorded import Recorded
from tests.unit.client.wire import ask, begin
from turnstream import ModelUsage
from turnstream.recording import requests

UNKNOWN = (None, None, None)


def test_a_report_of_something_else_comes_before_that_of_the_call():
    with Recorded(strict=True) as emitter, emitter.turn(session_id="s") as turn:
        reply = ask()
        turn.observe(ModelUsage(True, 7, 3))
        turn.observe(reply, format="anthropic")
    assert emitter.totals(turn) == (2, 107, 13)


@pytest.fixture
def no_hold(monkeypatch):
    monkeypatch.setattr(requests, "HOLD", timedelta())


def test_a_window_and_a_model_are_used_however_late_they_come(emitter, no_hold):
    with emitter.turn(session_id="s") as turn:
        main, title = ask(100), ask(7)
        emitter.tick()
        turn.observe(main, format="anthropic", context_limit_tokens=400, model="given")
        turn.observe(title, format="anthropic", auxiliary=True)
    summary = emitter.summary(turn)
    assert (emitter.totals(turn), summary.last_model, summary.context_occupancy_percent) == (
        (2, 107, 20),
        "given",
        25,
    )


def test_a_price_that_is_described_too_late_leaves_no_total(emitter, no_hold):
    with emitter.turn(session_id="s") as turn:
        reply = ask()
        emitter.tick()
        turn.observe(reply, format="anthropic", billed_units={"web_searches": 2})
    assert emitter.totals(turn) == UNKNOWN


@pytest.mark.parametrize("channel", ["queue", "deque"])
def test_a_queues_thread_outlives_the_turn_that_started_it(emitter, channel):
    jobs, waiting, ready, turns = queue.Queue(), deque(), threading.Semaphore(0), []
    put = jobs.put if channel == "queue" else lambda job: (waiting.append(job), ready.release())
    get = jobs.get if channel == "queue" else lambda: ready.acquire() and waiting.popleft()

    def serve():
        for turn, size, done in iter(get, None):
            turn.observe(ask(size), format="anthropic")
            done.set()

    for size in (100, 7):
        with emitter.turn(session_id="s") as turn:
            if not turns:
                threading.Thread(target=serve).start()
            turns.append(turn)
            put((turn, size, done := threading.Event()))
            assert done.wait(60)
    put(None)
    emitter.release()
    assert list(map(emitter.totals, turns)) == [(1, 100, 10), (1, 7, 10)]
    assert [len(emitter.observations(turn)) for turn in turns] == [1, 1]


@pytest.mark.parametrize("observer", [0, 1])
@pytest.mark.parametrize("inner", [{}, {"app_id": "other"}, {"capture": False}])
def test_a_call_that_is_observed_on_one_of_two_emitters_counts_there(emitter, inner, observer):
    with Recorded(**inner) as second:
        with emitter.turn(session_id="s") as one, second.turn(session_id="s") as two:
            (one, two)[observer].observe(ask(), format="anthropic")
        counts = [emitter.outcome(one).observation_count, second.outcome(two).observation_count]
    assert counts == [1 - observer, observer]


def test_two_emitters_of_one_app_count_a_call_once(emitter):
    with Recorded() as second, emitter.turn(session_id="s") as one, second.turn(session_id="s") as two:
        ask()
    assert (emitter.outcome(one).observation_count, second.totals(two)) == (0, (1, 100, 10))


def test_a_turn_without_a_block_has_a_total_only_if_it_is_told_of_each_call(emitter):
    silent = emitter.turn(session_id="s")
    ask()
    silent.end()
    first, second = emitter.turn(session_id="s"), emitter.turn(session_id="s")
    begin().refused()
    first.observe(ask(100), format="anthropic")
    second.observe(ask(7), format="anthropic")
    first.end(), second.end()
    assert emitter.outcome(silent).observation_count is None
    assert (emitter.totals(first), emitter.totals(second)) == ((1, 100, 10), (1, 7, 10))
    (warning,) = emitter.warnings
    assert "turn.attach()" in warning


def test_the_parts_of_a_price_can_be_given(emitter):
    with emitter.turn(session_id="s") as turn:
        turn.observe(ModelUsage(False, 1, 1, 0, 50), cache_write_1h_input_tokens=20, stated_cost_nano_usd=0)
    (found,) = emitter.observations(turn)
    assert (found.cache_write_1h_input_tokens, found.stated_cost_nano_usd, emitter.warnings) == (20, 0, [])
