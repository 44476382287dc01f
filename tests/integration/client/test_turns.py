"""From a turn's block, through Kafka and a worker, to its summary."""

import asyncio
import enum
import logging
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import make_dataclass
from hashlib import sha256
from types import SimpleNamespace
from unittest.mock import MagicMock

import prometheus_client
import pytest
from msgspec.structs import astuple
from opentelemetry.sdk.trace import TracerProvider

from tests.integration.client.app import USAGE, totals
from tests.unit.providers import records
from tests.unit.providers.records import CALLS, SECRET, chat, chat_stream, claude_usage, message
from turnstream import ModelUsage, measure_context
from turnstream.model.limits import MAX_OBSERVATIONS


class Hostile:
    """Raises at every touch, with content in the message."""

    def _refuse(self, *_):
        raise RuntimeError(SECRET)

    __getattribute__ = __bool__ = __eq__ = __hash__ = __len__ = _refuse

    def __repr__(self):
        return SECRET


def test_a_turn_that_mixes_providers_has_a_total(app, counted):
    with counted.turn(session_id="s", turn_id="t", generation=3, labels={"customer": 42}) as turn:
        for format, (whole, stream) in CALLS.items():
            body, chunks = whole(f"{format}-1"), stream(f"{format}-2")
            assert turn.observe(body, format=format) is body
            passed = list(turn.observe(iter(chunks), format=format))
            assert all(one is other for one, other in zip(passed, chunks, strict=True))
        turn.observe(USAGE, model="last", context_limit_tokens=1000)
    summary = app.summary(turn)
    assert totals(summary) == (11, 1100, 110)
    assert (summary.status, summary.last_model, summary.context_occupancy_percent) == (
        "completed",
        "last",
        10,
    )
    assert (summary.turn_id, summary.generation, summary.labels) == ("t", 3, {"customer": "42"})
    assert counted.flush() and (counted.delivered, counted.drops) == (12, {})


def test_objects_with_snake_case_and_enums_are_read(app, emitter):
    reason = enum.Enum("FinishReason", {"STOP": "STOP"}, type=str).STOP
    usage = SimpleNamespace(prompt_token_count=100, candidates_token_count=4, thoughts_token_count=6)
    reply = SimpleNamespace(usage_metadata=usage, candidates=[SimpleNamespace(finish_reason=reason)])
    with emitter.turn(session_id="s") as turn:
        turn.observe(reply, format="gemini")
    assert (totals(app.summary(turn)), app.summary(turn).finish_reason) == ((1, 100, 10), "STOP")


def test_repeats_count_once_and_passes_raise_the_count(app, emitter):
    passes = [claude_usage(1000, 100, type="compaction"), claude_usage(type="message")]
    with emitter.turn(session_id="s") as turn:
        for _ in range(2):
            turn.observe(message(iterations=passes), format="anthropic")
            turn.observe(chat(), format="openai-chat")
            turn.observe(chat(prompt_tokens=200), format="openai-chat")
            turn.observe(USAGE, id="mine")
    assert totals(app.summary(turn)) == (5, 1500, 140)


def test_one_id_for_two_calls_is_a_conflict(app, emitter):
    with emitter.turn(session_id="s") as turn:
        turn.observe(USAGE, id="mine")
        turn.observe(ModelUsage(True, 5, 5), id="mine")
    assert app.summary(turn).unknown_reason == "conflict"


def test_a_call_seen_twice_is_never_summed_twice(app, emitter):
    detailed = records.message_stream(output_tokens_details={"thinking_tokens": 4})
    with emitter.turn(session_id="s") as same:
        same.observe(detailed, format="anthropic", id="mine")
        same.observe(message(), format="anthropic")
    assert totals(app.summary(same)) == (1, 100, 10)
    for id in (None, "mine"):
        with emitter.turn(session_id="s") as grown:
            grown.observe(records.gemini(candidatesTokenCount=3), format="gemini", id=id)
            grown.observe(records.gemini(), format="gemini")
        assert app.summary(grown).unknown_reason == "conflict"


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        (["queued", "in_progress", "completed", "in_progress", "completed"], (1, 100, 10)),
        (["queued", "in_progress"], (1, None, None)),
    ],
)
def test_a_polled_background_response_is_one_call(app, strict, statuses, expected):
    with strict.turn(session_id="s") as turn:
        for status in statuses:
            window = 400 if status == "queued" else None
            polled = {**records.response(), "status": status}
            turn.observe(polled, format="openai-responses", context_limit_tokens=window)
    assert (totals(app.summary(turn)), app.summary(turn).context_limit_tokens) == (expected, 400)


