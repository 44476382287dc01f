"""The bound without Redis, on a clock of the test's own that wakes sleepers late."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from tests.integration.relay.scene import busiest_second
from turnstream.relay import rate


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, lateness=lambda: 0.001)

    async def sleep(seconds):
        clock.now += seconds + clock.lateness()

    monkeypatch.setattr(rate, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(rate, "asyncio", SimpleNamespace(sleep=sleep))
    return clock


def attempts(clock, bound, start, seconds):
    async def main():
        times, clock.now = [], start
        while clock.now < start + seconds:
            count = await bound.take(64)
            times += [clock.now] * count
        return times

    return [at for at in asyncio.run(main()) if at < start + seconds]


@pytest.mark.parametrize("limit", [20, 100, 2000])
@pytest.mark.parametrize("owned", [(8,), (3, 3, 2), (2, 1, 1), (1, 1, 1), (1,) * 8])
def test_shares_add_up_to_the_bound_however_late_workers_wake(clock, limit, owned):
    chance = random.Random(limit)
    clock.lateness = lambda: chance.choices([0.001, 0.04, 0.7], [90, 9, 1])[0]
    times = []
    for partitions in owned:
        bound = rate.OwnShare(limit, lambda partitions=partitions: partitions / sum(owned))
        times += attempts(clock, bound, chance.random(), 60)
    assert 0.75 * limit <= busiest_second(times) <= 1.1 * limit


@pytest.mark.parametrize("limit", [0.5, 20, 100, 2000])
def test_late_wake_ups_cost_no_throughput(clock, limit):
    assert len(attempts(clock, rate.OwnShare(limit, lambda: 1), 0, 100)) == pytest.approx(
        100 * limit, rel=0.03
    )


def test_a_turn_is_forfeit_if_the_share_is_lost_while_waiting_for_it(clock):
    bound = rate.OwnShare(1, lambda: 1 if clock.now < 0.5 else 0)
    assert attempts(clock, bound, 0, 5) == [0]
