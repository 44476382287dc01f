"""Four guides' examples, on one deployment that is started as the guide to deploying says."""

import json
import os
import re
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest

from tests.integration.client.app import App, totals
from tests.support.capturing import MESSAGES, provider
from tests.support.events import outcome, priced
from tests.support.processes import TURNSTREAM, Worker, run_cli
from tests.support.receiver import Receiver
from tests.support.stand_in import SECRET
from tests.support.waiting import wait_for
from turnstream import current_turn
from turnstream.local import Process, free_port

__all__ = ["provider"]

GUIDES = Path(__file__).parents[2] / "docs/guides"


def examples(guide, language):
    return re.findall(rf"```{language}\n(.*?)```", (GUIDES / f"{guide}.md").read_text(), re.DOTALL)


def commands(example):
    return [line.split() for line in re.findall(r"^turnstream (.*)", example, re.MULTILINE)]


def exports(example, folder):
    return dict(re.findall(r"^export (\w+)=(.*)", re.sub(r"\$HOME|\$PWD", str(folder), example), re.M))


def printed(app, *command):
    done = run_cli(app.environment, *command)
    assert done.returncode == 0, done.stdout + done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture(scope="module")
def app(kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployment")
    _, settings, _, processes, *_ = examples("deploy", "sh")
    ports = {name: free_port() for name in ("worker", "serve", "gateway", "archive", "lag")}
    environment = exports(settings, folder)
    environment |= {f"TURNSTREAM_{name.upper()}_PORT": str(ports[name]) for name in list(ports)[1:4]}
    environment |= {
        "TURNSTREAM_BROKERS": kafka.address,
        "TURNSTREAM_APP_ID": f"guides-{uuid.uuid4().hex[:8]}",
        "TURNSTREAM_WEB_HOST": "127.0.0.1",
        "TURNSTREAM_DATA_DIR": str(folder / "data"),
    }
    (folder / "budgets.toml").write_text(*examples("budgets", "toml"))
    with ExitStack() as started:
        slack = started.enter_context(Receiver())
        (alerts,) = examples("budgets", "sh")
        environment |= exports(alerts.replace("https://hooks.slack.com", slack.url), folder)
        app = App(environment)
        app.slack, app.processes = slack, {}
        for name, *words in commands(processes.replace("6067", str(ports["lag"]))):
            options = {"command": (*TURNSTREAM, name, *words), "data_dir": folder / "data"}
            app.processes[name] = Worker(folder / name, environment, web_port=ports[name], **options).start()
            started.callback(app.processes[name].kill)
        for name in ("worker", "serve", "gateway", "archive"):
            app.processes[name].wait_ready(120)
        yield app
        app.close()


def test_a_turn_goes_through_the_deployment(app):
    (program,) = examples("deploy", "python")
    app.python(program.replace("4318", str(app.processes["gateway"].port)))
    tail, doctor = commands(examples("deploy", "sh")[4])
    (row,) = wait_for(lambda: printed(app, *tail), "the summary")
    assert row["usage"]["unknown_reason"] == "no_observations"
    assert [finding for finding in printed(app, *doctor) if finding["status"] != "ok"] == []
    assert all("turnstream_" in process.get("/metrics")[1] for process in app.processes.values())


def test_the_ledger_applies_revisions_and_agrees_with_the_report(app, tmp_path, monkeypatch):
    def call(job, customer, id, **fields):
        return priced(job, id, 0, 100_000, **fields) | {"labels": {"customer": customer}}  # $1.50

    monkeypatch.chdir(tmp_path)
    first_look, *steps = examples("read-the-topic", "python")
    (shown,) = examples("read-the-topic", "text")
    app.send([call("a", "hooli", "1"), outcome("a", 1), call("g", "initech", "1"), outcome("g", 1)])
    app.send([call("g", "initech", "late", uncounted=True)])
    app.wait("revisions", 1)
    app.summary("a")
    assert "initech 0 None" in app.python(first_look)

    for percent in (100, 200):
        adjust = f'[[adjust]]\nprovider = "anthropic"\nmodel = "claude-sonnet-4-5"\npercent = {percent}'
        (prices := tmp_path / "prices.toml").write_text(adjust)
        done = run_cli(app.environment | {"TURNSTREAM_PRICES_FILE": str(prices)}, "reprice", "--apply")
        assert done.returncode == 0, done.stderr
    ledger = "\n".join(steps)
    again = ledger.replace('"ledger', '"again').replace("again.db", "ledger.db")  # every record repeats
    assert app.python(ledger + again).count(shown) == 2

    rows = printed(
        app, "report", "--by", "customer", "--where", "customer:hooli", "--where", "customer:initech"
    )
    assert {row["label.customer"]: (row["cost_nano_usd"], row["cost_at_least_nano_usd"]) for row in rows} == {
        "hooli": (4_500_000_000, 4_500_000_000),
        "initech": (None, 9_000_000_000),
    }


def test_the_support_agent_is_counted(app, provider, tmp_path, monkeypatch):
    agent, review, routes, handler = examples("instrument-an-agent", "python")
    *runs, check = examples("instrument-an-agent", "console")
    (tmp_path / "support.py").write_text(f"{agent}\n{review}\n{handler}")
    (tmp_path / "routes.py").write_text(routes)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")

    steps = [re.search(r'python -c "(.*)"', run)[1] for run in runs]
    steps += ["support.handler(dict(customer='acme', conversation='s-4', question='?'), None)"]
    steps += ["import os; os.kill(os.getpid(), 9)"]  # as a function that is frozen for good
    url = f"http://127.0.0.1:{app.processes['gateway'].port}"
    environment = os.environ | app.environment | {"TURNSTREAM_URL": url}
    done = subprocess.run([sys.executable, "-uc", "\n".join(steps)], env=environment, capture_output=True)
    assert (done.returncode, done.stdout.decode().count(SECRET)) == (-9, 2), done.stderr
    command = [sys.executable, "-m", "uvicorn", "routes:app", "--port=0"]
    with Process("uvicorn", command, log=tmp_path / "log", environment=app.environment) as server:
        url = wait_for(lambda: re.search(r"http://127.0.0.1:\d+", server.output()), "uvicorn")[0] + "/ask"
        assert SECRET in httpx2.get(url, params={"session": "s-3", "question": "hello"}, timeout=60).text

    tail, explain = commands(check)
    wait_for(lambda: sum("feature" in one["labels"] for one in app.summaries()) == 5, "the summaries")
    rows = printed(app, *tail)
    turns = [app.summary(row["usage"]["runtime_job_id"]) for row in rows]
    assert tuple(map(sum, zip(*map(totals, turns), strict=True))) == provider.truth()
    (child,) = (turn for turn in turns if turn.parent_job_id)
    assert child.labels == {"customer": "acme", "feature": "support", "agent": "reviewer"}
    assert [(run.tool, run.outcome) for run in app.read("tool-calls")] == [("search_help", "ok")]
    (explained,) = printed(app, *(word.replace("JOB_ID", child.parent_job_id) for word in explain))
    assert len(explained["calls"]) == 2


def test_slack_hears_of_a_used_budget_and_the_agent_stops(app, provider, monkeypatch, capsys):
    def run(_):
        wait_for(lambda: current_turn().over_budget, "the Emitter to hear of it")
        httpx2.post(f"{provider.url}/chat/completions", json={"model": "m", "messages": MESSAGES})

    app.send([priced("big", "1", 0, 4_000_000) | {"labels": {"customer": "acme"}}, outcome("big", 1)])
    told = (b"Over budget", b"customer: acme", b"Budget: each customer per month")
    wait_for(lambda: any(all(words in post.body for words in told) for post in app.slack.taken), "Slack")
    for name, value in app.environment.items():
        monkeypatch.setenv(name, value)
    names = {"agent": SimpleNamespace(run=run), "question": SECRET}
    exec(*examples("budgets", "python"), names)
    names["emitter"].close()
    assert (capsys.readouterr().out.endswith("has reached a budget\n"), provider.requests) == (True, [])
