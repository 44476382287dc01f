"""Celery and RQ, with their real workers, Redis and Kafka."""

import pytest

from tests.frameworks.workers import JOBS, celery_worker, rq_worker
from tests.support.handed_work import added, call_model
from tests.support.recorded import totals
from turnstream import Emitter

LABELS = {"customer": "acme"}


@pytest.fixture
def emitter(app):
    with Emitter(**app.arguments) as emitter:
        yield emitter


@pytest.mark.parametrize(
    "options", [("--max-tasks-per-child", "1"), ("--pool", "threads")], ids=["prefork", "threads"]
)
def test_celery(app, emitter, provider, redis_server, options):
    with celery_worker(app, redis_server, *options) as celery:
        with emitter.turn(session_id="s", labels=LABELS) as turn:
            call_model(provider.url, "own")
            steps = celery.signature("parse", [provider.url]) | celery.signature("ask", ["a"])
            (steps | celery.signature("ask", ["a"])).delay().get(120)
        celery.send_task("ask", [provider.url, "nobody"]).get(120)
        children = app.children(turn, 2)
    assert (added(children), [one.labels for one in children]) == (provider.truth("a"), [LABELS] * 2)
    assert [totals(one) for one in app.summaries(3) if not one.parent_job_id] == [provider.truth("own")]


@pytest.mark.parametrize("options", [(), ("--worker-class", "rq.SimpleWorker")], ids=["forking", "simple"])
def test_rq(app, emitter, provider, redis_server, options):
    with rq_worker(app, redis_server, *options) as queue:
        with emitter.turn(session_id="s", labels=LABELS) as turn:
            queue.enqueue(f"{JOBS}.ask", provider.url, "a")
            queue.enqueue(f"{JOBS}.parse", provider.url)
            queue.enqueue(f"{JOBS}.fail", provider.url, "a")
            queue.enqueue(f"{JOBS}.own_turn", provider.url, "s")
        queue.enqueue(f"{JOBS}.ask", provider.url, "nobody")
        for number in range(10):
            queue.enqueue(f"{JOBS}.own_turn", provider.url, f"job-{number}")
        children = app.children(turn, 3, others=11)
    assert [(one.status, one.labels) for one in children] == [
        (one, LABELS) for one in ("completed", "failed", "completed")
    ]
    assert (added(children[:2]), totals(children[2])) == (provider.truth("a"), provider.truth("s"))
    own = [one for one in app.summaries(14) if one.session_id.startswith("job-")]
    assert [totals(one) for one in own] == [provider.truth(f"job-{number}") for number in range(10)]
