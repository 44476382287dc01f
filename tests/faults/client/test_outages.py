"""No broker, for a while."""

import json
import time

import pytest
from prometheus_client import REGISTRY

from tests.faults.accounting.wire import produces
from tests.faults.client.app import USAGE, one_turn
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for
from turnstream import Emitter
from turnstream.client.delivery import sender

# Each turn has five calls and five tool calls. It prints its peak memory once the turns have ended.
AGENT = """
import json, os, random, sys, time, psutil
from turnstream import Emitter, ModelUsage
seconds, peak, started = float(sys.argv[1]), 0, time.monotonic()
with Emitter() as emitter:
    for number in range(60_000):
        time.sleep(max(0, started + number * seconds / 60_000 - time.monotonic()))
        with emitter.turn(session_id=os.urandom(16).hex(), labels={"customer": f"c{number % 999}"}) as turn:
            for _ in range(5):
                usage = ModelUsage(True, random.randrange(100_000), random.randrange(4000))
                turn.observe(usage, id=f"msg_{os.urandom(12).hex()}", model="claude-sonnet-4-5")
                turn.tool_call(server="files", tool="read", outcome="ok", elapsed_millis=random.randrange(99))
        if number % 100 == 0:
            peak = max(peak, psutil.Process().memory_info().rss)
    print("ended", flush=True)
    while not emitter.flush(0.1):
        peak = max(peak, psutil.Process().memory_info().rss)
print(json.dumps([peak, emitter.drops, emitter.delivered]))
"""


@pytest.mark.chaos
@pytest.mark.timeout(900)
def test_no_turn_is_lost_in_five_minutes_at_200_a_second_within_200_mb(new_app, proxy, tmp_path):
    app, seconds = new_app(8), 310
    with (tmp_path / "log").open("w") as log, app.agent("-c", AGENT, str(seconds), stderr=log) as agent:
        with proxy.outage():
            assert agent.stdout.readline() == "ended\n"
        peak, drops, delivered = json.loads(agent.stdout.readline())
    print(f"peak memory: {peak / 1e6:.0f} MB")
    assert (drops, delivered) == ({}, 60_000 * 11)
    assert peak < 200e6
    assert len(app.whole_turns()) == 60_000


def test_what_waited_arrives_in_order_with_the_time_of_its_call(app, proxy):
    with app.emitter(max_queued_bytes=20_000_000) as emitter:
        one_turn(emitter)
        assert emitter.flush(60)
        with proxy.outage():
            with emitter.turn(session_id="s") as turn:
                for _ in range(4000):
                    turn.observe(USAGE)
            ended = time.time()
            assert not emitter.flush(0.1)
    records = [record for record in app.records() if record.key().decode() == turn.runtime_job_id]
    sequences = [json.loads(record.value()).get("observation", {}).get("sequence") for record in records]
    assert list(dict.fromkeys(sequences)) == [*range(1, 4001), None]
    assert max(record.timestamp()[1] for record in records) <= 1000 * ended


def test_past_the_bound_lost_turns_are_counted_and_the_warnings_give_count_and_cause(app, proxy, caplog):
    def exported():
        return REGISTRY.get_sample_value("turnstream_emitter_lost_turns_total")

    with proxy.outage():
        emitter = app.emitter(max_queued_bytes=50_000)
        before = exported()
        jobs = [one_turn(emitter, calls=0) for _ in range(300)]
    emitter.close(60)
    arrived = app.whole_turns()
    assert arrived == set(jobs[: len(arrived)])
    assert 0 < emitter.lost_turns == 300 - len(arrived) == exported() - before < 300
    warnings = [one for one in caplog.messages if "(queue_full)" in one]
    assert sum(int(one.split()[2]) for one in warnings) == emitter.lost_turns
    assert all(proxy.address in one for one in warnings)


def test_an_outage_is_told_before_anything_is_lost_and_brings_no_storm_of_connections(
    app, proxy, caplog, monkeypatch
):
    monkeypatch.setattr(sender, "_WORRYING_SECONDS", 2)
    with Proxy(proxy.address) as front, front.outage():  # which counts this Emitter's connections alone
        started, emitter = time.monotonic(), Emitter(brokers=front.address, app_id=app.settings.app_id)
        job = one_turn(emitter)
        wait_for(lambda: "holds 2 records, including the end of 1 turn" in caplog.text, "the warning")
        assert 0 < front.accepted < 3 + 4 * (time.monotonic() - started)
        front.refusing = False
        emitter.close(60)
    assert app.whole_turns() == {job}


@pytest.mark.chaos
def test_a_record_that_times_out_takes_no_younger_one_with_it(new_app, proxy):
    app = new_app(1)
    with app.emitter(kafka={"message.timeout.ms": 10_000}) as emitter:
        held = proxy.hold(produces, times=None)
        one_turn(emitter, calls=0)
        assert held.fired.wait(60)
        time.sleep(8)
        younger = one_turn(emitter, calls=0)
        wait_for(lambda: emitter.drops, "the first record's timeout")
        time.sleep(2.5)  # librdkafka looks for timeouts once a second
        held.release()
        assert emitter.flush(60)
    assert emitter.drops == {"timeout": 1}
    assert younger in app.whole_turns()


def test_a_missing_topic_holds_up_no_other(app):
    with app.emitter(strict=True, ack_seconds=60, tool_calls_topic="missing") as emitter:
        with emitter.turn(session_id="s") as turn:
            turn.tool_call(server="files", tool="read", outcome="ok", elapsed_millis=1)
            turn.observe(USAGE)
        emitter.close(0)
    assert (emitter.delivered, emitter.drops) == (2, {"closed": 1})
