"""Alerts under SIGKILLs of the worker and of two replicas of `serve`, with stores that are rebuilt."""

import random
import shutil
import time
from collections import defaultdict
from contextlib import ExitStack

import pytest

from tests.support.cluster import Topics
from tests.support.events import outcome, priced
from tests.support.receiver import SECRET, Receiver
from tests.support.serve import Serve
from tests.support.waiting import wait_for
from turnstream import Emitter
from turnstream.kafka.alerts import AlertReader
from turnstream.local import free_port

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(900)]

CUSTOMERS = 40
CALL_NANO_USD = 300_000_000


def calls(customer, numbers):
    labels = {"labels": {"customer": customer}}
    return [priced(customer, str(number), 100_000, 0) | labels for number in numbers]


def totals(serve):
    rows = serve.json("/api/usage").get("rows") or [defaultdict(int)]
    return rows[0]["turns"], rows[0]["open_turns"], rows[0]["cost_at_least_nano_usd"]


def test_each_crossing_has_one_id_and_each_turn_counts_once(environment, workers, tmp_path):
    topics, chance, budgets = Topics(environment), random.Random(1), tmp_path / "budgets.toml"
    budgets.write_text('[[budget]]\nlabel = "customer"\nperiod = "month"\namount = 1\n')
    with ExitStack() as running:
        receiver = running.enter_context(Receiver(lambda _: chance.choice([200, 200, 200, 500])))
        told = {"budgets_file": budgets, "webhook_url": receiver.url, "webhook_secret": SECRET}
        replicas = [Serve(tmp_path / name, environment, **told).start() for name in ("one", "two")]
        for replica in replicas:
            running.callback(replica.kill)
        worker = workers(environment, live_seconds=0.5)
        names = [f"customer-{number}" for number in range(CUSTOMERS)]
        for number, name in enumerate(names):
            topics.send(calls(name, range(4)))
            if number >= 3:
                topics.send([*calls(names[number - 3], [4]), outcome(names[number - 3], 5)])
            if number % 4 == 3:
                wait_for(lambda: any(totals(one)[0] > number for one in replicas), "the open turn", 120)  # noqa: B023
                victim = [worker, *replicas][number // 4 % 3]
                victim.kill()
                if chance.random() < 0.5:
                    shutil.rmtree(victim.data_dir)
                victim.start()
            for turns, _, cost in map(totals, replicas):
                assert turns <= number + 1
                assert cost <= 5 * CALL_NANO_USD * turns
        topics.send(event for name in names[-3:] for event in (*calls(name, [4]), outcome(name, 5)))
        expected = CUSTOMERS, 0, 5 * CALL_NANO_USD * CUSTOMERS
        wait_for(lambda: all(totals(one) == expected for one in replicas), "every turn to close", 120)

        reader = AlertReader(topics.settings, lambda alert: alert.delivered_at)
        running.callback(reader.close)
        wait_for(lambda: (reader.poll(0.1), len(reader.standing))[1] == 2 * CUSTOMERS, "every receipt", 240)
        ids = defaultdict(set)
        for post in receiver.posts:
            ids[post.alert["value"], post.alert["threshold"]].add(post.headers["webhook-id"])
        assert ids.keys() == {(name, threshold) for name in names for threshold in (80, 100)}
        assert {len(one) for one in ids.values()} == {1}
        assert {post.headers["webhook-id"] for post in receiver.taken} == reader.standing.keys()

        receiver.answer, posts = lambda _: 200, len(receiver.posts)
        for replica in replicas:
            replica.kill()
            shutil.rmtree(replica.data_dir)
            replica.start()
        topics.send(calls("last", range(4)))
        wait_for(
            lambda: len({post.alert["id"] for post in receiver.posts[posts:]}) >= 2, "a new crossing", 120
        )
        assert {post.alert["value"] for post in receiver.posts[posts:]} == {"last"}


@pytest.mark.parametrize("setting", ["brokers", "url"])
def test_with_kafka_or_the_gateway_down_turns_run_on_and_a_warning_says_so(setting, caplog):
    nowhere = f"{'http://' * (setting == 'url')}127.0.0.1:{free_port()}"
    emitter = Emitter(enforce_budgets=True, **{setting: nowhere})
    give_up = time.monotonic() + 60
    while "cannot follow the budgets" not in caplog.text:
        assert time.monotonic() < give_up
        with emitter.turn(session_id="s", labels={"customer": "acme"}) as turn:
            assert not turn.over_budget
        time.sleep(0.05)
    emitter.close(0)
