import pytest

from tests.support.gateway import Gateway


@pytest.fixture
def gateways(tmp_path_factory):
    """Starts a Gateway per call, without waiting for it, and kills those left at the end."""
    started = []

    def start(environment, **settings):
        started.append(Gateway(tmp_path_factory.mktemp("gateway"), environment, **settings))
        return started[-1].start()

    yield start
    for gateway in started:
        gateway.kill()
