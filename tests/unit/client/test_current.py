"""Whose call it is. Each turn asks for its own number of tokens, so a call in the wrong turn shows."""

import asyncio
import contextvars
import gc
import queue
import threading
import weakref
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from multiprocessing.pool import ThreadPool

import anyio
import prometheus_client
import pytest

from tests.support.recorded import Recorded
from tests.unit.client.wire import ask
from turnstream import current_turn
from turnstream.client.following import threads

SIZES = (100, 7)
WAIT = 60


def assert_own_calls(emitter, calls):
    assert [emitter.totals(str(size)) for size in SIZES] == [
        (calls, calls * size, calls * 10) for size in SIZES
    ]


def side_by_side(emitter, work):
    """Runs `work(turn, size)` in two threads, whose turns are open together."""
    both = threading.Barrier(2, timeout=WAIT)

    def run(size):
        with emitter.turn(session_id="s", runtime_job_id=str(size)) as turn:
            both.wait()
            work(turn, size)
            both.wait()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, SIZES))


def in_thread(function, *args):
    thread = threading.Thread(target=function, args=args)
    thread.start()
    thread.join()


async def ask_soon(size):
    await asyncio.sleep(0)
    ask(size)


def outside():
    return prometheus_client.REGISTRY.get_sample_value("turnstream_emitter_calls_outside_turns_total")


def test_a_shared_executor_and_its_callbacks(emitter):
    def work(_, size):
        list(pool.map(ask, [size] * 20))
        asked = threading.Semaphore(0)
        pool.submit(int).add_done_callback(lambda _: (ask(size), asked.release()))
        assert asked.acquire(timeout=WAIT)
        pool.submit(in_thread, ask, size).result()

    with ThreadPoolExecutor(1) as pool:
        side_by_side(emitter, work)
        assert pool.submit(current_turn).result() is None
    assert_own_calls(emitter, 22)


def test_a_thread_pool_that_was_started_in_a_third_turn(emitter):
    def work(_, size):
        pool.map(ask, [size] * 5)
        pool.apply(ask, [size])

    with emitter.turn(session_id="s") as third, ThreadPool(2) as pool:
        pool.map(ask, [1, 1])
        contextvars.Context().run(side_by_side, emitter, work)
        assert contextvars.Context().run(pool.apply, current_turn) is None
    assert_own_calls(emitter, 6)
    assert emitter.totals(third) == (2, 2, 20)


def test_a_queue_with_attach(emitter):
    jobs = queue.Queue()

    def serve():
        for turn, size, done in iter(jobs.get, None):
            with turn.attach():
                ask(size)
            done.set()

    def work(turn, size):
        for _ in range(5):
            jobs.put((turn, size, done := threading.Event()))
            assert done.wait(WAIT)

    threading.Thread(target=serve).start()
    side_by_side(emitter, work)
    jobs.put(None)
    assert_own_calls(emitter, 5)


def test_tasks_their_threads_and_an_asyncio_queue(emitter):
    async def serve(jobs):
        while True:
            turn, size, done = await jobs.get()
            async with turn.attach():
                await asyncio.create_task(ask_soon(size))
                ask(size)
            done.set()

    async def run(size, jobs):
        async with emitter.turn(session_id="s", runtime_job_id=str(size)) as turn:
            jobs.put_nowait((turn, size, done := asyncio.Event()))
            await asyncio.gather(
                ask_soon(size),
                asyncio.to_thread(ask, size),
                asyncio.get_running_loop().run_in_executor(None, ask, size),
                anyio.to_thread.run_sync(ask, size),
                asyncio.to_thread(asyncio.run, ask_soon(size)),
                done.wait(),
            )

    async def main():
        server = asyncio.create_task(serve(jobs := asyncio.Queue()))
        await asyncio.gather(*(run(size, jobs) for size in SIZES))
        server.cancel()

    asyncio.run(main())
    assert_own_calls(emitter, 7)


@pytest.mark.parametrize("step", [next, lambda one, end: contextvars.copy_context().run(next, one, end)])
@pytest.mark.parametrize("attached", [False, True])
def test_generators_that_take_turns_in_one_thread(emitter, attached, step):
    """The second way to step is Starlette's, which gives each step a context of its own."""

    def generate(size, turn):
        with turn.attach() if attached else turn:
            for _ in range(3):
                assert current_turn() is turn
                ask(size)
                in_thread(ask, size)
                yield
        turn.end()

    turns = [emitter.turn(session_id="s", runtime_job_id=str(size)) for size in SIZES]
    with emitter.turn(session_id="consumer") as consumer:
        generators = list(map(generate, SIZES, turns))
        for _ in range(4):
            for one in generators:
                step(one, None)
                ask(1)
        assert current_turn() is consumer
    assert_own_calls(emitter, 6)
    assert emitter.totals(consumer) == (8, 8, 80)


