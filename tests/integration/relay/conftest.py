import pytest

from tests.integration.relay.front import Front
from tests.integration.relay.scene import Scene


@pytest.fixture
def scene(environment, temporal):
    return Scene(environment, temporal.address)


@pytest.fixture
def front(temporal):
    with Front(temporal.address) as front:
        yield front
