"""Random faults, one after another, on two workers that are never left to settle."""

import random
import sys
import time
from collections import Counter
from signal import SIGKILL, SIGSTOP

import pytest

from tests.faults.accounting.scene import PATIENCE, STEPS, garble, lose_folder, thaw
from tests.faults.accounting.traffic import any_key
from tests.faults.accounting.wire import ends_transaction, produces
from tests.support.processes import frozen


class Mischief:
    """Each fault returns only once it has struck. `events` arrive while it does."""

    def __init__(self, scene, cluster, seed, events):
        self.struck = Counter()
        self._scene = scene
        self._cluster = cluster
        self._events = events
        self._rng = random.Random(seed)

    def strike(self, fault):
        scene = self._scene
        worker, other = self._rng.sample(scene.workers, 2)
        # A fault on a worker that has done nothing since the last one would test nothing new.
        commits = scene.until(lambda: [worker.metric("commit_seconds_count")], "the worker to be up")[0]
        scene.until(lambda: worker.metric("commit_seconds_count") > commits, "a commit")
        scene.traffic.burst(self._events)
        getattr(self, fault)(worker, other)
        self.struck[fault] += 1

    def kill_at_a_step(self, worker, _):
        self._scene.spring(worker, self._rng.choice(STEPS), SIGKILL)
        worker.start()

    def kill_and_lose_the_folder(self, worker, _):
        self._scene.spring(worker, self._rng.choice(STEPS), SIGKILL)
        lose_folder(worker)
        worker.start()

    def sigterm_and_corrupt_the_folder(self, worker, _):
        assert worker.stop(PATIENCE) == 0
        assert garble(worker, self._rng.choice(["*.sst", "MANIFEST-*"]))
        worker.start()

    def sigterm(self, worker, _):
        assert worker.stop(PATIENCE) == 0
        worker.start()

    def freeze_past_the_session(self, worker, other):
        self._scene.spring(worker, self._rng.choice(STEPS), SIGSTOP)
        everything = self._scene.settings.partitions
        self._scene.until(lambda: other.metric("assigned_partitions") == everything, "a takeover")
        thaw(worker)

    def lose_a_commit(self, *_):
        assert self._cluster.proxy.cut(ends_transaction).fired.wait(PATIENCE)

    def lose_a_commits_reply(self, *_):
        assert self._cluster.proxy.cut(ends_transaction, reply=True).fired.wait(PATIENCE)

    def delay_a_commit(self, worker, _):
        fault = self._cluster.proxy.strand(ends_transaction)
        assert fault.fired.wait(PATIENCE)
        self._scene.spring(worker, self._rng.choice(STEPS[1:4]), SIGSTOP)
        fault.release()
        assert fault.answered.wait(PATIENCE)
        thaw(worker)

    def lose_a_changelog_writes_reply(self, *_):
        changelog = self._scene.settings.changelog_topic.encode()
        fault = self._cluster.proxy.cut(lambda sent: produces(sent) and changelog in sent, reply=True)
        assert fault.fired.wait(PATIENCE)

    def cut_every_connection(self, worker, _):
        self._scene.spring(worker, self._rng.choice(STEPS), SIGSTOP)
        self._cluster.proxy.disconnect()
        thaw(worker)

    def freeze_the_broker(self, worker, _):
        with frozen(self._cluster.pid):
            self._scene.until(lambda: worker.metric("commit_age_seconds") > 2.5, "the worker to be held up")

    def restart_the_broker(self, *_):
        """At whatever step the workers happen to be."""
        time.sleep(self._rng.random())
        self._cluster.stop()
        self._cluster.start()

    def kill_the_broker(self, *_):
        time.sleep(self._rng.random())
        self._cluster.kill()
        self._cluster.start()

    def stall_every_client(self, *_):
        self._scene.share_out(*self._scene.workers)
        self._cluster.proxy.stall_clients()
        self._scene.catch_up()

    def kill_behind_a_slow_link(self, worker, other):
        with self._cluster.proxy.slow(0.07):
            self.kill_at_a_step(worker, other)
            self._scene.catch_up()

    def lose_a_commits_reply_behind_a_slow_link(self, *_):
        with self._cluster.proxy.slow(0.07):
            self.lose_a_commits_reply()
            self._scene.catch_up()


FAULTS = {
    "kill_at_a_step": 42,
    "kill_and_lose_the_folder": 6,
    "sigterm_and_corrupt_the_folder": 5,
    "sigterm": 6,
    "freeze_past_the_session": 14,
    "lose_a_commit": 26,
    "lose_a_commits_reply": 26,
    "delay_a_commit": 18,
    "lose_a_changelog_writes_reply": 26,
    "cut_every_connection": 18,
    "freeze_the_broker": 3,
    "restart_the_broker": 3,
    "kill_the_broker": 1,
    "stall_every_client": 1,
    "kill_behind_a_slow_link": 2,
    "lose_a_commits_reply_behind_a_slow_link": 3,
}


def mostly_by_job(rng, job):
    return any_key(rng, job) if rng.random() < 0.02 else {"key": job}


def run(scene, cluster, faults, seed, events):
    scene.flow(seed=seed, rate=100, route=mostly_by_job)
    scene.restarts_failed_starts = True
    scene.share_out(scene.worker(), scene.worker())
    mischief = Mischief(scene, cluster, seed, events)
    for fault in faults:
        mischief.strike(fault)
    return mischief.struck, scene.check(early_deadlines=True)


def test_a_few_random_faults(stage, own_kafka):
    faults = ["kill_at_a_step", "lose_a_commits_reply", "freeze_past_the_session", "cut_every_connection"]
    _, counts = run(stage(own_kafka), own_kafka, faults, seed=1, events=2000)
    assert counts["known"] > counts["turns"] / 2


@pytest.mark.chaos
@pytest.mark.timeout(3600)
def test_200_random_faults_over_a_million_events(stage, own_kafka, capsys):
    faults = list(Counter(FAULTS).elements())
    random.Random(6).shuffle(faults)
    struck, counts = run(stage(own_kafka, grace_seconds=2), own_kafka, faults, seed=6, events=5000)
    with capsys.disabled():
        result = (
            f"\n{struck.total()} faults: {dict(struck)}\nNothing lost, doubled or wrong in {dict(counts)}"
        )
        print(result, file=sys.stderr)  # a parallel run discards its processes' standard output
    assert struck.total() >= 200
    assert counts["events"] >= 1_000_000
    assert counts["known"] > 0.8 * counts["turns"]  # one turn in eight is unknown by design
