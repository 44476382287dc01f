"""What Celery's and RQ's workers import. As in a real app, it makes its Emitter as it is imported."""

import os

from celery import Celery

from tests.support.handed_work import call_model
from turnstream import Emitter

emitter = Emitter()
celery = Celery(broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])


@celery.task(name="ask")
def ask(url, tag):
    return call_model(url, tag) and url


@celery.task(name="parse")
def parse(url):
    return url


def own_turn(url, tag):
    with emitter.turn(session_id=tag):
        call_model(url, tag)


def fail(url, tag):
    call_model(url, tag)
    raise LookupError
