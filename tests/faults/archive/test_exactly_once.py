"""Two archivers on a real S3 server, while each is killed and the server goes away."""

import random
import shutil
import time
from contextlib import ExitStack

import psutil
import pytest

from tests.support.books import archiver, assert_equal_to_report, in_duckdb, printed, send, varied_history
from tests.support.cluster import Topics
from tests.support.proxy import Proxy
from tests.support.s3 import HOST, S3
from tests.support.waiting import wait_for
from turnstream.archive.currency import wait_until_current
from turnstream.archive.tables import Archive

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(900)]


@pytest.fixture
def s3(tmp_path):
    (folder := tmp_path / "s3").mkdir()
    server = S3(folder).start()
    sockets = psutil.Process(server.pid).net_connections()
    assert {one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN} == {HOST}
    yield server
    server.kill()
    shutil.rmtree(folder)


def commit_to(table):
    return lambda request: request.startswith(b"PUT") and f"/{table}/_delta_log/".encode() in request


def test_each_record_is_archived_exactly_once(environment, s3, tmp_path, monkeypatch):
    environment |= {
        "TURNSTREAM_ARCHIVE_URL": "s3://books/turnstream",
        "TURNSTREAM_DATA_DIR": str(tmp_path / "data"),
    }
    for name, value in s3.variables().items():
        monkeypatch.setenv(name, value)
    settings, chance = Topics(environment).settings, random.Random(1)
    archive, ids, seeds = Archive(settings), {"summaries": set(), "revisions": set()}, iter(range(100))

    def send_more():
        both = list(zip(ids, varied_history(100, next(seeds)), strict=True))
        for kind, records in chance.sample(both, 2):
            send(settings, kind, records)
            ids[kind] |= {record.id for record in records}

    with Proxy(s3.address) as proxy, ExitStack() as running:
        behind_proxy = environment | s3.variables(proxy.address)
        pair = [running.enter_context(archiver(tmp_path / name, behind_proxy)) for name in "ab"]
        for process in pair:
            process.wait_ready()

        # Killed in the middle of each kind of commit: before S3 has it, and after.
        for table in ("summaries", "lines", "revisions", "lines"):
            for reply in (False, True):
                fault = proxy.hold(commit_to(table), reply=reply)
                send_more()
                wait_for(fault.fired.is_set, f"a commit to {table}")
                for process in pair:
                    process.kill()
                fault.release()
                for process in pair:
                    process.start()

        # S3 takes a commit, and the archiver never hears so.
        for table in ("summaries", "lines", "revisions"):
            fault = proxy.cut(commit_to(table), reply=True)
            send_more()
            wait_for(fault.fired.is_set, f"a commit to {table}")

        for _ in range(8):
            send_more()
            time.sleep(chance.uniform(0, 3))  # so that the kill comes at any point
            (victim := chance.choice(pair)).kill()
            victim.start()

        for process in pair:
            process.wait_ready()
        s3.stop()
        send_more()
        for process in pair:
            process.wait_until(lambda process=process: not process.is_ready())
            assert (process.get("/healthz")[0], process.metric("archive_failures_total") > 0) == (200, True)
        s3.start()
        send_more()
        wait_until_current(settings, archive, patience=120)
        assert not any("made-up" in process.log() for process in pair)

    for kind, wanted in ids.items():
        assert sorted(archive.records[kind].read(["id"])["id"].to_pylist()) == sorted(wanted)
    assert archive.gap_until() is None
    report = printed(environment | {"TURNSTREAM_ARCHIVE_URL": ""}, "report", "--by", "label.customer,day")
    assert_equal_to_report(in_duckdb(archive.url), report)
    closed = printed(environment, "statement", "2026-10", "--close")
    october = [row["cost_at_least_nano_usd"] for row in report if row["day"] < "2026-11"]
    assert sum(row["cost_at_least_nano_usd"] for row in closed) == sum(october)
