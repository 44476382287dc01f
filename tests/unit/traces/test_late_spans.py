"""Spans that come after their trace was reported: new spend is reported once, with its labels."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.otlp import EPOCH_SECONDS, chat, counts, span, trace_id
from tests.unit.traces.reading import at_least, records_of, summarize
from tests.unit.traces.table import Table
from tests.unit.traces.test_calls import AGENT, agent_runs, replied
from turnstream.model.events import ObservationEvent
from turnstream.model.limits import MAX_RECORD_BYTES
from turnstream.reports.reporting import of_summaries

ACME = {"turnstream.label.customer": "acme"}


def reports(*batches):
    """The records that each batch gives, with a long silence after it."""
    table = Table()
    return [table.send(*spans).records + table.wait(600).records for spans in batches]


def inputs(records):
    calls = [one.observation for one in records if isinstance(one, ObservationEvent)]
    return [(one.usage or one.usage_at_least).input_tokens for one in calls]


def test_calls_after_a_long_wait_for_approval_get_the_labels_of_the_root_that_ends_last():
    rest = [span(id, 1, chat(1000, 10)) for id in range(3, 7)] + [span(1, 0, ACME, during=(0, 9))]
    first, second, resent = reports([span(2, 1, chat(1000, 10))], rest, rest)
    before, after = summarize(first + second)
    assert (at_least(before)[1], at_least(after)[1], resent) == (1000, 4000, [])
    assert (after.labels, after.parent_job_id) == ({"customer": "acme"}, before.runtime_job_id)
    assert after.usage.input_tokens is None


HOUR = 3600
LABELLED_CALL = span(3, 1, chat(4000, 10) | ACME, during=(2 * HOUR, 2 * HOUR + 1))


@pytest.mark.parametrize(
    ("early", "late", "bound"),
    [
        ([], [], 0),
        ([], [LABELLED_CALL], 4000),
        ([LABELLED_CALL], [], 4000),
        ([span(id, 1, chat(1, 1), during=(2, 3)) for id in range(4, 5000)], [], 0),
    ],
    ids=["no other call", "a late call", "an earlier turn with those labels", "too long to outline"],
)
def test_no_sum_of_a_customer_is_exact_from_the_first_call_that_lacked_its_label(early, late, bound):
    root = span(1, 0, ACME, during=(0, 3 * HOUR))
    first, second, resent = reports([span(2, 1, chat(1000, 10)), *early], [*late, root], [root])
    other_turn = span(1, 0, chat(7, 1) | ACME | {"turnstream.observation_count": 1}, trace=2)
    turns = summarize(first + second + records_of(other_turn))
    first_hour = datetime.fromtimestamp(EPOCH_SECONDS + HOUR, UTC).isoformat()
    for period, least in [({}, bound + 7), ({"until": first_hour}, 7)]:
        report = of_summaries([turns], {"where": ["label.customer:acme"], **period})
        ((row,),) = report.batches
        assert (row["input_tokens"], row["input_tokens_at_least"], resent) == (None, least, [])


def test_a_first_call_long_after_the_root_has_its_labels():
    table = Table()
    table.send(span(1, 0, ACME), span(2, 1), span(1, 0, ACME, trace=2), span(1, trace=3))
    assert (table.wait(600).records, table.wait(20 * HOUR).records, len(table.values)) == ([], [], 2)
    table.send(span(3, 2, chat(1000, 10)))
    (turn,) = summarize(table.wait(30).records)
    assert (turn.labels, turn.status, at_least(turn)[1]) == ({"customer": "acme"}, "completed", 1000)
    table.wait(24 * HOUR)
    assert table.values == {}


def test_a_call_after_the_root_is_a_late_call_of_its_turn():
    late = [span(3, 1, chat(4000, 10))]
    _, (event,), resent = reports([span(1, 0, ACME), span(2, 1, chat(1000, 10))], late, late)
    assert (event.runtime_job_id, event.labels, resent) == (trace_id(1), {"customer": "acme"}, [])
    assert (event.observation.uncounted, event.observation.usage.input_tokens) == (True, 4000)


@pytest.mark.parametrize(
    "late",
    [
        span(2, 1, counts(1000, 10), during=(1, 8)),
        span(2, 1, AGENT | counts(1000, 10), during=(1, 8)),
        span(4, 3, chat(990, 10)),
        span(9, 1, chat(1000, 10) | replied("a")),
    ],
    ids=["its wrapper", "its agent", "its child", "its reply, fetched again"],
)
def test_another_record_of_a_counted_call_adds_nothing(late):
    assert reports([span(1), span(3, 2, chat(1000, 10) | replied("a"))], [late])[1] == []


def test_a_trace_too_long_to_outline_still_takes_calls_that_began_after_its_last():
    table = Table()
    table.send(span(1, 0, ACME), *(span(id, 1, chat(id, 1)) for id in range(2, 5002)))
    table.wait(30)
    assert max(map(len, table.values.values())) < MAX_RECORD_BYTES // 4
    table.send(span(6000, 7, chat(7, 1), during=(7.1, 7.2)), span(6001, 1, chat(9999, 1)))
    assert inputs(table.wait(30).records) == [9999]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(agent_runs(), st.data())
def test_whichever_spans_are_late_or_come_again_the_lower_bound_holds(run, data):
    spans, (calls, tokens_in, _) = run
    batches = [[one for one in spans if data.draw(st.booleans())] for _ in range(3)]
    found = [tokens for records in reports(*batches, spans) for tokens in inputs(records)]
    assert 0 < len(found) <= calls and sum(found) <= tokens_in
