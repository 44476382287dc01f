"""From spending in an open turn to its budget, the webhook and an agent, on default settings.

delay: a turn opens, and at a random moment of the next ten seconds makes a call that passes its customer's
budget. The clock runs from handing that call to the Emitter until /api/budgets says `over`, the webhook has
the post, and an Emitter that follows the alerts sees it, over Kafka and over HTTP. The figure is the slowest
of --turns turns.
values: --values customers pass their budgets at once. It gives the time until the webhook has every alert,
and the peak memory of `serve`.
"""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from bench import harness
from bench.meter import MEMORY, Meter
from tests.support.cluster import Topics
from tests.support.events import priced
from tests.support.gateway import Gateway
from tests.support.receiver import SECRET, Receiver
from tests.support.serve import Serve
from tests.support.waiting import wait_for
from turnstream import Emitter

SECONDS = "seconds"


@contextmanager
def deployed(bench):
    budgets = bench.folder / "budgets.toml"
    budgets.write_text('[[budget]]\nlabel = "customer"\nperiod = "month"\namount = 1\n')
    with bench.app() as app, Receiver() as receiver, app.worker() as worker:
        told = {"budgets_file": budgets, "webhook_url": receiver.url, "webhook_secret": SECRET}
        with Serve(app.folder / "serve", app.environment, **told) as serve:
            worker.wait_ready()
            yield app, serve.wait_ready(), receiver


def reply(number, tokens):
    details = {"cached_tokens": 0}
    usage = {"prompt_tokens": tokens, "completion_tokens": 0, "prompt_tokens_details": details}
    return {
        "id": f"reply-{number}",
        "object": "chat.completion",
        "model": "gpt-4.1",
        "choices": [],
        "usage": usage,
    }


def delay(bench):
    with deployed(bench) as (app, serve, receiver), ExitStack() as running:
        gateway = running.enter_context(Gateway(app.folder / "gateway", app.environment)).wait_ready()
        near = running.enter_context(Emitter(watch_budgets=True, brokers=bench.brokers, app_id=app.id))
        far = running.enter_context(Emitter(watch_budgets=True, url=gateway.url))

        def run(number):
            name = f"customer-{number}"
            labels = {"customer": name}
            time.sleep(number)
            with (
                near.turn(session_id=name, labels=labels) as turn,
                far.turn(session_id="far", labels=labels) as other,
            ):
                turn.observe(reply(0, 1000), format="openai-chat", provider="openai")
                time.sleep(random.Random(number).uniform(0, 10))
                turn.observe(reply(1, 600_000), format="openai-chat", provider="openai")
                spent_at = time.monotonic()
                signs = {
                    "budget": lambda: any(
                        (row["value"], row["state"]) == (name, "over")
                        for row in serve.json("/api/budgets")["rows"]
                    ),
                    "webhook": lambda: any(
                        (post.alert["value"], post.alert["threshold"]) == (name, 100)
                        for post in receiver.taken
                    ),
                    "agent on Kafka": lambda: turn.over_budget,
                    "agent over HTTP": lambda: other.over_budget,
                }
                while signs:
                    for case in [case for case, has_come in signs.items() if has_come()]:
                        bench.report.add(case, {SECONDS: time.monotonic() - spent_at})
                        del signs[case]
                    assert time.monotonic() - spent_at < 120, list(signs)
                    time.sleep(0.25)

        with ThreadPoolExecutor(bench.options.turns) as threads:
            list(threads.map(run, range(bench.options.turns)))
    for case in ("budget", "webhook", "agent on Kafka", "agent over HTTP"):
        bench.report.target(f"{case}: the slowest", max(bench.report.values(case, SECONDS)), "under", 15)


def values(bench):
    count = bench.options.values
    with deployed(bench) as (app, serve, receiver), Meter(serve) as meter:
        started = time.monotonic()
        Topics(app.environment).send(
            priced(f"job-{number}", "a", 150_000, 50_000) | {"labels": {"customer": f"customer-{number}"}}
            for number in range(count)
        )
        wait_for(lambda: len(receiver.posts) >= 2 * count, "every alert", 1800)
    assert len({post.headers["webhook-id"] for post in receiver.posts}) == 2 * count
    bench.report.add("values", {SECONDS: time.monotonic() - started, MEMORY: meter.peak_mb})
    bench.report.target(f"values: {MEMORY}", meter.peak_mb, "under", 1000)


CASES = {"delay": delay, "values": values}

if __name__ == "__main__":
    harness.main(
        __doc__,
        lambda bench: [CASES[one](bench) for one in bench.options.only],
        CASES,
        turns=20,
        values=100_000,
    )
