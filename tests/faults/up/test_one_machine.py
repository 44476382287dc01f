"""`turnstream up`: whatever is killed or restored, every acknowledged turn is there once."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil
import pytest

from tests.support.events import turn
from tests.support.one_machine import PARTS, Up
from tests.support.processes import run_cli
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(900)]

GUIDE = (Path(__file__).parents[3] / "docs/guides/one-machine.md").read_text()


@contextmanager
def load(up, prefix="j"):
    """Posts turns meanwhile, and gives the growing list of those that were acknowledged. None is resent."""
    acknowledged, over = [], threading.Event()

    def post():
        for batch in count():
            if over.wait(0.05):
                return
            jobs = [f"{prefix}-{batch}-{number}" for number in range(10)]
            if up.post(event for job in jobs for event in turn(job)):
                acknowledged.extend(jobs)

    (thread := threading.Thread(target=post)).start()
    try:
        yield acknowledged
    finally:
        over.set()
        thread.join()


def more(acknowledged):
    so_far = len(acknowledged)
    wait_for(lambda: len(acknowledged) >= so_far + 100, "more acknowledged turns", 180)


def assert_each_is_there_once(up, acknowledged):
    def summaries():
        found = [json.loads(line)["usage"] for line in up.run_beside("tail").stdout.splitlines()]
        return {one["runtime_job_id"] for one in found} >= set(acknowledged) and found

    def page_agrees():
        found, row = summaries(), up.totals()
        return found and row and row["turns"] - row.get("open_turns", 0) == len(found) and found

    found = wait_for(page_agrees, "the topic and the page to have every acknowledged turn", 180)
    assert set(Counter(one["runtime_job_id"] for one in found).values()) == {1}
    inputs = {one["runtime_job_id"]: one["usage"]["input_tokens"] for one in found}
    assert {inputs[job] for job in acknowledged} == {200}


def kill_everything(up):
    processes = [psutil.Process(up.pid), *up.processes()]
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    up.kill()
    assert not psutil.wait_procs(processes, timeout=30)[1]


def test_each_part_and_then_everything_is_killed_under_load(tmp_path):
    with Up(tmp_path) as up:
        with load(up) as acknowledged:
            for word in PARTS:
                more(acknowledged)
                (killed := wait_for(lambda word=word: up.part(word), word)).kill()
                wait_for(
                    lambda word=word, killed=killed: up.part(word) not in (None, killed), f"a new {word}"
                )
            more(acknowledged)
            parts = up.processes()
            os.kill(up.pid, signal.SIGKILL)
            assert not psutil.wait_procs(parts, timeout=30)[1]
            up.wait()
            up.start()
            more(acknowledged)
            kill_everything(up)
            up.start()
            more(acknowledged)
        assert_each_is_there_once(up, acknowledged)
        assert all(map(up.part, PARTS))


def test_the_guides_backup_restores_every_turn_and_the_archive(tmp_path):
    def from_the_guide(start):
        command = re.search(rf"^sudo ({start}.*)", GUIDE, re.MULTILINE)[1]
        command = command.replace("/var/lib", str(tmp_path)).replace("/var/backups", str(tmp_path))
        subprocess.run(command, shell=True, check=True)

    folder = tmp_path / "turnstream"
    with Up(tmp_path, data_dir=folder, archive_url=folder / "archive") as up:
        with load(up) as saved:
            more(saved)
            parts = up.processes()
            assert up.stop() == 0
        assert not psutil.wait_procs(parts, timeout=10)[1]
        from_the_guide("tar -c")
        with load(up.start(), "lost") as lost:
            more(lost)
        up.stop()
        from_the_guide("mv")
        from_the_guide("tar -x")
        with load(up.start(), "after") as after:
            more(after)
        assert_each_is_there_once(up, saved + after)
        assert "lost-" not in up.run_beside("tail").stdout
        wait_for(
            lambda: archived_input(folder / "archive") == up.totals()["input_tokens_at_least"],
            "the archive",
            180,
        )


def archived_input(archive):
    from deltalake import DeltaTable

    if not DeltaTable.is_deltatable(str(archive / "lines")):
        return None
    return sum(DeltaTable(archive / "lines").to_pyarrow_dataset().to_table()["input_tokens"].to_pylist())


def test_the_archive_takes_the_history_along_to_another_cluster(tmp_path):
    archive = {"TURNSTREAM_ARCHIVE_URL": str(tmp_path / "archive")}
    with Up(tmp_path / "old", archive_url=tmp_path / "archive") as old:
        assert old.post(turn("old"))
        wait_for(lambda: archived_input(tmp_path / "archive") == 200, "the archive", 180)
    with Up(tmp_path / "new") as new:
        assert new.post(turn("new"))
        wait_for(lambda: new.run_beside("tail").stdout, "the summary")
        there = archive | {
            "TURNSTREAM_BROKERS": new.settings["brokers"],
            "TURNSTREAM_DATA_DIR": str(tmp_path / "d"),
        }
        for command in re.findall(r"^ +turnstream (archive .*)", GUIDE, re.MULTILINE):
            run_cli(there, *command.split())
        report = run_cli(there, "report")
        assert (report.returncode, json.loads(report.stdout)["input_tokens"]) == (0, 400), report.stderr


def test_it_starts_once_on_a_folder_syncs_listens_where_it_should_and_stops_in_order(tmp_path):
    # Another address of loopback stands for the machine's public one.
    with Up(tmp_path, web_host="127.0.0.2", serve_token="s" * 20, gateway_token="g" * 20) as up:
        second = run_cli(up.environment, "up")
        assert (second.returncode, "another `turnstream up` is running" in second.stderr) == (2, True)
        listening = {
            tuple(one.laddr)
            for process in up.processes()
            for one in process.net_connections("inet")
            if one.status in (psutil.CONN_LISTEN, psutil.CONN_NONE)
        }
        opened = {("127.0.0.2", up.settings[name]) for name in ("serve_port", "gateway_port")}
        assert {address for address in listening if address[0] != "127.0.0.1"} == opened
        logs = up.data_dir / "logs"
        assert "log.flush.interval.messages = 1\n" in (logs / "kafka.log").read_text()

        running, ended = {word: up.part(word) for word in ("gateway", "worker", "kafka.Kafka")}, []
        os.kill(up.pid, signal.SIGTERM)
        while running:
            ended += [word for word, process in running.items() if not process.is_running()]
            running = {word: process for word, process in running.items() if word not in ended}
        assert (ended, up.wait(60)) == (["gateway", "worker", "kafka.Kafka"], 0)
        assert (up.data_dir / "kafka/broker-1/data/.kafka_cleanshutdown").exists()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_the_guides_unit_is_valid(tmp_path):
    unit = re.search(r"```ini\n(.*?)```", GUIDE, re.DOTALL)[1]
    (path := tmp_path / "turnstream.service").write_text(unit.replace("/opt/turnstream", sys.prefix))
    verified = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert (verified.returncode, "turnstream.service" in verified.stderr) == (0, False), verified.stderr
