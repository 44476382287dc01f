import pytest

from tests.unit.providers.records import Read, assistant, claude_usage, codex_turn, codex_usage, result
from turnstream import ModelUsage
from turnstream.providers.claude_sdk import ClaudeSdk


def reported(read):
    return [one.reported_usage and one.reported_usage.input_tokens for one in read.outcomes]


def test_codex_turns_are_differences_of_the_threads_total():
    read = Read(
        "codex",
        [
            {"id": 1, "result": {}},
            *codex_turn("1", (16504, 16504)),
            *codex_turn("2", (46504, 30000), (85681, 39177)),
            *codex_turn("3", (103779, 18098)),
        ],
    )
    assert (read.jobs, read.problems) == (["th:1", "th:2", "th:3"], [])
    assert reported(read) == [16504, 69177, 18098]
    assert [one.observation_count for one in read.outcomes] == [1, 2, 1]
    assert [one.usage.input_tokens for one in read.observations] == [16504, 30000, 39177, 18098]
    assert {(one.scope, one.context_window_source) for one in read.observations} == {
        ("provider_snapshot", "provider_reported")
    }


def test_a_codex_count_that_is_newer_than_its_sdk_keeps_the_wires_spelling():
    started, usage, completed = codex_turn("1")[0], codex_usage("1", 500, 500), codex_turn("1")[-1]
    usage["params"]["tokenUsage"]["last"] = {"input_tokens": 500, "cacheWriteInputTokens": 40}
    (snapshot,) = Read("codex", [started, usage, completed]).observations
    assert (snapshot.usage.input_tokens, snapshot.usage.cache_write_input_tokens) == (500, 40)


def test_codex_repeats_are_dropped_and_a_changed_window_is_new():
    read = Read("codex", codex_turn("1", (500, 500), (500, 500), (500, 500, None)))
    assert [one.context_limit_tokens for one in read.observations] == [200_000, None]
    assert reported(read) == [500]


@pytest.mark.parametrize("window", [200_000, 100_000])
def test_a_codex_turn_that_opens_with_the_last_turns_figure_does_not_count_it(window):
    read = Read("codex", codex_turn("1", (500, 500)) + codex_turn("2", (500, 500, window), (800, 300)))
    assert reported(read) == [500, 300]


def test_a_resumed_codex_thread_replays_a_figure_that_is_no_turn():
    read = Read("codex", [codex_usage("1", 500, 200), *codex_turn("2", (500, 200), (800, 300))])
    assert (read.jobs, reported(read)) == (["th:2"], [300])


def test_codex_totals_that_reset_report_nothing():
    turns = (
        codex_turn("1", (500, 500), (200, 200)) + codex_turn("2", (100, 100)) + codex_turn("3", (400, 300))
    )
    assert reported(Read("codex", turns)) == [None, None, 300]


def test_a_codex_turn_with_a_gap_reports_nothing():
    started, *rest = codex_turn("1", (900, 400))
    assert reported(Read("codex", [started, *rest])) == [400]
    assert reported(Read("codex", rest)) == [None]
    assert reported(Read("codex", [started, b'{"method":"thread/tok', *rest])) == [None]


def test_codex_threads_may_interleave_and_files_repeat():
    pairs = zip(codex_turn("1", (500, 500)), codex_turn("1", (70, 70), thread="other"), strict=True)
    assert reported(Read("codex", [one for pair in pairs for one in pair] * 2)) == [500, 70]


@pytest.mark.parametrize(
    ("status", "info", "expected"),
    [
        ("interrupted", None, ("cancelled", None)),
        ("failed", "contextWindowExceeded", ("failed", "context_window_exceeded")),
        ("failed", "usageLimitExceeded", ("failed", "quota_exceeded")),
        ("failed", "serverOverloaded", ("failed", "overloaded")),
        ("failed", "unauthorized", ("failed", "authentication")),
        ("failed", "badRequest", ("failed", "invalid_request")),
        ("failed", "internalServerError", ("failed", "provider_error")),
        ("failed", {"httpConnectionFailed": {"httpStatusCode": 502}}, ("failed", "connection")),
        ("failed", {"responseStreamDisconnected": {}}, ("failed", "connection")),
        ("failed", "somethingNew", ("failed", "other")),
        ("somethingNew", None, ("uncertain", None)),
    ],
)
def test_how_a_codex_turn_ends(status, info, expected):
    (outcome,) = Read("codex", codex_turn("1", status=status, info=info)).outcomes
    assert (outcome.status, outcome.failure_cause) == expected


