"""Whatever befalls the mirror, summaries flow, the trouble shows as a number, and no call is lost."""

from contextlib import contextmanager

from tests.faults.relay.wrapping import wrapped
from tests.integration.relay.scene import Scene, traces
from tests.support.processes import frozen
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for
from turnstream.local import free_port


def assert_accounting_goes_on(scene, worker, name, **labels):
    before, summaries = worker.metric(name, **labels), scene.summaries()
    scene.make_calls(traces(5), 2)
    wait_for(lambda: worker.metric(name, **labels) > before, f"{name} {labels} to rise")
    scene.close_a_turn(f"job-{summaries}")
    wait_for(lambda: scene.summaries() == summaries + 1, "a summary during the trouble")
    assert worker.get("/healthz")[0] == 200


@contextmanager
def flag(path):
    path.touch()
    yield
    path.unlink()


def test_trouble_in_the_mirror_never_reaches_the_accounting(
    scene, workers, temporal, redis_server, front, tmp_path
):
    @contextmanager
    def erroring():
        front.fail("INTERNAL")
        yield
        front.heal()

    worker = workers(
        scene.environment,
        command=wrapped(tmp_path),
        temporal_host=front.address,
        temporal_timeout_seconds=1,
        redis_url=redis_server.url,
    ).wait_ready()
    for trouble, name, labels in [
        (erroring(), "mirror_retries_total", {"reason": "internal"}),
        (frozen(temporal.pid), "mirror_retries_total", {"reason": "timeout"}),
        (frozen(redis_server.pid), "mirror_retries_total", {"reason": "redis"}),
        (flag(tmp_path / "client-raises"), "mirror_retries_total", {"reason": "client_error"}),
        (flag(tmp_path / "agent-raises"), "relay_restarts_total", {}),
        (flag(tmp_path / "sink-raises"), "relay_restarts_total", {}),
    ]:
        sent = len(front.signals)
        with trouble:
            assert_accounting_goes_on(scene, worker, name, **labels)
            if labels == {"reason": "redis"}:
                assert len(front.signals) == sent
        scene.wait_drained()
    assert scene.trajectories() == scene.expected
    wait_for(lambda: worker.metric("mirror_sent_total") == 60, "each call to be counted once")
    assert (worker.metric("mirror_drops_total"), worker.metric("aborts_total")) == (0, 0)
    assert worker.stop() == 0


def test_a_temporal_that_is_down_at_the_boot_only_logs(environment, workers, temporal):
    port = free_port()
    scene = Scene(environment, f"127.0.0.1:{port}")
    worker = workers(scene.environment).wait_ready()
    assert_accounting_goes_on(scene, worker, "mirror_retries_total", reason="unavailable")
    assert "cannot reach Temporal" in worker.log()
    with Proxy(temporal.address, port):
        scene.wait_drained()
        assert scene.trajectories() == scene.expected
