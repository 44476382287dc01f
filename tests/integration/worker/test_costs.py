"""Prices in a running worker: the user's file, the metrics, the doctor and a restart with other prices."""

import json

import pytest

from tests.integration.monitoring.tools import rows
from tests.support.cluster import Topics
from tests.support.events import observation, outcome, priced
from tests.support.processes import run_cli
from tests.support.waiting import wait_for


def test_a_turn_that_is_open_over_a_restart_is_priced_at_its_close(environment, workers, tmp_path):
    app = Topics(environment)
    app.send([priced("j", "a")])
    first = workers(environment, model_event_consumer="model-events-v1")
    wait_for(lambda: first.wait_ready().metric("events_total") == 1, "the first call")
    assert first.stop() == 0

    file = tmp_path / "prices.toml"
    file.write_text("discount_percent.anthropic = 20")
    app.send([priced("j", "a"), priced("j", "b"), outcome("j", 2)])
    workers(environment, prices_file=file, model_event_consumer="model-events-v1")
    (summary,) = app.summaries(1)
    assert summary["cost_nano_usd"] == 2 * 360_000
    calls = [row["observation"] for row in app.read("job-events") if row["observation"]]
    assert [call["cost_nano_usd"] for call in calls] == [450_000, 360_000]

    events = "\n".join(map(json.dumps, [priced("k", "a"), outcome("k", 1)]))
    (offline,) = rows(run_cli({"TURNSTREAM_PRICES_FILE": str(file)}, "summarize", "-", input=events))
    assert offline["usage"]["cost_nano_usd"] == 360_000
    assert summary["price_table"] == offline["usage"]["price_table"]


def test_the_metrics_and_the_doctor_show_what_is_unknown(environment, workers):
    app = Topics(environment)
    worker = workers(environment).wait_ready()
    app.send([priced("absurd", "a", 2**63 - 1), priced("dear", "a", 10**15)])
    app.send([outcome("absurd", 1), outcome("dear", 1)])
    wait_for(lambda: worker.metric("summaries_total") == 2, "the absurd turns")
    calls = [priced("paid", "a"), priced("cut", "a", usage=None), priced("new", "a", model="next-year")]
    calls.append(observation("bare", "a", model="in-house"))
    app.send([*calls, *(outcome(call["runtime_job_id"], 1) for call in calls), outcome("idle", 0)])
    wait_for(lambda: worker.metric("tokens_total", kind="input") == 300, "the tokens of the others")
    wait_for(lambda: worker.metric("cost_usd_total") == pytest.approx(0.00045), "their cost")
    wait_for(lambda: worker.metric("summaries_total") == 7, "every turn")

    assert worker.metric("summaries_total", accounting="unknown", unknown_reason="missing_counts") == 1
    assert [worker.metric("summaries_total", accounting=kind) for kind in ("unknown", "empty")] == [1, 1]
    reasons = "usage_unknown", "no_provider", "no_price"
    wait_for(
        lambda: [worker.metric("turn_costs_total", unknown_reason=one) for one in reasons] == [2, 1, 1],
        "the reasons",
    )
    _, no_price, no_provider = rows(run_cli(environment, "doctor", "--only", "prices"))
    assert (no_provider["status"], no_price["status"]) == ("warn", "warn")
    assert "in-house in 1 of 6 turns" in no_provider["detail"]
    assert "for next-year (anthropic) in 1 of 6 turns" in no_price["detail"]


def test_a_mistake_in_the_prices_file_stops_the_start(environment, tmp_path):
    file = tmp_path / "prices.toml"
    file.write_text("[discount_percent]\nopenai = 120\n")
    run = run_cli(environment | {"TURNSTREAM_PRICES_FILE": str(file)}, "worker")
    assert run.returncode != 0
    assert "prices.toml, line 2: discount_percent.openai: expected a number" in run.stderr