CLAUDE_TURN = [
    {"type": "system", "subtype": "init", "session_id": "se"},
    assistant("m1"),
    assistant("m1"),
    assistant("m2", read=150),
    assistant("m3", parent="toolu_1", read=700),
    result(),
]


def test_claude_messages_are_snapshots_and_the_result_is_the_report():
    read = Read("claude-sdk", CLAUDE_TURN)
    assert read.tokens == [(100, None), (250, None), (800, None), (250, None), (1150, None)]
    assert [one.auxiliary for one in read.observations] == [None, None, True, None, True]
    assert {one.scope for one in read.observations[:-1]} == {"provider_snapshot"}
    (outcome,) = read.outcomes
    assert (outcome.observation_count, outcome.reported_usage) == (5, ModelUsage(True, 739, 619, 650, 80))


def test_claudes_window_comes_only_from_the_result():
    assert Read("claude-sdk", CLAUDE_TURN).observations[-2].context_limit_tokens == 1000
    read = Read("claude-sdk", [assistant("m1"), result(modelUsage={"claude-other": {"contextWindow": 5}})])
    assert read.observations[-2].context_limit_tokens is None


def test_a_claude_file_that_grew_repeats_its_events_exactly():
    whole = Read("claude-sdk", CLAUDE_TURN).events
    for length in range(2, len(CLAUDE_TURN)):
        part = Read("claude-sdk", CLAUDE_TURN[:length]).events
        assert part and part == whole[: len(part)]


def test_each_claude_result_ends_a_turn():
    read = Read("claude-sdk", [*CLAUDE_TURN, result(), assistant("m4"), result("r-2")])
    assert read.jobs == ["se:m1", "se:m4"]


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ({"is_error": True, "api_error_status": 529}, ("failed", "overloaded", None)),
        ({"is_error": True, "result": "Prompt is too long"}, ("failed", "context_window_exceeded", None)),
        ({"is_error": True}, ("failed", "other", None)),
        ({"subtype": "error_max_turns"}, ("failed", None, "error_max_turns")),
        (
            {"subtype": "error_during_execution", "terminal_reason": "aborted_tools"},
            ("cancelled", None, None),
        ),
    ],
)
def test_how_a_claude_turn_ends(ending, expected):
    (outcome,) = Read("claude-sdk", [result(**ending)]).outcomes
    assert (outcome.status, outcome.failure_cause, outcome.fault_code) == expected


def test_a_synthetic_claude_message_gives_the_cause_and_is_no_call():
    synthetic = {**assistant("m2", fresh=0), "error": "billing_error"}
    synthetic["message"]["model"] = "<synthetic>"
    read = Read("claude-sdk", [assistant("m1"), synthetic, result(is_error=True)])
    assert (read.tokens[-2], read.outcomes[0].failure_cause) == ((100, None), "quota_exceeded")


def totals(**models):
    """Each model's fresh input, cache reads and output."""
    keys = "inputTokens", "cacheReadInputTokens", "outputTokens"
    return {model.replace("_", "-"): dict(zip(keys, used, strict=True)) for model, used in models.items()}


def query(id, model_usage, *messages, **ending):
    """Its main conversation takes 100 fresh tokens and 900 from the cache, and gives 50."""
    own = assistant(id, fresh=100, read=900)
    usage = claude_usage(100, 50, read=900, write=0)
    return [own, *messages, result(f"r-{id}", usage=usage, modelUsage=model_usage, **ending)]


def bounds(observations):
    found = [(one.model, one.usage_at_least) for one in observations if one.scope == "per_call"]
    return [(model, usage.input_tokens, usage.output_tokens) for model, usage in found]


