import shutil
import uuid

import pytest

from tests.faults.client.app import ProxiedApp
from tests.support.proxy import Proxy
from turnstream.local import Kafka, free_port


@pytest.fixture(scope="package")
def proxy(tmp_path_factory):
    """The only way to a broker of these tests' own."""
    folder, port = tmp_path_factory.mktemp("kafka"), free_port()
    kafka = Kafka(folder, advertised_port=port).start()
    with Proxy(kafka.address, port) as proxy:
        yield proxy
    kafka.kill()
    shutil.rmtree(folder / "broker-1/data")


@pytest.fixture
def new_app(proxy):
    def make(partitions=2):
        return ProxiedApp(proxy.address, f"test-{uuid.uuid4().hex[:12]}", partitions)

    return make


@pytest.fixture
def app(new_app):
    return new_app()
