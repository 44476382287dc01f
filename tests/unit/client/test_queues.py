"""Work that goes through a queue. Each turn asks for its own number of tokens, so a wrong turn shows."""

import asyncio
import contextvars
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from tests.support.recorded import at_least
from tests.unit.client.wire import ask

UNKNOWN = (None, None, None)
WAIT = 60


def outside(function, *args):
    return contextvars.Context().run(function, *args)


def serve(jobs):
    while True:
        size, done = jobs.get()
        if not size:
            return
        ask(size)
        done.set()


def through(jobs, size):
    """Returns when the consumer has made the call, and is waiting again."""
    jobs.put((size, done := threading.Event()))
    assert done.wait(WAIT)


@pytest.mark.parametrize("started", ["earlier", "in a turn"])
@pytest.mark.parametrize("kind", ["Queue", "LifoQueue", "PriorityQueue", "SimpleQueue"])
def test_a_threads_call_counts_for_the_turn_that_queued_it(emitter, kind, started):
    jobs = getattr(queue, kind)()
    consumer = threading.Thread(target=serve, args=[jobs])

    def second_turn():
        with emitter.turn(session_id="b") as second:
            through(jobs, 5000)
            through(jobs, 5000)
            jobs.put((0, None))
            consumer.join()
        return second

    if started == "earlier":
        consumer.start()
    with emitter.turn(session_id="a") as first:
        if started != "earlier":
            consumer.start()
        through(jobs, 1000)
        second = outside(second_turn)
    assert (emitter.totals(first), emitter.totals(second)) == ((1, 1000, 10), (2, 10_000, 20))


async def plain(jobs):
    while True:
        await answer(*await jobs.get())


async def with_timeout(jobs):
    while True:
        await answer(*await asyncio.wait_for(jobs.get(), WAIT))


async def task_for_each(jobs):
    async with asyncio.TaskGroup() as tasks:
        while True:
            tasks.create_task(answer(*await jobs.get()))


async def in_two_stages(jobs):
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(plain(second := asyncio.Queue()))
        while True:
            await second.put(await jobs.get())


async def trying_again(jobs):
    tried = set()
    while True:
        job = await jobs.get()
        if job in tried:
            await answer(*job)
        else:
            tried.add(job)
            jobs.put_nowait(job)


async def in_batches(jobs):
    while True:
        batch = [await jobs.get()]
        jobs.task_done()
        batch.append(await asyncio.wait_for(jobs.get(), WAIT))
        ask(sum(size for size, _ in batch))
        for _, done in batch:
            done.set()


async def answer(size, done):
    await asyncio.sleep(0)
    ask(size)
    done.set()


def two_customers(emitter, consume, jobs=None, put=None):
    """The consumer starts on first use, in the first turn, and the second uses it while that is open."""
    consumers, jobs = [], jobs or asyncio.Queue()

    async def run(size, both):
        with emitter.turn(session_id=str(size)) as turn:
            if not consumers:
                consumers.append(asyncio.create_task(consume(jobs)))
            (put or jobs.put_nowait)((size, done := asyncio.Event()))
            await done.wait()
            await both.wait()
        return turn

    async def main():
        both = asyncio.Barrier(2)
        async with asyncio.timeout(WAIT):
            return await asyncio.gather(run(1000, both), run(5000, both))

    return asyncio.run(main())


@pytest.mark.parametrize("consume", [plain, with_timeout, task_for_each, in_two_stages])
def test_one_customer_is_not_billed_for_another(emitter, consume):
    assert list(map(emitter.totals, two_customers(emitter, consume))) == [(1, 1000, 10), (1, 5000, 10)]


def test_through_anyios_memory_stream(emitter):
    async def consume(stream):
        async for job in stream:
            await answer(*job)

    send, receive = anyio.create_memory_object_stream(10)
    with send, receive:
        turns = two_customers(emitter, consume, receive, send.send_nowait)
    assert list(map(emitter.totals, turns)) == [(1, 1000, 10), (1, 5000, 10)]


@pytest.mark.parametrize("wait", ["to_thread", "executor"])
def test_a_task_that_waits_for_a_threads_queue(emitter, wait):
    async def consume(jobs):
        for _ in range(2):
            loop = asyncio.get_running_loop()
            await answer(
                *await (
                    asyncio.to_thread(jobs.get)
                    if wait == "to_thread"
                    else loop.run_in_executor(None, jobs.get)
                )
            )

    turns = two_customers(emitter, consume, queue.Queue())
    assert list(map(emitter.totals, turns)) == [(1, 1000, 10), (1, 5000, 10)]


