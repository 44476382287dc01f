import json
import re
import signal

import psutil

from tests.support.events import turn
from tests.support.processes import TURNSTREAM, run_cli
from tests.support.waiting import wait_for
from turnstream.local import Process, free_port


def test_the_demo_shows_its_turns_and_a_trajectory_whatever_the_users_settings():
    run = run_cli({"TURNSTREAM_KAFKA_SECURITY_PROTOCOL": "SASL_SSL", "TURNSTREAM_GRACE_SECONDS": "x"}, "demo")
    assert run.returncode == 0, run.stderr
    shown = " ".join(run.stdout.split())
    for row in (
        "plain-sum completed 2 2,700 200 $0.007 0.8",
        "resent completed 1 900 40 $0.00212",
        "two-models completed 3 48,300 720 $0.102",
        "o3 48,000 in, o4-mini 300 in",
        "no-count completed 2 4,400 ? ≥150 ≥ $0.01",
        "cut-stream completed 1 ? ? ?",
        "overflow failed 2 ? ≥191,000 ? ≥900 ≥ $0.389 ? missing_counts context_window_exceeded",
    ):
        assert row in shown
    assert re.search(r"files search ok [\d,]+ files read ok [\d,]+", shown)


def test_dev_prints_settings_that_reach_it_and_leaves_nothing_after_ctrl_c(tmp_path):
    moved = {"TURNSTREAM_GATEWAY_PORT": str(port := free_port())}
    with Process("dev", [*TURNSTREAM, "dev"], log=tmp_path / "log", environment=moved) as dev:
        dev.wait_until(lambda: "Metrics:" in dev.output())
        environment = dict(re.findall(r"^export (\w+)=(.*)", dev.output(), re.MULTILINE))
        assert environment["TURNSTREAM_URL"] == f"http://127.0.0.1:{port}"
        run_cli(environment, "send", "-", input="\n".join(map(json.dumps, turn("j"))))
        summary = json.loads(wait_for(lambda: run_cli(environment, "tail").stdout, "the summary"))
        assert summary["usage"]["call_count"] == 2
        children = psutil.Process(dev.pid).children(recursive=True)
        assert len(children) >= 5
        psutil.Process(dev.pid).send_signal(signal.SIGINT)
        assert dev.wait(30) == 0
        assert not psutil.wait_procs(children, timeout=10)[1]
        assert "Traceback" not in dev.output()
