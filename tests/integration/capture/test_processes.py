"""Work that is handed to other processes, which have no Emitter of their own."""

import asyncio
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.support.handed_work import Observed, added, call_model
from tests.support.recorded import totals
from turnstream import Emitter

chaos = pytest.mark.chaos
METHODS = ["fork", "spawn", pytest.param("forkserver", marks=chaos)]


@pytest.fixture
def app(kafka):
    with Observed(kafka) as app:
        yield app


@pytest.fixture
def emitter(app):
    with Emitter(**app.arguments) as emitter:
        yield emitter


@pytest.mark.parametrize("method", METHODS)
def test_a_pool_that_starts_in_one_turn_and_serves_others(app, emitter, provider, method):
    async def awaited():
        await asyncio.get_running_loop().run_in_executor(pool, call_model, provider.url, "b")

    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        with emitter.turn(session_id="a", labels={"customer": "a"}) as first:
            call_model(provider.url, "own")
            assert list(pool.map(call_model, [provider.url] * 3, "aaa")) == list("aaa")
            assert pool.submit(len, "no call").result() == 7
        pool.submit(call_model, provider.url, "nobody").result()
        with emitter.turn(session_id="b", labels={"customer": "b"}) as second:
            asyncio.run(awaited())
    for turn, count in (first, 3), (second, 1):
        children = app.children(turn, count, others=6 - count)
        assert added(children) == provider.truth(turn.session_id)
        assert all(one.labels == {"customer": turn.session_id} for one in children)
    own = {one.runtime_job_id: totals(one) for one in app.summaries(6)}
    assert (own[first.runtime_job_id], len(own)) == (provider.truth("own"), 6)


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=chaos)])
def test_multiprocessings_pool_which_its_block_terminates(app, emitter, provider, method):
    with emitter.turn(session_id="s") as turn, multiprocessing.get_context(method).Pool(2) as pool:
        pool.starmap(call_model, [(provider.url, "a")] * 2)
        pool.apply(call_model, (provider.url, "a"))
    assert added(app.children(turn, 3)) == provider.truth()


@chaos
def test_a_spawned_process(app, emitter, provider):
    with emitter.turn(session_id="s") as turn:
        process = multiprocessing.get_context("spawn").Process(target=call_model, args=(provider.url, "a"))
        process.start()
        process.join()
    assert added(app.children(turn, 1)) == provider.truth()
