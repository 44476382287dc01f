from tests.support.store import store  # noqa: F401
