"""The recorder by itself: no broker, no clock and no thread."""

from datetime import UTC, datetime

import pytest

from tests.support.recorded import at_least, summarize, totals
from turnstream.model.events import ModelUsage, Outcome, Transform
from turnstream.model.limits import MAX_OBSERVATIONS, MAX_PRICE_CONTEXT
from turnstream.providers.calls import Call
from turnstream.recording.recorder import Recorder
from turnstream.recording.slots import Slot

ENVELOPE = {"runtime_job_id": "j", "session_id": "s", "turn_id": "t", "generation": 0}
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def call(id=None, input=100, output=10, **more):
    return Call(id, usage=ModelUsage(True, input, output), **more)


def summary_of(*calls):
    recorder = Recorder(ENVELOPE)
    for one in calls:
        recorder.record(one)
    recorder.end()
    (summary,) = summarize(recorder.take_events())
    return summary


def observed(reply, given=None, windows=()):
    recorder = Recorder(ENVELOPE, dict(windows))
    recorder.record(reply, given)
    return [event.observation for event in recorder.take_events()]


def test_events_are_handed_over_once_with_the_times_passed_in():
    recorder = Recorder(ENVELOPE)
    recorder.record(call("a"), at=NOON)
    (event,) = recorder.take_events()
    assert (event.occurred_at, event.observation.id, event.observation.sequence) == (NOON, "a", 1)
    for _ in range(2):
        recorder.end(Outcome("cancelled"), at=NOON)
    (event,) = recorder.take_events()
    assert (event.occurred_at, event.outcome) == (NOON, Outcome("cancelled", 1))


def test_a_call_is_counted_from_its_beginning_and_filled_once():
    recorder, filled, unfilled, withdrawn = Recorder(ENVELOPE), Slot({}), Slot({}), Slot({})
    for slot in (filled, unfilled, withdrawn):
        recorder.begin(slot)
    recorder.withdraw(withdrawn)
    for slot in (filled, filled, withdrawn):
        recorder.finish(slot, call())
    recorder.end()
    (summary,) = summarize(recorder.take_events())
    assert (totals(summary), at_least(summary)) == ((2, None, None), (100, 10))


@pytest.mark.parametrize(
    ("again", "expected"),
    [
        (call("a", model="m", created=5), (1, 100, 10)),
        (call("a"), (1, 100, 10)),
        (call("a", input=200), (2, 300, 20)),
        (call("a", model="m", created=6), (2, 200, 20)),
        (call("a", model="n", created=6.0), (2, 200, 20)),
        (call("a", model="n", created=5), "conflict"),
        (call("a", output=11), "conflict"),
        (Call("a"), "conflict"),
    ],
)
@pytest.mark.parametrize("times", [1, 2])
def test_an_id_that_comes_again(again, expected, times):
    summary = summary_of(call("a", model="m", created=5), *[again] * times)
    assert (summary.unknown_reason or totals(summary)) == expected
    assert at_least(summary) == ((100, 10) if expected == "conflict" else expected[1:])


def test_a_refusal_is_no_call_and_fails_the_turn_only_as_its_last_reply():
    refusal = Call(failure_cause="rate_limited", refused=True)
    retried, gave_up = summary_of(refusal, call()), summary_of(call(), refusal)
    assert (totals(retried), retried.status) == ((1, 100, 10), "completed")
    assert (totals(gave_up), gave_up.status, gave_up.failure_cause) == (
        (1, 100, 10),
        "failed",
        "rate_limited",
    )


def test_what_was_certain_of_a_cut_call_enters_the_lower_bound_only():
    summary = summary_of(call(), Call(usage_at_least=ModelUsage(True, 7)))
    assert (totals(summary), at_least(summary)) == ((2, None, None), (107, 10))


def test_calls_that_a_reply_only_proves_leave_no_count_and_are_not_invented():
    summary = summary_of(call(unseen=2))
    assert (summary.unknown_reason, summary.observed_by_model[0].call_count) == ("no_observation_count", 1)


def test_price_facts_reach_the_call_and_its_passes():
    reply = call(price_context={"speed": "fast"}, billed_units={"web_searches": 2}, passes=[call()])
    own, side = observed(reply, {"provider": "aws", "price_context": {"processing": "batch"}})
    context = {"speed": "fast", "processing": "batch"}
    assert (own.provider, own.price_context, own.billed_units) == ("aws", context, {"web_searches": 2})
    assert (side.provider, side.price_context, side.billed_units, side.auxiliary) == (
        "aws",
        context,
        None,
        True,
    )


def test_price_facts_that_do_not_fit_leave_the_call_unpriced():
    many = {str(n): "x" for n in range(MAX_PRICE_CONTEXT)}
    (own,) = observed(call(price_context={"speed": "fast"}), {"provider": "aws", "price_context": many})
    assert (own.provider, own.price_context, own.usage.input_tokens) == (None, None, 100)


@pytest.mark.parametrize(
    ("model", "given", "window"),
    [
        ("m", {}, 400),
        ("m-2026", {}, None),
        ("m", {"context_limit_tokens": 9}, 9),
        (None, {"model": "m"}, 400),
    ],
)
def test_a_window_comes_from_the_caller_or_an_exact_name(model, given, window):
    assert observed(call(model=model), given, {"m": 400})[0].context_limit_tokens == window


def test_a_late_call_is_a_snapshot_and_a_problem():
    recorder = Recorder(ENVELOPE)
    recorder.end()
    recorder.record(call())
    assert recorder.take_events()[-1].observation.scope == "provider_snapshot"
    assert [problem.kind for problem in recorder.problems] == ["late"]


def test_past_the_limit_one_more_call_is_sent_so_that_the_summary_says_why():
    recorder = Recorder(ENVELOPE)
    for _ in range(MAX_OBSERVATIONS + 3):
        recorder.record(call())
    assert len(recorder.take_events()) == MAX_OBSERVATIONS + 1
    assert [problem.kind for problem in recorder.problems] == ["full", "over_capacity", "over_capacity"]


def test_a_forked_copy_repeats_nothing_of_its_parents():
    recorder = Recorder(ENVELOPE)
    recorder.begin(Slot({}))
    recorder.split_off("@7")
    recorder.record(call())
    recorder.transform(Transform("", "native_window"))
    recorder.end()
    observation, transform, outcome = recorder.take_events()
    assert (observation.observation.id, transform.transform.id) == ("call#2@7", "transform#1@7")
    assert outcome.outcome.observation_count is None