def test_a_late_call_cannot_stand_in_for_a_lost_one(app, emitter):
    with emitter.turn(session_id="s") as turn:
        turn.observe(USAGE)
        turn.observe(None, format="gemini")
    turn.observe(ModelUsage(True, 1, 1))
    assert totals(app.summary(turn)) == (None, None, None)


def test_a_stream_takes_its_place_when_observed(app, emitter):
    with emitter.turn(session_id="s") as turn:
        stream = turn.observe(iter(chat_stream()), format="openai-chat")
        turn.observe(USAGE, model="later")
        list(stream)
    assert (totals(app.summary(turn)), app.summary(turn).last_model) == ((2, 200, 20), "later")


def test_a_stream_unfinished_at_the_end_has_null_usage_and_stays_readable(app, counted):
    with counted.turn(session_id="s") as turn:
        turn.observe(USAGE)
        stream = turn.observe(iter(chat_stream()), format="openai-chat")
        next(stream)
    assert len(list(stream)) == 3
    assert totals(app.summary(turn)) == (2, None, None)
    assert counted.flush() and counted.delivered == 3


def test_a_streams_error_passes_through_and_counts_once(app, emitter):
    error = ConnectionResetError(SECRET)

    def cut():
        yield from chat_stream()[:2]
        raise error

    with pytest.raises(ConnectionResetError) as raised, emitter.turn(session_id="s") as turn:
        list(turn.observe(cut(), format="openai-chat"))
    assert raised.value is error
    summary = app.summary(turn)
    assert (summary.status, summary.failure_cause) == ("failed", "connection")
    assert [one.call_count for one in summary.observed_by_model] == [1]


def test_an_agents_own_error_keeps_the_total_of_declared_calls(app, emitter):
    with pytest.raises(KeyError), emitter.turn(session_id="s") as turn:
        with turn.call() as call:
            call.observe(USAGE)
        raise KeyError(SECRET)
    summary = app.summary(turn)
    assert (totals(summary), summary.status, summary.terminal_code) == ((1, 100, 10), "failed", "agent_error")


@pytest.mark.parametrize("observed", [False, True])
def test_a_providers_error_leaves_no_count_and_is_a_call_only_if_observed(app, emitter, observed):
    error = TimeoutError(SECRET)
    with pytest.raises(RuntimeError), emitter.turn(session_id="s") as turn:
        turn.observe(USAGE)
        if observed:
            turn.observe(error)
        raise RuntimeError from error
    summary = app.summary(turn)
    assert (summary.unknown_reason, summary.failure_cause) == ("no_observation_count", "timeout")
    assert sum(one.call_count for one in summary.observed_by_model) == 1 + observed


def test_a_cancelled_task_may_have_had_a_call_under_way(app, emitter):
    async def chunks():
        for chunk in chat_stream():
            yield chunk

    async def agent():
        async with emitter.turn(session_id="s", runtime_job_id="cancelled") as turn:
            assert [one async for one in turn.observe(chunks(), format="openai-chat")] == chat_stream()
            asyncio.current_task().cancel()
            await asyncio.Event().wait()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(agent())
    summary = app.summary("cancelled")
    assert (summary.unknown_reason, summary.status) == ("no_observation_count", "cancelled")
    assert summary.usage_known_calls == 1


