import shutil
import uuid
from contextlib import ExitStack, closing

import pytest

from tests.faults.accounting.scene import Scene
from tests.support.proxy import Proxy
from turnstream.local import Kafka, free_port


@pytest.fixture
def stage(workers, tmp_path):
    """Makes a Scene on a cluster, for an app of its own."""
    with ExitStack() as scenes:

        def make(cluster, **settings):
            settings = {"app_id": f"test-{uuid.uuid4().hex[:12]}", "partitions": 4, **settings}
            scene = Scene({"TURNSTREAM_BROKERS": cluster.address}, workers, tmp_path, **settings)
            return scenes.enter_context(closing(scene))

        yield make


@pytest.fixture
def scene(stage, kafka):
    return stage(kafka)


def disposable(folder, **options):
    cluster = Kafka(folder, **options).start()
    yield cluster
    cluster.kill()
    for data in folder.glob("*/data"):
        shutil.rmtree(data)


@pytest.fixture(scope="module")
def own_kafka(tmp_path_factory):
    """A broker that a test may harm. Clients reach it through `own_kafka.proxy`, and it compacts eagerly."""
    port = free_port()
    eager = {"log.cleaner.backoff.ms": "200"}
    for cluster in disposable(tmp_path_factory.mktemp("kafka"), advertised_port=port, properties=eager):
        with Proxy(cluster.address, port) as cluster.proxy:
            yield cluster


@pytest.fixture
def three_brokers(tmp_path):
    yield from disposable(tmp_path / "kafka", brokers=3)
