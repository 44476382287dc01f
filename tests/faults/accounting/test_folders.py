"""A data folder that is stale, corrupt, full, gone or another topic's costs a restore, and nothing else."""

import resource
import shutil
from signal import SIGSTOP

import pytest

from tests.faults.accounting.compaction import compact_eagerly, until_compacted
from tests.faults.accounting.scene import arm, garble, lose_folder, thaw
from tests.support.events import turn

pytestmark = pytest.mark.chaos


@pytest.fixture
def stopped(scene):
    """A worker that has left a store on the disk, with turns still open in it."""
    scene.flow()
    worker = scene.worker()
    scene.catch_up()
    assert worker.stop() == 0
    return worker


def test_a_stale_folder(scene, stopped, tmp_path):
    shutil.copytree(stopped.data_dir, tmp_path / "backup")
    stopped.start().wait_ready()
    assert stopped.metric("restored_records_total") == 0
    scene.catch_up()
    assert stopped.stop() == 0
    lose_folder(stopped)
    shutil.copytree(tmp_path / "backup", stopped.data_dir)
    stopped.start().wait_ready()
    assert stopped.metric("restored_records_total") > 0
    scene.check()


@pytest.mark.parametrize("files", ["*.sst", "MANIFEST-*", "CURRENT"])
def test_a_corrupt_folder(scene, stopped, files):
    assert garble(stopped, files)
    stopped.start()
    scene.check()
    assert '"cause": "store"' in stopped.output()


def test_a_folder_removed_under_a_running_worker(scene, stopped):
    stopped.start().wait_ready()
    lose_folder(stopped)
    scene.catch_up()
    other = scene.worker()
    scene.share_out(stopped, other)
    assert stopped.metric("restored_records_total") > 0
    scene.check()


def test_a_full_disk(scene):
    traffic = scene.flow()
    worker = scene.worker().wait_ready()
    room = resource.prlimit(worker.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (4096, room[1]))
    other = scene.worker()  # a rebalance closes the stores and opens them again, which writes files
    scene.until(lambda: "File too large" in worker.output(), "a write to fail")
    assert worker.get("/readyz")[0] == 503
    traffic.burst(2000)
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, room)
    scene.share_out(worker, other)
    scene.check()


def test_the_folder_of_an_app_whose_topics_were_made_anew(scene, stage, kafka):
    scene.topics.send(event for number in range(20) for event in turn(f"job-{number}"))
    worker = scene.worker()
    scene.check()
    renewed = stage(
        kafka,
        app_id=scene.settings.app_id,
        **{
            f"{name}_topic": f"{scene.settings.app_id}.new-{name}"
            for name in ("observations", "changelog", "turn_usage", "job_events")
        },
    )
    renewed.topics.send(event for number in range(40) for event in turn(f"job-{number}"))
    successor = renewed.worker(data_dir=worker.data_dir)
    assert renewed.check()["known"] == 40
    assert "it belongs to another topic" in successor.output()


def test_a_worker_that_slept_through_the_compaction_of_deletions(stage, own_kafka):
    """It froze between Kafka's commit and its own disk, so its store is older than its last write."""
    scene = stage(own_kafka, partitions=1, closed_retention_seconds=2)
    compact_eagerly(scene, tombstone_ms=10_000)  # far longer than the sleeper takes to rejoin
    sleeper = scene.worker().wait_ready()
    arm(sleeper, "committed", SIGSTOP)
    scene.topics.send(turn("job"))
    scene.sprung(sleeper, SIGSTOP)
    survivor = scene.worker()
    until_compacted(scene, lambda keys: b"job" not in keys)
    survivor.kill()
    thaw(sleeper)
    scene.until(lambda: "may have been compacted away" in sleeper.output(), "the store to be rebuilt")
    scene.check(markers_expire=True)
