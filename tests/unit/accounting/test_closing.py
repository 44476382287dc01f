import pytest

from tests.support.events import observation, outcome, transform, turn
from tests.unit.accounting.harness import GRACE, IDLE, RETENTION, Books, summary_of


def test_a_turn_closes_at_once_when_its_count_is_reached_even_by_a_straggler():
    books = Books().take(outcome("j", 2), observation("j", "a"))
    assert books.summaries == []
    assert books.take(observation("j", "b")).summary["usage"]["input_tokens"] == 200
    assert books.summary["closed_at"] == "1970-01-01T00:00:01Z"


@pytest.mark.parametrize(
    ("ending", "reason", "status"),
    [
        (outcome("j", 5), "missing_observations", "completed"),
        (outcome("j", None), "no_observation_count", "completed"),
        (outcome("j", 2) | {"session_id": "other"}, "conflict", "abandoned"),
        (outcome("j", 2) | {"labels": dict.fromkeys("abcdefghijklmnopq", "x")}, "capacity", "abandoned"),
    ],
)
def test_nothing_renews_the_grace(ending, reason, status):
    books = Books().take(observation("j", "a"), ending).wait(GRACE - 1)
    books.take(observation("j", "b"), ending, transform("j", "t"))
    assert books.summaries == []
    summary = books.wait(1).summary
    assert (summary["unknown_reason"], summary["status"]) == (reason, status)
    assert summary["observed_by_model"][0]["usage"]["input_tokens"] == 200


def test_only_an_accepted_event_renews_the_idle_period():
    books = Books().take(observation("j", "a")).wait(IDLE - 1).take(transform("j", "t")).wait(IDLE - 1)
    books.take(observation("j", "a"), observation("j", "a", 999))
    assert books.summaries == []
    assert books.wait(1).summary["status"] == "abandoned"


def test_a_deadline_waits_for_the_input_to_settle():
    books = Books().take(outcome("j", 1))
    books.now += 10 * IDLE
    assert books.take(transform("j", "t"), settled_until=GRACE).summaries == []
    assert books.take(observation("j", "a"), settled_until=books.now).summary["accounting"] == "per_call_sum"


@pytest.mark.parametrize("calls", [2, 200])
def test_a_closed_turn_tells_repeats_from_late_events_until_its_retention_ends(calls):
    events = turn("j", calls)
    books = Books().take(*events).wait(RETENTION - 1)
    books.take(
        *events, observation("j", "new"), observation("j", "call-0", 999), events[0] | {"generation": 2}
    )
    assert (len(books.summaries), books.duplicates) == (1, calls + 1)
    assert books.refused == [("late", "runtime_job_id")] * 3
    assert books.wait(1).reload().turns.changes == {}
    assert [summary["id"] for summary in books.take(*events).summaries] == ["j/turn-usage"] * 2


@pytest.mark.parametrize(
    "respelled",
    [
        {"id": "a", "usage": {"output_tokens": "10", "input_tokens": 100.0, "input_includes_cache": True}},
        observation("j", "a", model=None, scope="per_call", auxiliary=False, context_limit_tokens=0)[
            "observation"
        ],
        observation("j", "a", context_occupancy_percent=55.5, prompt="ignored")["observation"],
    ],
)
def test_spelling_does_not_change_meaning(respelled):
    again = observation("j", "a") | {"observation": respelled, "occurred_at": "2027-01-01T00:00:00Z"}
    books = Books().take(observation("j", "a"), again)
    assert (books.duplicates, books.refused) == (1, [])


def test_an_unrecognised_cause_reads_as_other():
    summary = summary_of(outcome("j", 0, "failed", failure_cause="the prompt said so"))
    assert (summary["failure_cause"], summary["terminal_code"]) == ("other", "other")


@pytest.mark.parametrize("timestamp", [2**63 - 1, 253_402_300_800_000])
def test_a_time_that_no_reader_could_hold_is_unknown(timestamp):
    ancient = outcome("j", 1) | {"occurred_at": "0001-01-01T00:00:00+05:00"}
    summary = Books().take(observation("j", "a"), ancient, timestamps=[timestamp, None]).summary
    assert (summary["started_at"], summary["ended_at"], summary["call_count"]) == (None, None, 1)


def test_the_last_call_is_found_to_the_microsecond():
    later = observation("j", "a", model="later") | {"occurred_at": "2027-01-01T00:00:00.000002Z"}
    earlier = observation("j", "b", model="earlier") | {"occurred_at": "2027-01-01T00:00:00.000001Z"}
    assert Books().take(later).reload().take(earlier, outcome("j", 2)).summary["last_model"] == "later"
