"""Brokers that are frozen or absent, and processes that fork or exit."""

import json
import re
import time
from pathlib import Path

import psutil
import pytest
from confluent_kafka.admin import NewTopic

from tests.integration.client.app import USAGE, App, totals
from tests.support.processes import frozen
from tests.support.waiting import wait_for
from tests.unit.providers.records import chat
from turnstream import Emitter
from turnstream.local import free_port

PRELUDE = """
import multiprocessing, os, sys
from turnstream import Emitter, ModelUsage
def work(job):
    with emitter.turn(session_id="s", runtime_job_id=job) as turn:
        turn.observe(ModelUsage(True, 100, 10))
"""


@pytest.mark.chaos
def test_with_the_broker_frozen_calls_return_memory_is_bounded_and_the_records_add_up(environment, kafka):
    app, process, memory = App(environment), psutil.Process(), []
    with app.emitter(max_queued=5000) as emitter:
        with frozen(kafka.pid):
            for _ in range(5000):
                with emitter.turn(session_id="s") as turn:
                    for call in range(10):
                        turn.observe(chat(f"c{call}"), format="openai-chat")
                        turn.tool_call(server="files", tool="read", outcome="ok", elapsed_millis=1)
                memory.append(process.memory_info().rss)
            assert emitter.delivered == 0
        assert emitter.flush(30)
    assert memory[-1] - memory[1000] < 4 << 20  # what was dropped after that would fill 25 MB
    assert emitter.drops == {"queue_full": 105_000 - 5000}
    assert emitter.delivered == 5000 == len(app.read("observations")) + len(app.read("tool-calls"))


def test_a_turn_that_lost_a_call_to_a_full_queue_is_unknown(app, kafka):
    with app.emitter(max_queued=10) as emitter, frozen(kafka.pid), emitter.turn(session_id="s") as turn:
        for _ in range(20):
            turn.tool_call(server="files", tool="read", outcome="ok", elapsed_millis=1)
        for _ in range(6):
            turn.observe(USAGE)
    summary = app.summary(turn)
    assert (summary.unknown_reason, summary.usage_known_calls) == ("missing_observations", 4)
    assert emitter.drops == {"queue_full": 15 + 2}


def test_closing_gives_up_and_counts_the_rest(caplog):
    emitter = Emitter(brokers=f"127.0.0.1:{free_port()}")
    with emitter.turn(session_id="s") as turn:
        turn.observe(USAGE)
    started = time.monotonic()
    emitter.close(0.4)
    assert time.monotonic() - started < 5
    assert (emitter.drops, emitter.delivered) == ({"closed": 2}, 0)
    turn.tool_call(server="files", tool="read", outcome="ok", elapsed_millis=1)
    emitter.close()
    assert emitter.drops == {"closed": 3}
    assert "dropped 2 records, including the end of 1 turn (closed): the Emitter is closed" in caplog.text


def test_a_record_that_times_out_is_a_drop():
    with Emitter(brokers=f"127.0.0.1:{free_port()}", kafka={"message.timeout.ms": 50}) as emitter:
        emitter.turn(session_id="s").end()
        assert wait_for(lambda: emitter.drops, "the drop") == {"timeout": 1}


@pytest.mark.parametrize("fatal", [False, True])
def test_a_refused_record_is_a_drop_and_later_ones_arrive(environment, caplog, fatal):
    app = App(environment)
    tiny = f"{app.settings.app_id}.tiny"
    app.admin.create_topics([NewTopic(tiny, 1, config={"max.message.bytes": "1"})])[tiny].result()
    # With this property, any refusal is the end of a producer.
    with app.emitter(tool_calls_topic=tiny, kafka={"enable.gapless.guarantee": fatal}) as emitter:
        with emitter.turn(session_id="s") as turn:
            turn.tool_call(server="files", tool="read", outcome="ok", elapsed_millis=1)
            assert wait_for(lambda: emitter.drops, "the drop") == {"refused": 1}
            if fatal:
                wait_for(lambda: "replaces its Kafka client" in caplog.text, "the replacement")
            turn.observe(USAGE)
        assert emitter.flush(30)
        assert (emitter.drops, emitter.delivered, len(app.events(turn))) == ({"refused": 1}, 2, 2)
        for _ in range(5000):  # those behind a refused one are accounted for too
            turn.tool_call(server="files", tool="read", outcome="ok", elapsed_millis=1)
        assert emitter.flush(30)
    assert (emitter.drops, emitter.delivered) == ({"refused": 5001}, 2)


def test_an_agent_may_start_before_its_topics_exist(environment, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with Emitter() as emitter:
        emitter.turn(session_id="s").end()
        assert not emitter.flush(0.3)
        App(environment)
    assert (emitter.delivered, emitter.drops) == (1, {})


def test_forked_children_and_a_parent_that_never_closes_all_deliver(app):
    app.python(
        PRELUDE
        + """
emitter = Emitter()
work("before-fork")
child = multiprocessing.get_context("fork").Process(target=work, args=("multiprocessing",))
child.start()
child.join()
assert child.exitcode == 0
if os.fork() == 0:
    work("bare-fork")
    sys.exit()
assert os.wait()[1] == 0
work("after-fork")
"""
    )
    jobs = ["before-fork", "multiprocessing", "bare-fork", "after-fork"]
    assert [totals(app.summary(job)) for job in jobs] == [(1, 100, 10)] * 4
    sent = [one["runtime_job_id"] for one in app.read("observations")]
    assert sent.count("before-fork") == 2


def test_a_turn_open_across_a_fork_sends_no_count(app):
    printed = app.python(
        PRELUDE
        + """
with Emitter(strict=True) as emitter, emitter.turn(session_id="s", runtime_job_id="across") as turn:
    turn.observe(ModelUsage(True, 100, 10))
    if parent := os.fork():
        turn.observe(ModelUsage(True, 1, 1))
        emitter.flush()
        assert os.wait()[1] == 0
    else:
        turn.observe(ModelUsage(True, 2, 2))
if not parent:
    print(emitter.delivered)
"""
    )
    assert json.loads(printed) == 2
    assert (app.summary("across").unknown_reason, app.summary("across").status) == (
        "no_observation_count",
        "completed",
    )


def test_the_delivery_pages_example(app):
    page = (Path(__file__).parents[3] / "docs/reference/delivery.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert app.python(code) == code.rpartition("# ")[2]
