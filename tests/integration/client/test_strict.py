import asyncio

import pytest

from tests.integration.client.app import USAGE, totals
from tests.support.processes import frozen
from tests.unit.providers.records import SECRET
from turnstream import ModelUsage, RecordingError
from turnstream.model.limits import MAX_TRANSFORMS


def test_leaving_a_turn_means_that_the_broker_has_it(app, strict):
    before = strict.delivered
    with strict.turn(session_id="s") as turn:
        turn.observe(USAGE)
    assert strict.delivered == before + 2
    assert totals(app.summary(turn)) == (1, 100, 10)


@pytest.mark.parametrize(
    "refused",
    [
        lambda turn: turn.observe({"text": SECRET}, format="anthropic"),
        lambda turn: list(turn.observe(iter([SECRET]), format="anthropic")),
        lambda turn: turn.observe(USAGE, model=[SECRET]),
        lambda turn: turn.observe(ModelUsage(True, 1, 1), id="first"),
    ],
    ids=["response", "stream", "argument", "conflict"],
)
def test_what_cannot_be_recorded_raises_and_fails_the_turn_even_if_caught(app, strict, refused):
    with strict.turn(session_id="s") as turn:
        turn.observe(USAGE, id="first")
        with pytest.raises(RecordingError, match=turn.runtime_job_id) as raised:
            refused(turn)
    assert SECRET not in str(raised.value)
    summary = app.summary(turn)
    assert (summary.status, summary.terminal_code, summary.accounting) == (
        "failed",
        "model_boundary",
        "unknown",
    )


def test_a_bad_label_stops_the_turn_from_starting_and_a_late_call_raises(strict):
    with pytest.raises(RecordingError, match="labels"):
        strict.turn(session_id="s", labels={"customer": object()})
    with strict.turn(session_id="s") as turn:
        pass
    with pytest.raises(RecordingError, match="ended after its turn"):
        turn.observe(USAGE)


def test_a_transform_without_room_only_warns_and_a_conflict_raises(app, caplog):
    with app.emitter(strict=True, max_queued=30_000) as strict:
        with strict.turn(session_id="s") as full:
            for _ in range(MAX_TRANSFORMS + 1):
                full.transform("native_window")
            full.observe(USAGE)
        with pytest.raises(RecordingError, match="already has this id"), strict.turn(session_id="s") as turn:
            for after in ([1], [1], []):
                turn.transform("cognitive_core", id="t", before=[1, 2], after=after)
    assert strict.drops == {"capacity": 1} and "10,000 transforms" in caplog.text
    assert (totals(app.summary(full)), app.summary(full).status) == ((1, 100, 10), "completed")
    assert app.summary(turn).terminal_code == "model_boundary"


def test_without_an_acknowledgement_leaving_raises_and_the_loop_runs_meanwhile(app, kafka):
    async def agent(strict):
        async with strict.turn(session_id="s", runtime_job_id="unacknowledged") as turn:
            turn.observe(USAGE)

    async def main(strict):
        task, ticks = asyncio.create_task(agent(strict)), 0
        while not (await asyncio.wait([task], timeout=0.01))[0]:
            ticks += 1
        assert ticks > 1
        await task

    with app.emitter(strict=True, ack_seconds=0.5) as strict:
        with frozen(kafka.pid), pytest.raises(RecordingError, match="did not acknowledge"):
            asyncio.run(main(strict))
        assert app.summary("unacknowledged").terminal_code == "model_boundary"


def test_a_full_queue_raises_and_a_cancellation_is_not_masked(app, kafka):
    with app.emitter(strict=True, max_queued=10, ack_seconds=0.1) as strict, frozen(kafka.pid):
        with pytest.raises(RecordingError, match="queue is full"), strict.turn(session_id="s") as turn:
            for _ in range(10):
                turn.observe(USAGE)
        with pytest.raises(KeyboardInterrupt), strict.turn(session_id="s"):
            raise KeyboardInterrupt
    assert (app.summary(turn).terminal_code, app.summary(turn).accounting) == ("model_boundary", "unknown")


def test_an_unknown_status_is_uncertain_and_when_strict_raises(app, emitter, strict):
    lenient, refused = emitter.turn(session_id="s"), strict.turn(session_id="s")
    lenient.end("done")
    with pytest.raises(RecordingError, match="status: expected one of"):
        refused.end("done")
    assert (app.summary(lenient).status, app.summary(refused).terminal_code) == (
        "uncertain",
        "model_boundary",
    )
