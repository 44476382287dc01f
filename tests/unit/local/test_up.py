"""What `up` refuses before it starts anything, and how it keeps its parts running."""

import os
import signal
import socket
import sys

import pytest

from tests.support.one_machine import Up
from tests.support.processes import run_cli
from tests.support.waiting import wait_for
from turnstream.local import Process, supervisor
from turnstream.local.supervisor import Supervisor


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"brokers": "kafka.invalid:9092"}, "TURNSTREAM_BROKERS: `up` runs this server"),
        ({"web_host": "turnstream.invalid", "serve_token": "s" * 20}, "set TURNSTREAM_GATEWAY_TOKEN"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(tmp_path, settings, cause):
    refused = run_cli(Up(tmp_path, **settings).environment, "up")
    assert (refused.returncode, cause in refused.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_a_port_that_is_taken_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = run_cli(Up(tmp_path, brokers=f"localhost:{taken.getsockname()[1]}").environment, "up")
    assert refused.stderr.endswith("Address already in use; choose another in TURNSTREAM_BROKERS\n")


def test_a_process_that_keeps_dying_is_restarted_ever_more_slowly_until_it_has_run_for_a_while(tmp_path):
    told, now = [], [0]
    keeper = Supervisor(told.append, lambda: now[0])
    with Process("part", ["/bin/sh", "-c", "echo an error; exit 3"], log=tmp_path / "log") as process:
        keeper.watch(process)
        for ran_for in [0] * 8 + [61]:
            process.wait()
            now[0] += ran_for
            keeper.check()
            now[0] += 30
            keeper.check()
    assert told[0].startswith("part stopped with code 3: an error")
    assert [line.split()[-2] for line in told] == ["0.5", "1", "2", "4", "8", "16", "30", "30", "0.5"]


def test_a_log_stays_small_while_its_process_goes_on_writing(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "LOG_BYTES", 1000)
    script = "import signal; signal.signal(signal.SIGUSR1, lambda *_: print('after', flush=True))\n"
    script += "print('x' * 2000, flush=True)\nwhile True: signal.pause()"
    with Process("part", [sys.executable, "-c", script], log=tmp_path / "log") as process:
        (keeper := Supervisor(print)).watch(process)
        process.wait_until(lambda: process.output().endswith("\n"))
        keeper.check()
        os.kill(process.pid, signal.SIGUSR1)
        wait_for(lambda: process.output() == "after\n", "the line after the trim")
    assert (tmp_path / "log.1").stat().st_size == 2001
