from tests.integration.relay.conftest import front, scene  # noqa: F401
