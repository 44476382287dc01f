"""From a turn that is still running to the webhook and to agents that stop, on default settings."""

import time
from contextlib import ExitStack

import openai
import pytest

from tests.support.cluster import Topics
from tests.support.gateway import Gateway
from tests.support.receiver import SECRET, Receiver
from tests.support.serve import Serve
from tests.support.stand_in import Reply, StandIn
from tests.support.waiting import wait_for
from turnstream import Emitter, LimitExceeded

BUDGETS = '[[budget]]\nlabel = "customer"\nperiod = "month"\namount = {}\n'


def test_a_runaway_turn_is_told_of_and_stopped_and_others_run_on(environment, workers, tmp_path):
    topics, budgets = Topics(environment), tmp_path / "budgets.toml"
    budgets.write_text(BUDGETS.format(1))
    with ExitStack() as running:
        receiver = running.enter_context(Receiver())
        provider = running.enter_context(StandIn(lambda _: Reply(input_tokens=100_000, output_tokens=10)))
        told = {"budgets_file": budgets, "webhook_url": receiver.url, "webhook_secret": SECRET}
        serve, gateway = (
            Serve(tmp_path / "serve", environment, **told),
            Gateway(tmp_path / "gate", environment),
        )
        worker = workers(environment)
        for server in (serve, gateway):
            running.callback(server.start().kill)
        for server in (serve, gateway, worker):
            server.wait_ready()
        place = {"brokers": topics.settings.brokers, "app_id": topics.settings.app_id}
        emitter = running.enter_context(
            Emitter(enforce_budgets=True, providers={"127.0.0.1": "openai"}, **place)
        )
        remote = running.enter_context(Emitter(watch_budgets=True, capture=False, url=gateway.url))
        model = openai.OpenAI(base_url=f"{provider.url}/v1", api_key="none")

        def call():
            model.chat.completions.create(model="gpt-4.1", messages=[])  # 20 cents

        def is_over(customer):
            with remote.turn(session_id="far", labels={"customer": customer}) as turn:
                return turn.over_budget

        give_up = time.monotonic() + 120
        with pytest.raises(LimitExceeded), emitter.turn(session_id="runaway", labels={"customer": "acme"}):
            while time.monotonic() < give_up:
                call()
                time.sleep(0.2)  # the agent's own work
        served = len(provider.served)
        with emitter.turn(session_id="other", labels={"customer": "globex"}):
            call()
        wait_for(lambda: len(receiver.taken) == 2, "both alerts")
        assert {(post.alert["value"], post.alert["threshold"]) for post in receiver.posts} == {
            ("acme", 80),
            ("acme", 100),
        }
        wait_for(lambda: is_over("acme"), "the alert to pass through the gateway")
        assert not is_over("globex")
        assert "acme" not in gateway.get("/v1/alerts")[1]
        (summary,) = wait_for(
            lambda: [one for one in topics.summaries() if one["session_id"] == "runaway"], "it"
        )
        assert (summary["status"], summary["terminal_code"]) == ("failed", "limit_exceeded")
        assert summary["cost_nano_usd"] == served * 200_080_000

        budgets.write_text(BUDGETS.format(100_000))
        wait_for(lambda: not is_over("acme"), "the alert to be withdrawn")
        assert len(receiver.posts) == 2
