"""Celery's and RQ's own workers, on the jobs of `jobs.py`."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from celery import Celery
from redis import Redis
from rq import Queue

JOBS = "tests.frameworks.jobs"


@contextmanager
def _running(app, redis_server, *command):
    environment = os.environ | app.environment | {"REDIS_URL": redis_server.url}
    root = Path(__file__).parents[2]
    worker = subprocess.Popen([sys.executable, "-m", *command], env=environment, cwd=root)
    try:
        yield
    finally:
        worker.terminate()
        worker.wait(60)


@contextmanager
def celery_worker(app, redis_server, *options):
    """Gives a Celery app that sends to it."""
    quiet = ("--without-mingle", "--without-gossip", "--concurrency", "2")
    with (
        _running(app, redis_server, "celery", "-q", "-A", JOBS, "worker", *quiet, *options),
        Celery(broker=redis_server.url, backend=redis_server.url) as celery,
    ):
        yield celery


@contextmanager
def rq_worker(app, redis_server, *options):
    """Gives its queue."""
    with (
        _running(app, redis_server, "rq.cli", "worker", "-q", "--url", redis_server.url, *options),
        Redis.from_url(redis_server.url) as connection,
    ):
        yield Queue(connection=connection)
