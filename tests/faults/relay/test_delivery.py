"""Calls arrive once each and in order, across a kill, a rebalance and restarts of Temporal and Redis."""

import asyncio

import pytest

from tests.integration.relay.scene import Scene, traces
from tests.support.processes import TURNSTREAM, frozen
from tests.support.waiting import wait_for
from turnstream.local import Redis, Temporal
from turnstream.relay.connection import Target


def lists_in_workflows(scene):
    async def ask():
        target = Target.of(scene.settings)
        client = await target.connect()
        found = {}
        for trace_id in scene.expected:
            answer = await client.get_workflow_handle(target.workflow_id(trace_id)).query("calls")
            found[trace_id] = [one["elapsed_millis"] for one in answer["calls"]]
        return found

    return asyncio.run(ask())


@pytest.mark.parametrize(
    ("trace_count", "each", "rate"), [(20, 25, 60), pytest.param(200, 25, 100, marks=pytest.mark.chaos)]
)
def test_calls_survive_every_fault(environment, workers, tmp_path, trace_count, each, rate):
    with Temporal(tmp_path / "temporal") as temporal, Redis(tmp_path / "redis") as redis:
        scene = Scene(environment, temporal.address)
        total = trace_count * each

        def relay():
            return workers(scene.environment, "--only", "relay", relay_rate=rate, redis_url=redis.url)

        def midway():
            """Writes a fifth of the calls, and returns when some of them are committed and some are not."""
            earlier = sum(map(len, scene.expected.values()))
            scene.make_calls(traces(trace_count), each // 5)
            wait_for(lambda: scene.committed() > earlier, "the relay to reach the new calls", 120)
            assert scene.committed() < earlier + total // 5

        def restart(server, reason):
            def retries():
                return sum(one.metric("mirror_retries_total", reason=reason) for one in (first, second))

            before = retries()
            server.kill()
            wait_for(lambda: retries() > before, f"the relay to miss {server.name}")
            server.start()

        first = relay()
        midway()
        first.kill()
        first.start()

        midway()
        with frozen(temporal.pid):  # so that partitions change hands with calls in flight
            second = relay().wait_ready()
            assert second.metric("assigned_partitions") == 2
            assert scene.committed() < 2 * total // 5

        midway()
        restart(temporal, "unavailable")
        midway()
        restart(redis, "redis")
        midway()
        scene.wait_drained(120)

        assert scene.committed() == total
        assert scene.trajectories() == scene.expected
        workers(scene.environment, command=(*TURNSTREAM, "trajectory-worker"))
        assert lists_in_workflows(scene) == scene.expected
        assert scene.rejects() == []
        temporal.kill()


def test_a_call_whose_answer_is_lost_is_sent_again_and_kept_once(scene, workers, front):
    def lose_every_other_answer(request, context):
        if len(front.signals) % 2:
            context.cancel()

    front.after = lose_every_other_answer
    scene.make_calls(["trace"], 5)
    workers(scene.environment, "--only", "relay", temporal_host=front.address)
    scene.wait_drained()
    ids = [signal.request.request_id for signal in front.signals]
    assert ids[::2] == ids[1::2] and len(set(ids)) == 5
    assert scene.trajectories() == scene.expected
