"""What a turn uses after its outcome is sent, and is marked only where nothing else holds it."""

import contextvars

import pytest

from tests.unit.client.wire import ask, begin
from tests.unit.providers.records import message, message_stream
from turnstream import ModelUsage
from turnstream.client.turns import writer


def late(emitter, turn):
    emitter.release()
    return [one for one in emitter.observations(turn) if one.scope == "provider_snapshot"]


@pytest.mark.parametrize(("read", "rest"), [(0, (100, 10)), (1, (0, 10))])
def test_a_call_that_was_under_way_sends_only_what_was_not_counted(emitter, read, rest):
    chunks = message_stream()
    with emitter.turn(session_id="s") as turn:
        call = begin(streaming=True)
        for chunk in chunks[:read]:
            call.reader.feed(chunk)
    for chunk in chunks[read:]:
        call.reader.feed(chunk)
    call.finished()
    (counted, _), (found,) = emitter.observations(turn), late(emitter, turn)
    used, before = found.usage or found.usage_at_least, counted.usage_at_least or ModelUsage()
    assert (used.input_tokens, used.output_tokens + (before.output_tokens or 0)) == rest
    assert (found.uncounted, found.sequence, found.id != counted.id) == (True, None, True)


@pytest.mark.parametrize(("reported", "marked"), [(None, True), (ModelUsage(True, 500, 50), None)])
def test_a_new_call_is_uncounted_unless_the_outcome_had_a_figure(emitter, reported, marked):
    with emitter.turn(session_id="s") as turn:
        counted = turn.observe(ask(), format="anthropic")
        turn.end(reported_usage=reported)
    turn.observe(counted, format="anthropic")
    turn.observe(message("new", fresh=7), format="anthropic")
    assert [(one.id, one.uncounted) for one in late(emitter, turn)] == [("new", marked)]


def test_a_task_that_starts_its_call_after_the_end_is_its_turns_only_for_a_while(emitter, monkeypatch):
    with emitter.turn(session_id="s") as turn:
        context = contextvars.copy_context()
    context.run(ask, 7)
    monkeypatch.setattr(writer, "_LATE_SECONDS", 0)
    context.run(ask, 9)
    assert [(one.usage.input_tokens, one.uncounted) for one in late(emitter, turn)] == [(7, True)]
