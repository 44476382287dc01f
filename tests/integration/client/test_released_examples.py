"""Programs written for version 0.1, as its docs showed them, give the same results with capture on."""

import anthropic
import pytest

from tests.integration.client.app import totals
from tests.unit.providers.records import SECRET
from turnstream import ModelUsage, measure_context

MESSAGES = [{"role": "user", "content": SECRET}] * 30


def observed_reply(emitter, client):
    with emitter.turn(session_id="s-1", turn_id="t-1", labels={"customer": "acme"}) as turn:
        response = client.messages.create(model="ok", max_tokens=1024, messages=MESSAGES)
        turn.observe(response, format="anthropic", context_limit_tokens=200_000)
        turn.tool_call(server="files", tool="read", outcome="ok", elapsed_millis=12)
    return turn


def stream_and_side_call(emitter, client):
    with emitter.turn(session_id="s-1") as turn:
        request = client.messages.stream(model="ok", max_tokens=1024, messages=MESSAGES)
        with turn.observe(request, format="anthropic") as stream:
            assert list(stream.text_stream) == [SECRET]

        usage = ModelUsage(input_includes_cache=True, input_tokens=40, output_tokens=5)
        turn.observe(usage, model="title-writer", auxiliary=True)
    return turn


def diagnostics(emitter, client):
    output = SECRET * 999
    with emitter.turn(session_id="s-1") as turn:
        turn.transform("tool_output_artifact", before=output, after=output[:2000])
        recent = MESSAGES[-20:]
        turn.transform("native_window", before=MESSAGES, after=recent)

        response = client.messages.create(model="ok", max_tokens=1024, system=SECRET, messages=recent)
        context = measure_context(history=MESSAGES, messages=recent, system=SECRET)
        turn.observe(response, format="anthropic", context=context)
    return turn


@pytest.mark.parametrize(
    ("example", "expected", "first_call"),
    [
        (observed_reply, (1, 100, 10), {"context_limit_tokens": 200_000}),
        (stream_and_side_call, (2, 140, 15), {"model": "claude-x"}),
        (diagnostics, (1, 100, 10), {"history_messages": 30, "model_messages": 21}),
    ],
)
def test_with_capture_and_without(app, emitter, strict, options, example, expected, first_call):
    def payloads(turn):
        found = [one.get("observation") or one.get("transform") or one["outcome"] for one in app.events(turn)]
        return [{key: value for key, value in one.items() if key not in ("id", "sequence")} for one in found]

    with anthropic.Anthropic(**options) as client, app.emitter(capture=False) as blind:
        turns = [example(one, client) for one in (blind, emitter, strict)]
    assert [totals(app.summary(turn)) for turn in turns] == [expected] * 3
    without, *with_capture = map(payloads, turns)
    for captured in with_capture:
        assert all(before.items() <= after.items() for before, after in zip(without, captured, strict=True))
        call = next(one for one in captured if "usage" in one)
        assert first_call.items() <= call.items() and call["model_messages_bytes"] > 0
