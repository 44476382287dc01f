"""However requests end and are reported, in whatever order, a figure is right or null."""

import random
from contextlib import nullcontext

from tests.support.recorded import at_least
from tests.unit.client.wire import begin
from tests.unit.providers.records import message, message_stream
from turnstream import ModelUsage

FATES = ["served"] * 12 + ["refused", "refused", "timed out", "cut", "unseen"]


def request(turn, chance, number, served):
    """One request and its report, as steps that others can come between."""
    fate, input = chance.choice(FATES), 1000 * 2**number  # no two sets of calls have the same sum
    reply, chunks = message(f"{turn.runtime_job_id}-{number}", fresh=input), message_stream()
    chunks[0]["message"] = reply | {"content": [], "stop_reason": None}
    if fate != "refused":
        served.append(input)
    if fate == "unseen":
        with turn.call() if chance.random() < 0.5 else nullcontext():
            turn.observe(reply, format="anthropic")
        return
    call = begin(streaming=True)
    yield
    if fate == "refused":
        call.refused()
        return
    chunks = {"served": chunks, "cut": chunks[:3], "timed out": []}[fate]
    for chunk in chunks:
        call.reader.feed(chunk)
    call.finished() if fate == "served" else call.failed(TimeoutError())
    yield
    reports = [reply, chunks, ModelUsage(True, input, 10)] if fate == "served" else [chunks, TimeoutError()]
    if chance.random() < 0.7:
        turn.observe(chance.choice(reports), format="anthropic")


def test_seeded_turns(emitter):
    chance, exact = random.Random(12), 0
    for _ in range(500):
        served = []
        with emitter.turn(session_id="s") as turn:
            running = [request(turn, chance, number, served) for number in range(chance.randint(1, 5))]
            while running:
                if next(one := chance.choice(running), "over"):
                    running.remove(one)
        truth, found = (len(served), sum(served), 10 * len(served)), emitter.totals(turn)
        assert all(figure in (None, right) for figure, right in zip(found, truth, strict=True))
        assert at_least(emitter.summary(turn))[0] <= sum(served)
        exact += found == truth
    assert exact > 250
