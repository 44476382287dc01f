"""Workers that die, freeze, join and leave, under continuous input."""

import shutil
from signal import SIGKILL, SIGSTOP, SIGTERM

import pytest

from tests.faults.accounting.scene import PATIENCE, STEPS, arm, lose_folder, thaw
from tests.support.events import observation, outcome

chaos = pytest.mark.chaos


@pytest.mark.parametrize(
    "steps", [pytest.param(STEPS[3:5], id="around-it"), pytest.param(STEPS, id="each-step", marks=chaos)]
)
def test_a_kill_in_the_commit(scene, steps):
    scene.flow()
    worker = scene.worker()
    for step in steps:
        scene.catch_up()
        scene.spring(worker, step, SIGKILL)
        if step in STEPS[1:4]:
            assert scene.open_transactions()
        worker.start()
    counts = scene.check()
    assert all(counts[name] for name in ("known", "conflict", "missing_observations", "rejects"))


@pytest.mark.chaos
def test_no_kill_leaves_a_turn_both_open_and_closed_or_a_late_call_counted_twice(scene):
    scene.flow()
    worker, ever_open = scene.worker(), set()
    for step in STEPS:
        commits = scene.until(lambda: [worker.metric("commit_seconds_count")], "the worker to be up")[0]
        scene.until(lambda at=commits: worker.metric("commit_seconds_count") > at + 20, "some work")
        scene.spring(worker, step, SIGKILL)
        still_open, closed = scene.open_and_closed()
        assert not still_open & closed
        ever_open |= still_open
        worker.start()
    counts = scene.check(early_deadlines=True)
    assert ever_open and counts["shown"] and counts["late calls"]


def test_a_kill_mid_stream_with_and_without_the_data_folder(scene):
    traffic = scene.flow()
    worker = scene.worker()
    for keeps_folder in (True, False):
        scene.catch_up()
        traffic.burst(3000)
        scene.until(lambda: scene.lag() > 0, "work under way")
        worker.kill()
        if not keeps_folder:
            lose_folder(worker)
        worker.start().wait_ready()
    assert worker.metric("restored_records_total") > 0
    scene.check()


def test_sigterm_in_a_backlog(scene):
    traffic = scene.flow()
    traffic.burst(20_000)
    scene.until(lambda: traffic.delivered >= 20_000, "a backlog")
    # A small fetch queue keeps the first commit from taking the whole backlog.
    worker = scene.worker(kafka_queued_min_messages=100, kafka_fetch_max_bytes=10_000)
    arm(worker, "processed", SIGTERM)
    assert worker.wait(PATIENCE) == 0
    assert not worker.trap.exists()
    assert sum(scene.committed().values()) < 20_000
    assert not scene.open_transactions()
    scene.worker(data_dir=worker.data_dir)
    scene.check()


def freeze_and_replace(scene, sleeper, survivor, *, wake_early=False):
    """The sleeper has frozen. It wakes once its partitions have moved, or once their work is done too."""
    scene.until(lambda: survivor.metric("assigned_partitions") == 4, "the survivor to take over")
    if not wake_early:
        scene.share_out(survivor)
        scene.catch_up()
    thaw(sleeper)
    scene.share_out(sleeper, survivor)


@chaos
@pytest.mark.parametrize(
    ("steps", "wake_early"),
    [
        pytest.param(STEPS, False, id="each-step"),
        pytest.param(STEPS[1:4], True, id="its-transaction-still-open"),
    ],
)
def test_a_freeze_past_the_session_timeout(scene, steps, wake_early):
    scene.flow()
    sleeper = scene.worker(kafka_transaction_timeout_ms=60_000 if wake_early else 4000)
    survivor = scene.worker()
    scene.share_out(sleeper, survivor)
    for step in steps:
        aborts = sleeper.metric("aborts_total")
        scene.spring(sleeper, step, SIGSTOP)
        freeze_and_replace(scene, sleeper, survivor, wake_early=wake_early)
        if step in STEPS[:4] and not wake_early:
            assert sleeper.metric("aborts_total") > aborts
    scene.check()


@pytest.mark.parametrize(
    "steps", [pytest.param(STEPS[:1], id="main-step"), pytest.param(STEPS[1:], id="other-steps", marks=chaos)]
)
def test_a_freeze_in_a_transaction_that_only_fires_deadlines(scene, steps):
    sleeper, survivor = scene.worker(live_seconds=0), scene.worker(live_seconds=0)
    for done, step in enumerate(steps, 1):
        scene.share_out(sleeper, survivor)
        arm(sleeper, step, SIGSTOP, "deadline-only")
        jobs = [f"{step}-{number}" for number in range(20)]
        scene.topics.send(event for job in jobs for event in (observation(job, "call"), outcome(job, 2)))
        scene.sprung(sleeper, SIGSTOP)
        scene.share_out(survivor)
        scene.topics.wait("turn-usage", 20 * done)
        thaw(sleeper)
    scene.share_out(sleeper, survivor)
    assert sleeper.metric("aborts_total") > 0
    assert scene.check()["missing_observations"] == 20 * len(steps)


@chaos
def test_joins_and_leaves(scene):
    scene.flow()
    first = scene.worker()
    scene.catch_up()
    second, third = scene.worker(), scene.worker()
    scene.share_out(first, second, third)
    scene.catch_up()
    assert first.stop() == 0
    second.kill()
    scene.share_out(third)
    scene.check()


def interrupt_a_restore(scene, signum):
    scene.flow().burst(20_000)
    worker = scene.worker()
    scene.catch_up()
    worker.kill()
    lose_folder(worker)
    arm(worker, "restoring", signum)
    worker.start()
    scene.sprung(worker, signum)
    assert "state restored" not in worker.output()
    return worker


@chaos
def test_a_rebalance_during_restore(scene):
    freeze_and_replace(scene, interrupt_a_restore(scene, SIGSTOP), scene.worker())
    scene.check()


@chaos
def test_a_kill_during_restore(scene):
    interrupt_a_restore(scene, SIGKILL).start()
    scene.check()


@chaos
def test_a_second_worker_on_a_copy_of_the_data_folder(scene, tmp_path):
    scene.flow()
    original = scene.worker()
    scene.catch_up()
    assert original.stop() == 0
    shutil.copytree(original.data_dir, tmp_path / "copy")
    original.start().wait_ready()
    twin = scene.worker(data_dir=tmp_path / "copy")
    scene.until(lambda: "fenced out of the group" in original.output(), "the original to be fenced")
    scene.share_out(original, twin)
    scene.check()