FIRST = query("m1", totals(claude_x=(100, 900, 50), small=(500, 0, 20)))


def test_a_first_query_has_all_of_its_totals_and_a_later_one_what_they_grew_by():
    second = query("m2", totals(claude_x=(200, 1800, 100), small=(800, 0, 30)))
    assert bounds(Read("claude-sdk", FIRST + second).observations) == [
        *(("claude-x", 1000, 50), ("small", 500, 20)),
        *(("claude-x", 1000, 50), ("small", 300, 10)),
    ]


@pytest.mark.parametrize("earlier", [{"claude_x": (200, 1800, 100)}, {"other": (5, 9000, 70)}])
def test_a_resumed_session_has_only_what_its_own_messages_prove(earlier):
    resumed = query("m2", totals(**{"claude_x": (100, 900, 50), "small": (500, 0, 20)} | earlier))
    assert bounds(Read("claude-sdk", resumed).observations) == [("claude-x", 1000, 50)]


def test_totals_that_repeat_add_nothing():
    again = result("r-again", usage={}, modelUsage=FIRST[-1]["modelUsage"])
    assert Read("claude-sdk", [*FIRST, again]).observations == Read("claude-sdk", FIRST).observations


def test_the_guessed_output_of_a_cut_stream_is_in_no_bound():
    reader = ClaudeSdk(is_fresh=True)
    reports = [
        one for message in query("m1", totals(claude_x=(200, 1800, 55))) for _, one in reader.feed(message)
    ]
    assert bounds(reports[:-1]) == [("claude-x", 2000, 50)]


def test_a_claude_turn_has_a_priced_bound_and_still_no_total():
    model_usage = {"claude-sonnet-4-5[1m]": totals(one=(100, 900, 50))["one"] | {"provider": "firstParty"}}
    messages = query("m1", model_usage)
    messages[0]["message"]["model"] = "claude-sonnet-4-5"
    summary = Read("claude-sdk", messages).summary
    assert (summary.usage.input_tokens, summary.cost_nano_usd) == (None, None)
    assert summary.cost_at_least_nano_usd == 100 * 3000 + 900 * 300 + 50 * 15_000
    assert sum(line.input_tokens for line in summary.lines) == 1000


def test_a_codex_turn_has_a_priced_bound_if_its_threads_model_is_known():
    opened = {"id": 1, "result": {"thread": {"id": "th"}, "model": "gpt-5.4", "modelProvider": "openai"}}
    started, *rest = codex_turn("1", (1000, 1000), (3000, 2000))
    assert Read("codex", [opened, started, *rest]).summary.cost_at_least_nano_usd == 3000 * 2500 + 30 * 15_000
    rerouted = {"method": "model/rerouted", "params": {"threadId": "th", "turnId": "1", "toModel": "small"}}
    assert bounds(Read("codex", [opened, started, rerouted, *rest]).observations) == []


def test_after_a_retry_only_the_results_own_output_is_certain():
    retry = {"type": "system", "subtype": "api_retry", "session_id": "se"}
    assert bounds(Read("claude-sdk", [retry, *FIRST]).observations) == [
        ("claude-x", 1000, 50),
        ("small", 500, 0),
    ]


def test_a_turn_without_a_result_has_what_its_messages_prove_and_the_next_does_not_count_that_again():
    reader = ClaudeSdk(is_fresh=True)
    list(reader.feed(FIRST[0]))
    assert bounds(one for _, one in reader.abandon()) == [("claude-x", 1000, 0)]
    reports = [
        one for message in query("m2", totals(claude_x=(200, 1800, 100))) for _, one in reader.feed(message)
    ]
    assert bounds(reports[:-1]) == [("claude-x", 1000, 50)]


def test_a_subagents_last_reply_may_show_only_in_its_tools_result():
    returned = {"type": "user", "session_id": "se", "tool_use_result": {"usage": claude_usage(3, 5, 400, 0)}}
    read = Read("claude-sdk", query("m1", totals(claude_x=(103, 1300, 55), small=(500, 0, 20)), returned))
    assert bounds(read.observations) == [("claude-x", 1403, 55), ("small", 500, 20)]