@pytest.mark.parametrize("in_own_task", [False, True])
def test_async_generators_that_take_turns(emitter, in_own_task):
    async def generate(size):
        async with emitter.turn(session_id="s", runtime_job_id=str(size)):
            for _ in range(3):
                yield
                await ask_soon(size)
                await asyncio.gather(ask_soon(size), asyncio.to_thread(ask, size))
                await asyncio.create_task(ask_soon(size), context=contextvars.copy_context())
                await asyncio.to_thread(ask, size)
                await anyio.to_thread.run_sync(ask, size)

    async def main():
        async with emitter.turn(session_id="consumer") as consumer:
            generators = list(map(generate, SIZES))
            for _ in range(4):
                for one in generators:
                    await (asyncio.ensure_future(anext(one, None)) if in_own_task else anext(one, None))
                    await asyncio.create_task(ask_soon(1))
        return consumer

    assert emitter.totals(asyncio.run(main())) == (8, 8, 80)
    assert_own_calls(emitter, 18)
    assert emitter.summary("7").parent_job_id is None


def test_a_generator_that_is_dropped_leaves_its_consumer_in_its_own_turn(emitter):
    async def generate():
        with emitter.turn(runtime_job_id="dropped"):
            ask(5)
            yield

    async def main():
        with emitter.turn(session_id="s") as turn:
            async for _ in generate():
                break
            for _ in range(5):
                await ask_soon(1)
        return turn

    assert emitter.totals(asyncio.run(main())) == (5, 5, 50)
    assert (emitter.totals("dropped"), emitter.summary("dropped").status) == ((1, 5, 10), "cancelled")


def test_a_context_manager_made_of_a_generator_holds_for_its_block(emitter):
    @contextmanager
    def billed():
        with emitter.turn(session_id="s") as turn:
            yield turn

    @asynccontextmanager
    async def dependency():
        with billed() as turn:
            yield turn

    async def main():
        async with AsyncExitStack() as stack:
            turn = await stack.enter_async_context(dependency())
            ask()
        assert current_turn() is None
        return turn

    assert emitter.totals(asyncio.run(main())) == (1, 100, 10)


@pytest.mark.parametrize("worker", ["thread", "copied context", "job", "task", "to_thread", "anyio"])
def test_a_worker_that_outlives_its_turn_leaves_no_count_and_falls_to_no_other(emitter, worker):
    asked, go_on, done = (threading.Event() for _ in range(3))

    def work():
        ask()
        asked.set()
        go_on.wait(WAIT)
        ask()
        done.set()

    async def work_in_task():
        ask()
        asked.set()
        await asyncio.to_thread(go_on.wait, WAIT)
        ask()
        done.set()

    start = {
        "thread": lambda: threading.Thread(target=work).start(),
        "copied context": lambda: threading.Thread(
            target=contextvars.copy_context().run, args=[work]
        ).start(),
        "job": lambda: asyncio.get_running_loop().run_in_executor(None, work),
        "task": lambda: asyncio.create_task(work_in_task()),
        "to_thread": lambda: asyncio.create_task(asyncio.to_thread(work)),
        "anyio": lambda: asyncio.create_task(anyio.to_thread.run_sync(work)),
    }[worker]

    async def main():
        with emitter.turn(session_id="s") as outer:
            with emitter.turn() as inner:
                _running = start()
                assert await asyncio.to_thread(asked.wait, WAIT)
            go_on.set()
            assert await asyncio.to_thread(done.wait, WAIT)
        return outer, inner

    outer, inner = asyncio.run(main())
    emitter.release()
    assert [one.uncounted for one in emitter.observations(inner)] == [None, True]
    assert (emitter.outcome(inner).observation_count, emitter.outcome(outer).observation_count) == (None, 0)


def test_a_thread_that_made_no_call_costs_no_count_and_gets_none_of_the_programs_variables(emitter):
    variable, seen, stop = contextvars.ContextVar("theirs", default=None), queue.Queue(), threading.Event()
    with emitter.turn(session_id="s") as turn:
        variable.set(1)
        thread = threading.Thread(
            target=lambda: (seen.put((variable.get(), current_turn())), stop.wait(WAIT))
        )
        thread.start()
        assert seen.get(timeout=WAIT) == (None, turn)
        ask()
    stop.set()
    assert (emitter.totals(turn), "run" in vars(thread)) == ((1, 100, 10), False)