def test_a_turn_ended_as_uncertain_is_not_ended_again(app, counted):
    with counted.turn(session_id="s") as turn:
        turn.observe(USAGE)
        turn.end("uncertain", reported_usage=USAGE)
    assert (app.summary(turn).unknown_reason, app.summary(turn).reported_usage) == (
        "uncertain_outcome",
        USAGE,
    )
    assert counted.flush() and counted.delivered == 2


def test_a_call_that_cannot_be_read_is_dropped_and_still_counted(app, counted, caplog):
    def exported():
        name, labels = "turnstream_emitter_drops_total", {"reason": "invalid"}
        return prometheus_client.REGISTRY.get_sample_value(name, labels) or 0

    cases = [
        (Hostile(), "anthropic"),
        (None, "gemini"),
        (SECRET, "openai-chat"),
        (message(), "openai-responses"),
        (message(), None),
        (message(), Hostile()),
        (ModelUsage(True, -1, 10), None),
        (ModelUsage(SECRET, 1, 1), None),
        ([Hostile()], "bedrock"),
        ([SECRET], "openai-chat"),
        (chat_stream("a") + chat_stream("b"), "openai-chat"),
        ([records.gemini(None)] * 2, "gemini"),
    ]
    before, turns = exported(), []
    for response, format in cases:
        with counted.turn(session_id="s") as turn:
            turn.observe(USAGE)
            assert turn.observe(response, format=format) is response
        turns.append(turn)
    assert {app.summary(turn).unknown_reason for turn in turns} == {"missing_observations"}
    assert counted.drops == {"invalid": len(cases)} and exported() - before == len(cases)
    counted.close()
    assert "expected the openai-responses format; this looks like anthropic" in caplog.text


def test_odd_arguments_cost_no_usage_and_leak_nothing(app, emitter):
    turns = []
    for odd in (Hostile(), MagicMock(name=SECRET), [SECRET], SECRET * 20, SECRET + "\ud800", -1.5, 10**5000):
        envelope = dict.fromkeys(("session_id", "turn_id", "trace_id", "parent_job_id", "generation"), odd)
        with emitter.turn(**envelope, labels={"kept": "yes", "odd": odd}) as turn:
            fields = (
                "id",
                "model",
                "context_limit_tokens",
                "context_window_source",
                "context",
                "service_tier",
            )
            turn.observe(USAGE, **dict.fromkeys(fields, odd))
            turn.tool_call(server=odd, tool=odd, outcome=odd, elapsed_millis=odd)
            turn.transform(odd, before=odd, after=odd)
            turn.transform("cognitive_core", before=odd, after=odd, dropped_messages=odd, id=odd)
            turn.end(fault_code=odd, failure_cause=odd, reported_usage=odd)
        turns.append(turn)
    for summary in map(app.summary, turns):
        assert (totals(summary), summary.labels, summary.status) == (
            (1, 100, 10),
            {"kept": "yes"},
            "completed",
        )


def test_labels_past_the_limit_are_left_out_and_a_long_job_id_stays_the_same_job(app, emitter):
    long = "j" * 300
    with emitter.turn(
        session_id=uuid.UUID(int=1), runtime_job_id=long, labels=dict.fromkeys(range(20), "")
    ) as turn:
        turn.observe(USAGE)
    summary = app.summary(sha256(long.encode()).hexdigest())
    assert (totals(summary), len(summary.labels), summary.session_id) == (
        (1, 100, 10),
        16,
        str(uuid.UUID(int=1)),
    )


def test_a_log_handler_that_raises_stops_nothing(app, emitter, monkeypatch):
    handler = logging.Handler()  # whose `emit` raises
    monkeypatch.setattr(logging.getLogger("turnstream"), "handlers", [handler])
    with emitter.turn(session_id="s") as turn:
        turn.observe(USAGE, model=object())
    assert emitter.flush() and totals(app.summary(turn)) == (1, 100, 10)


def test_threads_share_a_turn(app, emitter):
    with emitter.turn(session_id="s") as turn, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: turn.observe(chat(f"c{n % 1000}"), format="openai-chat"), range(2000)))
    assert totals(app.summary(turn)) == (1000, 100_000, 10_000)


