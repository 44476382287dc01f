"""The bound with Redis, when its answers come late."""

import asyncio
import time

from tests.integration.relay.scene import busiest_second
from tests.support.proxy import Proxy
from turnstream.relay.rate import SharedRateBound

RATE = 20


def test_answers_that_are_held_up_do_not_release_a_burst(redis_server, tmp_path):
    times = []

    async def work(bound):
        while True:
            granted = await bound.take(1)
            times.extend([time.monotonic()] * granted)

    async def until(condition):
        async with asyncio.timeout(30):
            while not condition():  # noqa: ASYNC110
                await asyncio.sleep(0.01)

    async def main(proxy):
        bounds = [SharedRateBound(f"redis://{proxy.address}", tmp_path.name, RATE) for _ in range(6)]
        workers = [asyncio.create_task(work(bound)) for bound in bounds]
        await until(lambda: len(times) >= RATE)
        held = proxy.hold(reply=True, times=None)
        await until(lambda: held.hits >= len(bounds) and time.monotonic() - times[-1] > 0.4)
        held.release()
        enough = len(times) + 2 * RATE
        await until(lambda: len(times) >= enough)
        for worker in workers:
            worker.cancel()

    with Proxy(redis_server.address) as proxy:
        asyncio.run(main(proxy))
    assert busiest_second(times) <= 1.1 * RATE


def test_a_redis_that_turns_slow_for_good_still_grants_turns(redis_server, tmp_path):
    async def main(proxy):
        bound = SharedRateBound(f"redis://{proxy.address}", tmp_path.name, RATE)
        for _ in range(3):
            await bound.take(1)
        proxy.delay = 0.06
        return sum([await bound.take(1) for _ in range(10)])

    with Proxy(redis_server.address) as proxy:
        assert asyncio.run(main(proxy)) > 0