@pytest.mark.parametrize("consume", [in_batches, trying_again])
def test_a_call_that_could_be_for_either_turn_enters_no_bound(emitter, consume):
    for turn, size in zip(two_customers(emitter, consume), (1000, 5000), strict=True):
        assert emitter.totals(turn) in (UNKNOWN, (1, size, 10))
        assert at_least(emitter.summary(turn))[0] in (0, size)
    assert "turn.attach()" in emitter.warnings[0]


def test_work_from_outside_any_turn_stays_out_of_the_turn_that_started_the_consumer(emitter):
    jobs = queue.Queue()
    with emitter.turn(session_id="s") as turn:
        threading.Thread(target=serve, args=[jobs]).start()
        through(jobs, 1000)
        outside(through, jobs, 5000)
    jobs.put((0, None))
    assert at_least(emitter.summary(turn)) == (1000, 10)


@pytest.mark.parametrize("filled", ["earlier", "in a turn", "as needed"])
def test_a_pool_of_clients_lends_no_turn(emitter, filled):
    clients = queue.Queue()

    def borrow(size):
        try:
            client = clients.get_nowait()
        except queue.Empty:
            client = object()
        ask(size)
        clients.put(client)

    def second_turn():
        with emitter.turn(session_id="b") as second, ThreadPoolExecutor(1) as pool:
            pool.submit(borrow, 5000).result()
            borrow(5000)
        return second

    if filled == "earlier":
        clients.put(object())
    with emitter.turn(session_id="a") as first, ThreadPoolExecutor(1) as pool:
        if filled == "in a turn":
            clients.put(object())
        pool.submit(borrow, 1000).result()
        second = outside(second_turn)
        outside(borrow, 7)
    if filled == "in a turn":  # until that turn ends, its client cannot be told from a job of its
        assert [at_least(emitter.summary(one))[0] for one in (first, second)] == [1000, 5000]
        assert emitter.totals(first) == emitter.totals(second) == UNKNOWN
    else:
        assert (emitter.totals(first), emitter.totals(second)) == ((1, 1000, 10), (2, 10_000, 20))
    assert emitter.totals(second_turn()) == (2, 10_000, 20)


@pytest.mark.parametrize("reader", ["its own code", "a task of its"])
def test_results_that_children_leave_in_a_queue_do_not_take_the_parents_calls(emitter, reader):
    async def child(results):
        with emitter.turn():
            ask(7)
            results.put_nowait("found")

    async def gather(results):
        await asyncio.gather(child(results), child(results))
        await results.get(), await results.get()
        ask(1000)

    async def main():
        with emitter.turn(session_id="s") as turn:
            work = gather(asyncio.Queue())
            await (work if reader == "its own code" else asyncio.create_task(work))
        return turn

    assert emitter.totals(asyncio.run(main())) == (1, 1000, 10)


def test_a_job_that_its_turn_does_not_wait_for_is_a_late_call_of_that_turn(emitter):
    jobs, done = queue.Queue(), threading.Event()
    with emitter.turn(session_id="s") as turn:
        jobs.put((1000, done))
    jobs.put((0, None))
    outside(serve, jobs)
    emitter.release()
    assert [(one.uncounted, one.usage.input_tokens) for one in emitter.observations(turn)] == [(True, 1000)]


@pytest.mark.parametrize("opener", ["has ended", "is its parent", "is open"])
def test_a_shared_clients_reply_does_not_move_a_task_to_the_turn_that_opened_the_client(emitter, opener):
    async def read(wire):
        (await wire).put_nowait("reply")

    async def use(wire):
        wire.set_result(replies := asyncio.Queue())
        await replies.get()
        ask(5000)

    async def main():
        with emitter.turn(session_id="a") as first:
            reader = asyncio.create_task(read(wire := asyncio.Future()))
            if opener == "has ended":
                first.end()
            with emitter.turn(session_id="a" if opener == "is its parent" else "b") as second:
                await asyncio.gather(use(wire), reader)
        return first, second

    first, second = asyncio.run(main())
    emitter.release()
    assert emitter.observations(first) == []
    assert emitter.totals(second) == (UNKNOWN if opener == "is open" else (1, 5000, 10))
