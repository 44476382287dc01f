"""What programs do with the things that are hooked must work as it does without the hooks."""

import _queue
import asyncio
import copy
import gc
import os
import pickle
import queue
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ProcessPoolExecutor
from http.client import HTTPConnection
from multiprocessing import get_context

import anyio
import pytest

from tests.unit.client.test_queues import WAIT, outside
from tests.unit.client.wire import ask
from turnstream.client.turns import current

STEPS = 200


def test_a_hooked_function_can_be_a_process_pools_job(emitter):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert pool.submit(os.system, "exit 0").result(WAIT) == 0


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_what_is_hooked_can_be_copied(emitter, clone):
    assert clone(os.system) is os.system
    assert clone(queue.SimpleQueue) is queue.SimpleQueue
    assert clone(HTTPConnection.request) == HTTPConnection.request
    jobs = asyncio.Queue()
    with emitter.turn(session_id="s"):
        jobs.put_nowait(1), jobs.put_nowait(2), jobs.get_nowait()
    assert outside(clone(jobs.get_nowait)) == 2


def test_a_simple_queue_that_is_older_than_the_hooks_is_still_one(emitter):
    class Own(queue.SimpleQueue):
        pass

    assert isinstance(_queue.SimpleQueue(), queue.SimpleQueue)
    assert isinstance(Own(), queue.SimpleQueue)
    assert not isinstance(queue.SimpleQueue(), Own)
    assert not isinstance(queue.Queue(), queue.SimpleQueue)


def test_an_item_that_a_full_stream_refuses_is_not_kept(emitter):
    send, receive = anyio.create_memory_object_stream(0)
    with send, receive, emitter.turn(session_id="s"):
        kept = weakref.ref(item := threading.Event())
        with pytest.raises(anyio.WouldBlock):
            send.send_nowait(item)
        del item
        assert kept() is None


def test_a_consumer_that_starts_its_successor_keeps_its_turn_and_few_forebears(emitter):
    jobs, first = asyncio.Queue(), []

    async def step(left, done):
        jobs.put_nowait(left)
        await jobs.get()
        first.append(weakref.ref(current.innermost()))
        if left:
            asyncio.create_task(step(left - 1, done))  # noqa: RUF006
        else:
            ask(1000)
            gc.collect()
            done.set_result(sum(one() is not None for one in first))

    async def main():
        with emitter.turn(session_id="s") as turn:
            await asyncio.create_task(step(STEPS, done := asyncio.Future()))
            assert await done < STEPS / 10
        return turn

    assert emitter.totals(asyncio.run(main())) == (1, 1000, 10)


def test_turns_that_each_queue_the_next_do_not_keep_one_another(emitter):
    def crawl(jobs):
        jobs.put(0)
        for step in range(STEPS):
            jobs.get()
            with emitter.turn(session_id=str(step)):
                jobs.put(step + 1)
                depth = len(list(current.chain(current.innermost())))
        return depth

    assert outside(crawl, queue.Queue()) < STEPS / 10


UNDER_GEVENT = """
from gevent import monkey; monkey.patch_all()
import queue, threading
from tests.support.recorded import Recorded
from tests.unit.client.test_queues import outside, serve, through

def second_turn():
    with emitter.turn(session_id="b") as second:
        through(jobs, 5000)
    return second

with Recorded() as emitter:
    for kind in (queue.Queue, queue.LifoQueue, queue.PriorityQueue, queue.SimpleQueue):
        jobs = kind()
        with emitter.turn(session_id="a") as first:
            threading.Thread(target=serve, args=[jobs], daemon=True).start()
            through(jobs, 1000)
            second = outside(second_turn)
        totals = emitter.totals(first), emitter.totals(second)
        assert totals == ((1, 1000, 10), (1, 5000, 10)), (kind, totals, emitter.warnings)
    own = queue.Queue()
    own.put(1), own.put(2), own.get()
    timer = threading.Timer(0, own.get)
    timer.start(), timer.join()
    assert own.empty()
"""


def test_under_gevent_turns_have_totals_and_follow_queues():
    subprocess.run([sys.executable, "-c", UNDER_GEVENT], check=True, timeout=WAIT)