def test_a_turn_over_the_limit_is_unknown_for_capacity(app):
    with app.emitter(max_queued=30_000) as emitter, emitter.turn(session_id="s") as turn:
        for _ in range(MAX_OBSERVATIONS + 5):
            turn.observe(USAGE)
    assert (app.summary(turn).unknown_reason, emitter.drops) == ("capacity", {"capacity": 4})


def test_diagnostics_arrive_as_sizes(app, emitter):
    history = [{"role": "user", "content": SECRET}] * 3
    with emitter.turn(session_id="s") as turn:
        turn.transform("cognitive_core", before=history, after=history[:1])
        turn.transform("tool_output_artifact", before=SECRET, after="…")
        turn.observe(USAGE, context=measure_context(history=history, messages=history[:1]))
    assert app.summary(turn).transform_count == 2
    core, artifact, call, _ = app.events(turn)
    assert (core["transform"]["before_bytes"], core["transform"]["dropped_messages"]) == (133, 2)
    assert artifact["transform"]["artifact_sha256"] == sha256(SECRET.encode()).hexdigest()
    assert (call["observation"]["history_messages"], call["observation"]["estimated_input_tokens"]) == (3, 12)


def test_a_tool_call_takes_the_current_trace_and_nothing_else_of_a_span(app, counted):
    tracer = TracerProvider().get_tracer("agent")
    with counted.turn(session_id="s") as turn:
        turn.tool_call(server="traced", tool="outside", outcome="ok", elapsed_millis=11.6)
        with tracer.start_as_current_span("tool", attributes={"arguments": SECRET}) as span:
            turn.tool_call(server="traced", tool="inside", outcome="tool_error", elapsed_millis=0)
        turn.tool_call(server="traced", tool="refused", outcome=f"failed: {SECRET}", elapsed_millis=1)
    assert counted.flush() and counted.drops == {"invalid": 1}
    sent = {astuple(one) for one in app.read("tool-calls") if one.server == "traced"}
    assert sent == {
        ("traced", "outside", "ok", 12, app.summary(turn).trace_id),
        ("traced", "inside", "tool_error", 0, f"{span.get_span_context().trace_id:032x}"),
    }


def test_the_claude_sdks_objects_give_a_report_and_an_occupancy(app, emitter):
    def shaped(kind, **members):
        return make_dataclass(kind, members)(
            **members,
        )

    async def query():
        yield shaped("SystemMessage", data={"cwd": SECRET})
        yield shaped(
            "AssistantMessage", model="claude-x", message_id="m1", session_id="se", usage=claude_usage()
        )
        windows = {"claude-x": {"contextWindow": 1000}}
        yield shaped(
            "ResultMessage", is_error=True, session_id="se", usage=claude_usage(7), model_usage=windows
        )

    async def agent():
        with emitter.turn(session_id="s") as turn:
            assert len([one async for one in turn.observe(query(), format="claude-sdk")]) == 3
        return turn

    summary = app.summary(asyncio.run(agent()))
    assert (summary.unknown_reason, summary.status) == ("provider_snapshot", "failed")
    assert (summary.reported_usage.input_tokens, summary.context_occupancy_percent) == (7, 10)


def test_codex_turns_know_where_the_last_one_ended(app, emitter):
    reported = []
    for notifications in (
        records.codex_turn("1", (500, 500)),
        records.codex_turn("2", (500, 500), (800, 300)),
    ):
        with emitter.turn(session_id="s") as turn:
            for notification in notifications:
                turn.observe(notification, format="codex")
        reported.append(app.summary(turn).reported_usage.input_tokens)
    assert reported == [500, 300]


def test_an_agent_sdk_that_showed_no_call_still_leaves_the_turn_without_a_total(app, emitter):
    with emitter.turn(session_id="s") as turn:
        turn.observe(USAGE)
        turn.observe(records.result(), format="claude-sdk")
    assert app.summary(turn).unknown_reason == "provider_snapshot"
