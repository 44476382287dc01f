import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest import mock

import pytest

from tests.support.recorded import Recorded
from tests.unit.client.wire import ask, begin, serve
from tests.unit.providers.records import message
from turnstream import LimitExceeded, ModelUsage


def ending(emitter, turn):
    outcome = emitter.outcome(turn)
    return outcome.status, outcome.fault_code, emitter.totals(turn)


@pytest.mark.parametrize("limit", [{"max_calls": 3}, {"max_tokens": 221}, {"max_tokens": 330}])
@pytest.mark.parametrize("how", ["captured", "observed too", "declared", "declared and captured"])
def test_the_next_request_is_not_made(emitter, limit, how):
    def call():
        if how.startswith("declared"):
            with turn.call() as declared:
                ask() if "captured" in how else declared.observe(ModelUsage(True, 100, 10))
        elif how == "captured":
            ask()
        else:
            turn.observe(ask(), format="anthropic")

    with (
        pytest.raises(LimitExceeded, match="has reached its limit"),
        emitter.turn(session_id="s", **limit) as turn,
    ):
        for _ in range(10):
            call()
    assert ending(emitter, turn) == ("failed", "limit_exceeded", (3, 300, 30))


def test_a_turn_that_stays_within_its_limit_completes_and_a_refusal_is_no_call(emitter):
    with emitter.turn(session_id="s", max_calls=2) as turn:
        begin().refused()
        ask(), ask()
    assert ending(emitter, turn) == ("completed", None, (2, 200, 20))


def test_cached_tokens_count(emitter):
    with pytest.raises(LimitExceeded), emitter.turn(session_id="s", max_tokens=1000):
        serve(message(fresh=1, read=2000))
        ask()


def test_children_count_and_stop_the_parent(emitter):
    with pytest.raises(LimitExceeded), emitter.turn(session_id="s", max_calls=3) as parent:
        ask()
        with emitter.turn(), emitter.turn(max_calls=100) as first:
            ask()
        with emitter.turn(parent=parent.carrier()) as second:
            ask(), ask()
    assert [ending(emitter, one)[1:] for one in (first, second, parent)] == [
        (None, (1, 100, 10)),
        *[("limit_exceeded", (1, 100, 10))] * 2,
    ]


def test_a_childs_limit_is_its_own(emitter):
    with emitter.turn(session_id="s") as parent:
        with pytest.raises(LimitExceeded), emitter.turn(max_calls=0):
            ask()
        ask()
    assert ending(emitter, parent) == ("completed", None, (1, 100, 10))


def test_threads_cannot_pass_the_limit_together(emitter):
    with emitter.turn(session_id="s", max_calls=50) as turn, ThreadPoolExecutor(8) as pool:
        for _ in range(200):
            pool.submit(ask)
    assert ending(emitter, turn) == ("failed", "limit_exceeded", (50, 5000, 500))


def test_it_comes_out_of_the_block_however_it_was_wrapped_but_a_cancellation_wins(emitter):
    async def run(error):
        async with emitter.turn(session_id="s", max_calls=0):
            with suppress(LimitExceeded):
                ask()
            raise error

    with pytest.raises(LimitExceeded):
        asyncio.run(run(ConnectionError("a framework's own")))
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(run(asyncio.CancelledError()))


@pytest.mark.parametrize("option", ["enforce_budgets", "watch_budgets"])
def test_only_an_emitter_that_enforces_budgets_stops_a_turn_that_is_over_one(option):
    over = set()
    watch = mock.Mock(is_over=lambda labels, session, jobs: bool(over & {*labels.values(), session, *jobs}))
    with mock.patch("turnstream.client.delivery.budget_watch.BudgetWatch", return_value=watch):
        emitter = Recorded(**{option: True})
    with emitter, suppress(LimitExceeded), emitter.turn(session_id="s") as parent, emitter.turn() as turn:
        ask()
        was_over = turn.over_budget
        over.add(parent.runtime_job_id)
        is_over = turn.over_budget
        ask()
    stopped = ("failed", "limit_exceeded", (1, 100, 10))
    assert ending(emitter, turn) == (
        stopped if option == "enforce_budgets" else ("completed", None, (2, 200, 20))
    )
    assert (was_over, is_over, watch.close.called) == (False, True, True)


def test_with_no_watch_a_turn_is_never_over_budget(emitter):
    with emitter.turn(session_id="s") as turn:
        assert turn.over_budget is False
