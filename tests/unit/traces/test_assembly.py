"""When a trace closes, and what becomes of spans that come again, late, or without end."""

import pytest

from tests.support.otlp import chat, counted, counts, span, tool, trace_id
from tests.unit.traces.reading import at_least, records_of, summarize
from tests.unit.traces.table import Table, by_trace
from turnstream.errors import TurnstreamError
from turnstream.model.limits import MAX_RECORD_BYTES
from turnstream.traces import assembly, spans, stored

ROOT, CALL = span(1, 0, counted(1)), span(2, 1, chat(100, 10))


def test_a_trace_closes_once_its_root_has_ended_and_it_has_been_quiet():
    table = Table()
    table.send(ROOT, CALL)
    assert table.wait(29).records == []
    table.send(span(3, 1))
    assert table.wait(29).records == []
    assert table.wait(1).records == records_of(ROOT, CALL)


def test_a_repeat_does_not_prolong_the_wait():
    table = Table()
    table.send(ROOT, CALL)
    table.wait(29)
    assert table.send(CALL, CALL).repeated == 2
    assert table.wait(1).reported_traces == 1


def test_without_a_root_it_waits_ten_minutes():
    table = Table()
    table.send(CALL)
    assert table.wait(599).records == []
    [summary] = summarize(table.wait(1).records)
    assert (summary.status, at_least(summary)) == ("uncertain", (1, 100, 10))


def test_a_root_that_ends_long_before_the_first_call_still_labels_it():
    table = Table()
    table.send(span(1, 0, {"turnstream.label.customer": "acme"}))
    table.wait(300)
    table.send(CALL)
    assert summarize(table.wait(30).records)[0].labels == {"customer": "acme"}


def test_a_trace_with_nothing_to_report_leaves_nothing_behind():
    table = Table()
    table.send(*(span(id, id - 1) for id in range(1, 500)))
    result = table.wait(600)
    assert (result.records, result.empty_traces, table.values) == ([], 1, {})


def test_spans_after_the_close_that_may_be_counted_already_give_no_second_report():
    table = Table()
    table.send(ROOT, CALL)
    table.wait(30)
    resent = table.send(ROOT, CALL)
    assert (resent.repeated, resent.late) == (1, [])
    late = [span(3, 2, counts(100, 10)), span(4, 1, tool("read")), span(5, 1)]
    assert [one.id[-1] for _, one in table.send(*late).late] == [3, 4]
    assert table.send(*late).late == []
    assert table.wait(3600).records == []
    table.wait(86_400)
    assert table.values == {}


def test_a_root_that_counts_calls_waits_for_them_and_is_then_an_unknown_turn():
    table = Table()
    table.send(ROOT)
    assert table.wait(599).records == []
    assert [one.unknown_reason for one in summarize(table.wait(1).records)] == ["missing_observations"]


def test_a_long_trace_is_stored_in_small_values_and_knows_its_repeats():
    table, calls = Table(), [span(id, 1, chat(id, 1)) for id in range(2, 1002)]
    for first in range(0, 1000, 100):
        table.send(*calls[first : first + 100])
    assert table.send(span(1, 0, counted(1000)), *calls).repeated == 1000
    assert max(map(len, table.values.values())) < 10_000
    [summary] = summarize(table.wait(30).records)
    assert (summary.call_count, summary.usage.input_tokens) == (1000, sum(range(2, 1002)))
    assert list(table.values) == [trace_id(1).encode()]


def test_a_trace_past_its_limit_closes_with_lower_bounds_however_long_it_goes_on(monkeypatch):
    monkeypatch.setattr(assembly, "MAX_SPANS", 2)
    table = Table()
    result = table.send(ROOT, CALL, span(3, 1, chat(5, 5)))
    assert (result.over_capacity, result.dropped) == ([trace_id(1)], 1)
    table.wait(29)
    assert table.send(span(4, 1)).dropped == 1
    [summary] = summarize(table.wait(1).records)
    assert (summary.usage.input_tokens, at_least(summary)) == (None, (1, 100, 10))


def test_many_long_traces_close_over_several_batches(monkeypatch):
    monkeypatch.setattr(assembly, "_SPANS_CLOSED_AT_ONCE", 2)
    table = Table()
    table.send(*(span(1, 0, chat(1, 1), trace=number) for number in range(1, 6)))
    assert [table.wait(30).reported_traces for _ in range(4)] == [2, 2, 1, 0]


def test_the_largest_spans_fit_in_records():
    def longest(letter):
        labels = {f"turnstream.label.{letter * 254}{n:02}": "v" * 256 for n in range(16)}
        return labels | {"session.id": "s" * 256}

    [[one]] = by_trace(span(1, 0, longest("a") | chat(1, 1, model="m" * 256))).values()
    one.service, one.tool = one.attribution, "t" * 256
    values = [value for _, value in spans.records_of({trace_id(1): [one] * 120})]
    assert max(map(len, values)) < MAX_RECORD_BYTES
    assert sum(len(spans.decode_record(value).spans) for value in values) == 120


def test_an_unknown_stored_format_is_named():
    with pytest.raises(TurnstreamError, match="format that this version does not know"):
        stored.decode(spans.pack(["trace.2", None]))
