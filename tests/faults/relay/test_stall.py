"""The relay after every Kafka client has forgotten its broker."""

import pytest

from tests.faults.accounting.conftest import own_kafka  # noqa: F401
from tests.integration.relay.scene import Scene, traces


@pytest.mark.chaos
def test_the_relay_outlives_the_stall(own_kafka, temporal, workers):  # noqa: F811
    # The test's own clients stall too, so it goes on with new ones.
    before = Scene({"TURNSTREAM_BROKERS": own_kafka.address, "TURNSTREAM_PARTITIONS": "4"}, temporal.address)
    worker = workers(before.environment).wait_ready()
    before.make_calls(traces(5), 2)
    before.wait_drained()

    own_kafka.proxy.stall_clients()
    after = Scene(before.environment, temporal.address)
    after.settings, after.expected = before.settings, before.expected  # the same workflows
    after.make_calls(traces(5), 2)
    after.wait_drained(120)
    assert after.trajectories() == after.expected
    assert "replaces its Kafka client" in worker.log()
