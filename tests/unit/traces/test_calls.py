"""Which spans are calls, and whose."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.otlp import JSON, chat, counted, counts, encoded, export, span, tool, trace_id
from tests.unit.traces.reading import (
    at_least,
    records_of,
    records_of_files,
    summaries_of,
    summarize,
    summary_of,
)
from turnstream.model.tool_call import ToolCall

AGENT = {"gen_ai.operation.name": "invoke_agent"}


def replied(id):
    return {"gen_ai.response.id": id}


def customer(name):
    return {"turnstream.label.customer": name}


def test_a_trace_is_a_turn_with_lower_bounds_only():
    summary = summary_of(
        span(1, 0, {"session.id": "s-1"}), span(2, 1, chat(100, 10)), span(3, 1, chat(200, 20))
    )
    assert (summary.runtime_job_id, summary.trace_id, summary.session_id) == (trace_id(1), trace_id(1), "s-1")
    assert (summary.status, summary.unknown_reason) == ("completed", "no_observation_count")
    assert at_least(summary) == (2, 300, 30)


@pytest.mark.parametrize(("declared", "reason"), [(2, None), (3, "missing_observations"), (1, "conflict")])
def test_a_total_needs_the_roots_count_to_be_met(declared, reason):
    summary = summary_of(span(1, 0, counted(declared)), span(2, 1, chat(100, 10)), span(3, 1, chat(200, 20)))
    assert (summary.unknown_reason, summary.usage.input_tokens) == (reason, None if reason else 300)


def test_a_count_below_the_root_proves_nothing():
    summary = summary_of(span(1), span(2, 1, counted(1)), span(3, 2, chat(100, 10)))
    assert summary.unknown_reason == "no_observation_count"


def test_only_the_innermost_span_is_the_call_at_any_depth():
    inner = chat(100, 10) | {"gen_ai.usage.cache_read.input_tokens": 60}
    summary = summary_of(
        span(1, 0, AGENT | counts(900, 90)),
        span(2, 1, counts(100, 10)),
        span(3, 2),
        span(4, 3, inner),
        span(5, 4, {"http.request.method": "POST"}),
    )
    assert at_least(summary) == (1, 100, 10)
    assert summary.observed_by_model[0].usage.cache_read_input_tokens == 60


@pytest.mark.parametrize(
    "marks",
    [
        AGENT,
        {"gen_ai.operation.name": "invoke_workflow"},
        {"openinference.span.kind": "CHAIN"},
        {"traceloop.span.kind": "workflow"},
        {"ai.operationId": "ai.streamText"},
        {"agent_name": "helper"},
    ],
)
def test_an_agents_counts_are_a_lower_bound_if_no_call_has_a_span(marks):
    agent = span(2, 1, marks | counts(900, 90), during=(1, 9))
    summary = summary_of(span(1, 0, AGENT | counts(900, 90) | counted(1)), agent)
    assert (at_least(summary), summary.usage.input_tokens) == ((1, 900, 90), None)
    assert at_least(summary_of(span(1), agent, span(3, 1, chat(100, 10)))) == (1, 100, 10)


def test_a_root_that_counts_calls_of_which_none_arrives_is_an_unknown_turn():
    summary = summary_of(span(1, 0, counted(2) | customer("acme")))
    assert (summary.unknown_reason, summary.labels) == ("missing_observations", {"customer": "acme"})


@pytest.mark.parametrize(("again", "seen"), [(chat(100, 10), (1, 100, 10)), (chat(200, 20), (2, 300, 30))])
def test_a_later_span_with_a_replys_id_is_a_copy_only_if_it_has_its_counts_too(again, seen):
    spans = span(1), span(2, 1, chat(100, 10) | replied("a")), span(3, 1, again | replied("a"))
    assert at_least(summary_of(*spans)) == seen


class TestBesideAnEmitter:
    def marked(self, id, parent, attributes):
        return span(id, parent, attributes | {"turnstream.counted": True})

    def test_a_trace_whose_calls_are_all_in_a_turn_gives_only_its_tool_calls(self):
        spans = span(1, 0, counted(1)), self.marked(2, 1, chat(100, 10)), self.marked(3, 1, tool("read"))
        assert [type(one) for one in records_of(*spans)] == [ToolCall]

    def test_its_other_calls_still_count(self):
        summary = summary_of(span(1, 0, counted(2)), self.marked(2, 1, chat(100, 10)), span(3, 1, chat(7, 1)))
        assert (summary.call_count, summary.usage.input_tokens) == (1, 7)

    def test_a_proxys_span_of_such_a_call_does_not(self):
        assert records_of(span(1), self.marked(2, 1, chat(100, 10)), span(3, 2, chat(100, 10))) == []


def test_a_models_span_without_counts_is_a_call_of_unknown_usage():
    summary = summary_of(span(1, 0, counted(2)), span(2, 1, chat(100, 10)), span(3, 1, chat()))
    assert (summary.call_count, summary.usage_known_calls, summary.usage.input_tokens) == (2, 1, None)


def test_a_failed_calls_counts_are_only_a_lower_bound():
    broken = chat(100, 1) | {"error.type": "openai.APITimeoutError"}
    summary = summary_of(span(1, 0, counted(1), failed=True), span(2, 1, broken, failed=True))
    assert (summary.status, summary.failure_cause, summary.usage.output_tokens) == ("failed", "timeout", None)
    assert at_least(summary) == (1, 100, 1)


def test_the_copy_that_announces_a_span_does_not_hide_it():
    announcement = span(3, 2, chat() | {"logfire.span_type": "pending_span"})
    assert at_least(summary_of(span(1), span(2, 1, chat(100, 10)), announcement)) == (1, 100, 10)


def test_two_libraries_that_record_one_call_side_by_side_count_once():
    files = [
        encoded(export([span(1), span(2, 1, chat(100, 10), during=(1, 4))], library="langchain"), JSON),
        encoded(export([span(3, 1, chat(100, 10) | replied("a"), during=(2, 3))], library="openai"), JSON),
    ]
    [summary] = summarize(records_of_files(*files)[0])
    assert at_least(summary) == (1, 100, 10)


@pytest.mark.parametrize("poorer", [chat(), chat(40, 10)])
def test_two_libraries_spans_of_one_reply_count_once_whatever_their_counts(poorer):
    fuller = chat(100, 10) | {"gen_ai.usage.cache_read.input_tokens": 60}
    files = [
        encoded(export([span(1, 0, counted(1)), span(2, 1, fuller | replied("a"), during=(1, 4))]), JSON),
        encoded(export([span(3, 1, poorer | replied("a"), during=(2, 3))], library="other"), JSON),
    ]
    [summary] = summarize(records_of_files(*files)[0])
    assert (summary.call_count, summary.usage.input_tokens) == (1, 100)


@pytest.mark.parametrize("parent", [1, 0])
def test_logfires_span_and_log_of_a_stream_are_one_call(parent):
    opening = span(2, parent, chat() | {"logfire.span_type": "span"}, trace=2 - parent)
    log = span(3, parent, chat(100, 10) | {"logfire.span_type": "log"})
    assert at_least(summary_of(opening, log, library="logfire.openai")) == (1, 100, 10)


@pytest.mark.parametrize(
    ("logs", "sdks"), [(chat(100, 10), chat()), (chat(), chat(100, 10)), (chat(100, 10),) * 2]
)
def test_logfires_log_of_a_stream_and_the_sdks_own_span_are_one_call(logs, sdks):
    opening = span(2, 1, chat() | {"logfire.span_type": "span"}, during=(1, 2))
    log = span(4, 1, logs | {"logfire.span_type": "log"}, during=(5, 5))
    files = [
        encoded(export([span(1), opening, log], library="logfire.anthropic"), JSON),
        encoded(export([span(3, 2, sdks | replied("a"), during=(1, 4.9))], library="sdk"), JSON),
    ]
    assert at_least(*summarize(records_of_files(*files)[0])) == (1, 100, 10)


def test_equal_calls_at_the_same_time_are_two():
    calls = [span(id, 1, chat(100, 10), during=(1, 2)) for id in (2, 3)]
    assert at_least(summary_of(span(1), *calls)) == (2, 200, 20)


def test_two_versions_of_a_span_that_disagree_are_not_believed():
    summary = summary_of(span(1, 0, counted(1)), span(2, 1, chat(100, 10)), span(2, 1, chat(100, 11)))
    assert (summary.call_count, summary.usage.output_tokens, at_least(summary)) == (1, None, (1, 0, 0))


class TestMissingParents:
    def test_a_span_and_its_possible_wrapper_count_once_and_give_no_total(self):
        outer, inner = span(2, 1, counts(100, 10), during=(1, 4)), span(4, 3, chat(100, 10), during=(2, 3))
        summary = summary_of(span(1, 0, counted(1)), outer, inner)
        assert (at_least(summary), summary.usage.input_tokens) == ((1, 100, 10), None)

    def test_a_wrapper_that_sums_its_calls_adds_nothing_to_them(self):
        outer = span(2, 1, counts(300, 30), during=(1, 9))
        inner = [span(4, 3, chat(100, 10), during=(2, 3)), span(5, 3, chat(200, 20), during=(4, 5))]
        assert at_least(summary_of(span(1), outer, *inner)) == (2, 300, 30)

    def test_equal_counts_count_once_even_if_clocks_disagree(self):
        assert at_least(summary_of(span(2, 1, chat(100, 10)), span(40, 3, chat(100, 10)))) == (1, 100, 10)

    def test_the_one_that_has_counts_is_kept(self):
        outer, inner = span(2, 1, chat(100, 10), during=(1, 4)), span(4, 3, chat(), during=(2, 3))
        assert at_least(summary_of(outer, inner)) == (1, 100, 10)

    def test_calls_at_different_times_all_count(self):
        summary = summary_of(span(2, 8, chat(100, 10)), span(3, 9, chat(200, 20)))
        assert (at_least(summary), summary.status) == ((2, 300, 30), "uncertain")

    def test_children_of_one_missing_parent_all_count(self):
        calls = [span(id, 9, chat(100, 10), during=(1, 2)) for id in (2, 3)]
        assert at_least(summary_of(*calls)) == (2, 200, 20)

    def test_one_librarys_different_replies_all_count(self):
        calls = [span(id, id + 10, chat(100, 10) | replied(f"r{id}"), during=(1, 2)) for id in (2, 3)]
        assert at_least(summary_of(*calls)) == (2, 200, 20)

    def test_parents_in_a_circle_do_no_harm(self):
        spans = span(1, 2), span(2, 1), span(3, 1, chat(100, 10)), span(4, 2, chat(200, 20))
        assert at_least(summary_of(*spans)) == (2, 300, 30)


class TestAttribution:
    def test_each_label_comes_from_the_nearest_span_and_last_from_the_resource(self):
        summary = summary_of(
            span(1, 0, customer("outer") | {"turnstream.label.plan": "pro", "tenant": 7, "other": "x"}),
            span(2, 1, customer("inner")),
            span(3, 2, chat(100, 10)),
            resource={"turnstream.label.plan": "free", "deployment.environment": "prod"},
            labels=["tenant", "deployment.environment"],
        )
        expected = {"customer": "inner", "plan": "pro", "tenant": "7", "deployment.environment": "prod"}
        assert summary.labels == expected

    @pytest.mark.parametrize(("declared", "totals"), [(3, [400, 200]), (4, [None, None])])
    def test_calls_that_differ_become_a_turn_each(self, declared, totals):
        summaries = summaries_of(
            span(1, 0, counted(declared) | customer("a")),
            span(2, 1, chat(100, 10)),
            span(3, 1, chat(200, 20) | customer("b")),
            span(4, 1, chat(300, 30)),
        )
        assert [one.labels["customer"] for one in summaries] == ["a", "b"]
        assert [one.usage.input_tokens for one in summaries] == totals
        assert len({one.runtime_job_id for one in summaries}) == 2
        assert {one.trace_id for one in summaries} == {trace_id(1)}

    def test_sessions_part_a_trace_only_if_there_are_several(self):
        calls = span(2, 1, chat(1, 1) | {"gen_ai.conversation.id": "a"}), span(3, 1, chat(2, 2))
        assert summary_of(span(1), *calls).session_id == "a"
        summaries = summaries_of(span(1, 0, {"session.id": "b"}), *calls)
        assert [one.session_id for one in summaries] == ["a", "b"]

    def test_too_many_labels_cost_no_call(self):
        outer, inner = ({f"turnstream.label.{letter}{n}": "x" for n in range(20)} for letter in "ab")
        summary = summary_of(span(1, 0, outer), span(2, 1, chat(100, 10) | inner))
        assert (len(summary.labels), at_least(summary)) == (16, (1, 100, 10))


def test_tools_spans_become_tool_calls():
    records = records_of(
        span(1),
        span(2, 1, tool("read")),
        span(3, 2, tool("read")),
        span(4, 1, {"openinference.span.kind": "TOOL", "tool.name": "search"}, failed=True),
        span(5, 1, {"ai.toolCall.name": "weather"}, name="ai.toolCall"),
        span(6, 1, {"tool_name": "Bash"}, name="claude_code.tool"),
        span(7, 6, {"success": False}, name="claude_code.tool.execution"),
        span(8, 1, {"lmnr.span.type": "TOOL"}),
    )
    named = {"read": "ok", "search": "error", "weather": "ok", "Bash": "error", "unnamed": "ok"}
    assert [one for one in records if isinstance(one, ToolCall)] == [
        ToolCall("otlp", name, outcome, 500, trace_id(1)) for name, outcome in named.items()
    ]


def test_a_trace_without_calls_or_tools_gives_no_record():
    assert records_of(span(1, 0, counted(0)), span(2, 1, counts(0, 0))) == []


def test_a_deep_trace_needs_no_recursion():
    chain = [span(id, id - 1) for id in range(1, 3000)]
    assert at_least(summary_of(*chain, span(3000, 2999, chat(1, 1)), span(3001, 2999, chat(2, 2)))) == (
        2,
        3,
        3,
    )


@st.composite
def agent_runs(draw):
    """Spans, and the true calls, input and output. Each call is under up to three wrappers that repeat it."""
    spans, calls = [span(1, during=(0, 1000))], draw(st.integers(1, 5))
    usages = draw(st.lists(st.tuples(st.integers(1, 3), st.integers(1, 3)), min_size=calls, max_size=calls))
    for usage in usages:
        start, parent = draw(st.integers(0, 30)), 1
        layers = draw(st.lists(st.sampled_from([counts(*usage), chat(*usage), {}]), max_size=3))
        for depth, attributes in enumerate([*layers, chat(*usage)]):
            spans.append(span(len(spans) + 1, parent, attributes, during=(start + depth, start + 10 - depth)))
            parent = len(spans)
    return spans, (calls, *map(sum, zip(*usages, strict=True)))


@given(agent_runs(), st.randoms(use_true_random=False))
def test_order_splitting_and_repeats_change_nothing(run, random):
    spans, truth = run
    mixed = spans + random.sample(spans, len(spans) // 2)
    random.shuffle(mixed)
    cut = random.randrange(len(mixed))
    records, _ = records_of_files(*(encoded(export(part), JSON) for part in (mixed[:cut], mixed[cut:])))
    assert records == records_of(*spans)
    assert at_least(*summarize(records)) == truth


@given(agent_runs(), st.data())
def test_whichever_spans_are_lost_the_lower_bound_holds(run, data):
    spans, truth = run
    left = [one for one in spans if data.draw(st.booleans())]
    for summary in summaries_of(*left):
        assert all(bound <= true for bound, true in zip(at_least(summary), truth, strict=True))