def test_calls_outside_turns_are_counted_and_warned_of_once(emitter):
    before = outside()
    ask(), ask()
    assert (outside() - before, emitter.events()) == (2, [])
    (warning,) = emitter.warnings
    assert "with emitter.turn(" in warning


def test_each_emitter_has_its_own_innermost_turn(emitter):
    with Recorded(app_id="other") as second, Recorded(capture=False) as blind:
        with emitter.turn(session_id="s") as one, second.turn(session_id="s") as two:
            ask()
            with blind.turn(session_id="s") as three:
                ask()
        assert emitter.totals(one) == second.totals(two) == (2, 200, 20)
        assert (blind.observations(three), second.summary(two).parent_job_id) == ([], None)


def test_turns_that_each_start_the_next_do_not_keep_one_another(emitter):
    turns, tasks = weakref.WeakSet(), deque(maxlen=1)

    async def run(left, done):
        with emitter.turn(session_id=str(left)) as turn:
            turns.add(turn)
            ask()
            if left:
                tasks.append(asyncio.create_task(run(left - 1, done)))
            else:
                gc.collect()
                done.set_result(len(turns))

    async def main():
        await run(100, done := asyncio.Future())
        return await done

    assert asyncio.run(main()) < 10


def test_a_queues_task_can_declare_a_call_without_attaching(emitter):
    async def serve(turn, done):
        with turn.call():
            ask()
        done.set()
        await asyncio.Event().wait()

    async def main():
        with emitter.turn(session_id="s") as turn:
            done = asyncio.Event()
            server = asyncio.create_task(serve(turn, done), context=contextvars.Context())
            await done.wait()
        server.cancel()
        return turn

    assert emitter.totals(asyncio.run(main())) == (1, 100, 10)


@pytest.mark.parametrize("handing", ["task", "task of a task", "given context", "to_thread", "anyio"])
@pytest.mark.parametrize("outlives", [True, False])
def test_a_worker_that_hands_its_calls_on_counts_as_making_them(emitter, handing, outlives):
    async def ask_async():
        ask()

    async def gathered():
        await asyncio.gather(ask_async())

    hand_on = {
        "task": gathered,
        "task of a task": lambda: asyncio.create_task(gathered()),
        "given context": lambda: asyncio.create_task(ask_async(), context=contextvars.copy_context()),
        "to_thread": lambda: asyncio.to_thread(ask),
        "anyio": lambda: anyio.to_thread.run_sync(ask),
    }[handing]

    async def serve(done, stop):
        await hand_on()
        done.set()
        await stop.wait()

    async def main():
        done, stop = asyncio.Event(), asyncio.Event()
        with emitter.turn(session_id="s") as turn:
            worker = asyncio.create_task(serve(done, stop))
            await hand_on()
            await done.wait()
            if not outlives:
                stop.set()
                await worker
        return turn

    assert emitter.outcome(asyncio.run(main())).observation_count == (None if outlives else 2)


def test_a_task_factory_that_takes_no_context(emitter):
    async def inner():
        ask()

    async def outer():
        await asyncio.create_task(inner())

    async def main():
        asyncio.get_running_loop().set_task_factory(lambda loop, work: asyncio.Task(work, loop=loop))
        with emitter.turn(session_id="s") as turn:
            await asyncio.create_task(outer())
        return turn

    assert emitter.totals(asyncio.run(main())) == (1, 100, 10)


def test_a_library_that_also_wraps_a_threads_run(emitter):
    def start_as_sentry_does(thread):
        run = getattr(thread.run, "__func__", thread.run)
        thread.run = lambda: run(thread)
        threading.Thread.start.__wrapped__(thread)

    with emitter.turn(session_id="s") as turn:
        thread = threading.Thread(target=ask)
        threads._start(lambda: start_as_sentry_does(thread), thread, (), {})
        thread.join(WAIT)
    assert emitter.totals(turn) == (1, 100, 10)


def test_a_turn_that_is_never_ended_is_not_kept(emitter):
    with emitter.turn(session_id="s").attach() as turn:
        turn.observe(ask(), format="anthropic")
    kept = weakref.ref(turn._writer)
    del turn
    emitter.tick()
    gc.collect()
    assert kept() is None
